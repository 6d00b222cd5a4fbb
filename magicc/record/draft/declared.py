"""A variant as a config's own `inputs`, where those can say all of it."""

import math

from magicc.config.dtypes import DTYPES
from magicc.config.records import (
    Config,
    ConstantInput,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    TensorInput,
)
from magicc.record.arguments import Argument
from magicc.record.draft.variants import Variant
from magicc.shapes.expr import names_in
from magicc.shapes.expr.syntax import MAX_LENGTH

# A mapping with one of these would be read as something else.
_SPECIAL_KEYS = {"shape", "constant", "per_rank", "dtype", "unbacked", "requires_grad"}


class UndeclarableError(Exception):
    """Says what needs an inputs function."""


def declare(variant: Variant, config: Config, inference: bool) -> ListInput | MappingInput:
    """`inference` is whether the region is called under `torch.inference_mode`."""
    args, kwargs = variant.roots
    device = config.device
    if any(len(length) > MAX_LENGTH for length in variant.lengths):
        raise UndeclarableError("a size is too long an expression for a config")
    if args.members and kwargs.members:
        raise UndeclarableError("the call has both positional and keyword arguments")

    def declared(argument: Argument) -> Input:
        part = argument.part
        if argument in variant.per_rank and part.kind == "list" and config.context_parallel:
            return PerRankInput(variant.per_rank[argument], config.context_parallel)
        if part.kind == "tensor":
            return _tensor(variant, argument, device, inference)
        if part.kind == "int":
            return IntInput(variant.numbers[argument.start])
        if part.kind == "constant":
            return ConstantInput(part.value)
        if part.kind == "float" and math.isfinite(variant.floats[argument.start]):
            return ConstantInput(variant.floats[argument.start])
        if part.kind == "list" or argument is args:
            return ListInput(tuple(map(declared, argument.members)))
        if part.kind == "dict" and all(type(key) is str and key not in _SPECIAL_KEYS for key in part.keys):
            return MappingInput({member.key: declared(member) for member in argument.members})
        what = {"alias": "a tensor that is passed twice", "object": f"a {part.value}"}.get(part.kind, f"a {part.kind}")
        raise UndeclarableError(f"{variant.stems.get(argument, argument.path)} is {what}")

    inputs = declared(kwargs if kwargs.members else args)
    assert isinstance(inputs, ListInput | MappingInput)
    return inputs


def _tensor(variant: Variant, tensor: Argument, device: str, inference: bool) -> TensorInput:
    part, marks, elements = tensor.part, dict(tensor.part.marks), variant.elements.get(tensor)
    obstacles = {
        "is not contiguous": tensor in variant.orders,
        "is a view with strides or an offset of its own": tensor.offset in variant.numbers,
        f"is on the {part.device} device": part.device != device,
        "is a parameter": part.parameter,
        f"is {part.value}": part.value not in DTYPES,
        "has marks that `inputs` has no key for": bool(marks.keys() - {"dynamic", "unbacked"}),
        f"was {'not ' * inference}made in inference mode": part.inference != inference,
        f"holds {elements and elements.kind}": elements is not None and elements.kind in ("counts", "offsets"),
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        raise UndeclarableError(f"{variant.stems[tensor]} {obstacle}")
    fill = elements.high if elements and elements.kind == "fill" else None
    return TensorInput(
        shape=tuple(variant.numbers[at] for at in tensor.sizes),
        dtype=part.value,
        values=(elements.low, elements.high) if elements and elements.kind == "between" else None,
        fill=fill if fill is None or names_in(fill) else int(fill),
        unbacked=marks.get("unbacked", ()),
        dynamic=marks.get("dynamic", ()),
        requires_grad=part.requires_grad,
    )
