"""The `inputs` section."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from magicc.config import nodes
from magicc.config.expressions import fixed_value, read_bounds, read_expression, read_guard_input
from magicc.config.model import read_reference
from magicc.config.nodes import Fields, ListNode, MappingNode, Node, Scalar, is_slip, quote, suggest
from magicc.config.records import (
    ConstantInput,
    ContextParallel,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    Reference,
    TensorInput,
)
from magicc.errors import InputError, did_you_mean

FLOATS = (
    *("float32", "bfloat16", "float16", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
)
DTYPES = (*FLOATS, "int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64", "bool")
# `float` and `int` mean what torch.float and torch.int do.
ALIASES = {
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    "bf16": "bfloat16",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}
# `values`, `fill` and `dynamic` are not here: they are also ordinary names for a model's arguments.
_TENSOR_ONLY = ("dtype", "unbacked", "requires_grad")
TENSOR_KEYS = ("shape", "dtype", "values", "fill", "unbacked", "dynamic", "requires_grad")


def _read_dtype(node: Node) -> str:
    name = node.string("a dtype").lower().removeprefix("torch.")
    name = ALIASES.get(name, name)
    if name not in DTYPES:
        raise node.must_be("a dtype", suggest(name, DTYPES))
    return name


def read_float_dtype(node: Node) -> str:
    if (name := _read_dtype(node)) not in FLOATS:
        raise node.must_be("a floating-point dtype", "this casts the model; an input has its own `dtype`")
    return name


def read_inputs(
    node: Node, folder: Path, names: Sequence[str], dtype: str | None, parallel: ContextParallel | None = None
) -> Reference | ListInput | MappingInput:
    if isinstance(node, Scalar) and node.text not in names:
        return read_reference(node, folder)
    value = _input(node, names, dtype, parallel)
    return value if isinstance(value, ListInput | MappingInput) else ListInput((value,))


def is_one_input(node: Node) -> bool:
    """Whether `node` describes one tensor or constant, and is not a mapping of keyword arguments."""
    return isinstance(node, MappingNode) and ("shape" in node.nodes or list(node.nodes) == ["constant"])


def _input(node: Node, names: Sequence[str], dtype: str | None, parallel: ContextParallel | None) -> Input:
    if isinstance(node, Scalar):
        return _scalar(node, names)
    if isinstance(node, ListNode):
        return ListInput(tuple(_input(item, names, dtype, parallel) for item in node.items()))
    entries = node.entries()
    if "shape" in entries:
        return _read_tensor(node, names, dtype)
    if list(entries) == ["constant"]:
        return _constant(entries["constant"])
    if parallel and parallel.collectives and list(entries) == ["per_rank"]:
        return PerRankInput(read_guard_input(entries["per_rank"], names), parallel)
    if parallel and parallel.collectives and len(entries) == 1 and is_slip(name := next(iter(entries)), "per_rank"):
        raise entries[name].error(f"unknown key {quote(name)} in {node.subject}", "did you mean `per_rank`?")
    _refuse_near_tensor(node, entries)
    return MappingInput({name: _input(item, names, dtype, parallel) for name, item in entries.items()})


def _scalar(node: Scalar, names: Sequence[str]) -> Input:
    # A size may be called `on`, which would otherwise be true.
    if node.text not in names and not isinstance(node.data(), str):
        return _constant(node)
    try:
        text = read_expression(node, names)
    except InputError as error:
        if node.text.isidentifier() and not did_you_mean(node.text, names):
            error.hint = f"{error.hint}; to pass text, write {quote(f'{{constant: {node.text}}}')}"
        raise
    fixed_value(node, text)
    return IntInput(text)


def _constant(node: Node) -> Input:
    if not isinstance(node, Scalar):
        raise node.must_be("one value", "write a list or a mapping without `constant`")
    value = node.data()
    if type(value) is int:
        return IntInput(str(fixed_value(node, str(value))))
    return ConstantInput(value)


def _refuse_near_tensor(node: Node, entries: dict[str, Node]) -> None:
    holds_tensor = any(isinstance(item, MappingNode) and "shape" in item.nodes for item in entries.values())
    for name, item in entries.items():
        if is_slip(name, "shape") and not holds_tensor:
            raise item.error(f"unknown key {quote(name)} in {node.subject}", "did you mean `shape`?")
    for name in _TENSOR_ONLY:
        if name in entries:
            message = f"{node.subject} has `{name}` but no `shape`"
            raise entries[name].error(message, "a tensor needs one, like `shape: [batch, 512]`")


def default_dtype(model_dtype: str | None, has_values: bool) -> str:
    # Token ids stay integers when the model is cast.
    return "int64" if has_values else model_dtype or "float32"


def _read_tensor(node: Node, names: Sequence[str], model_dtype: str | None) -> TensorInput:
    fields = node.fields(TENSOR_KEYS)
    shape = tuple(_length(item, names) for item in fields.require("shape", "[batch, 512]").items())
    if "values" in fields and "fill" in fields:
        raise fields["fill"].error(f"{node.subject} has both `values` and `fill`", "keep one")
    dtype = _read_dtype(fields["dtype"]) if "dtype" in fields else default_dtype(model_dtype, "values" in fields)
    requires_grad = "requires_grad" in fields and fields["requires_grad"].boolean()
    if requires_grad and dtype not in FLOATS:
        message = f"{node.subject} is {dtype}, so it cannot have `requires_grad`"
        raise fields["requires_grad"].error(message, "give it a floating-point `dtype`")
    unbacked, dynamic = (_dimensions(fields, key, len(shape)) for key in ("unbacked", "dynamic"))
    return TensorInput(
        shape=shape,
        dtype=dtype,
        values=_values(fields["values"], names) if "values" in fields else None,
        fill=_fill(fields["fill"], names, dtype) if "fill" in fields else None,
        unbacked=unbacked,
        dynamic=dynamic,
        requires_grad=requires_grad,
    )


def _length(node: Node, names: Sequence[str]) -> str:
    text = read_guard_input(node, names)
    if (fixed_value(node, text) or 0) < 0:
        raise node.must_be("at least 0", "for a length that varies, declare a size and use its name here")
    return text


def _dimensions(fields: Fields, key: str, count: int) -> tuple[int, ...]:
    dimensions = set()
    for item in fields[key].items() if key in fields else ():
        if item.string("a dimension").lower() in nodes.BOOLEANS:
            raise item.must_be("a list of dimensions", f"write it like `{key}: [0]`")
        dimension = item.integer(-(2**62))
        if not -count <= dimension < count:
            hint = f"count from 0 to {count - 1}, or back from -1" if count else "a scalar has none"
            raise item.must_be("a dimension of `shape`", hint)
        dimensions.add(dimension % count)
    return tuple(sorted(dimensions))


def _values(node: Node, names: Sequence[str]) -> tuple[str, str]:
    if isinstance(node, ListNode):
        raise node.must_be("LOW..HIGH", "write a range like `0..255`, without brackets")
    low, high = (read_guard_input(end, names) for end in read_bounds(node))
    least, most = fixed_value(node, low), fixed_value(node, high)
    if least is not None and most is not None and least > most:
        raise node.error(f"{node.subject} is empty: {node.shown} runs backwards", "put the low end first")
    return low, high


def _fill(node: Node, names: Sequence[str], dtype: str) -> bool | int | float | str:
    text = node.string("a number or an expression")
    if text in names:
        return text
    if text.lower() in nodes.BOOLEANS:
        return node.boolean()
    value = float(text) if re.fullmatch("[-+]?inf", text) else nodes.number(text)
    if value is None:
        expression = read_expression(node, names)
        fixed = fixed_value(node, expression)
        return expression if fixed is None else fixed
    if math.isnan(value):
        raise node.must_be("a number", "results that are NaN cannot be compared with eager")
    if isinstance(value, float) and dtype not in FLOATS and not value.is_integer():
        raise node.must_be(f"a whole number for {dtype}", "change it, or use a floating-point `dtype`")
    return value
