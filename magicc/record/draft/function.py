"""Write the source of an inputs function. Whatever comes from the recording goes in as a literal."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence

from magicc.record.draft.variants import FIRST_CALL, VARIANT, Names, Variant
from magicc.shapes.expr import names_in
from magicc.trace.call import Argument

_MARKERS = {
    "dynamic": "torch._dynamo.mark_dynamic({}, {})",
    "weak_dynamic": "torch._dynamo.maybe_mark_dynamic({}, {})",
    "static": "torch._dynamo.mark_static({}, {})",
    "unbacked": "torch._dynamo.decorators.mark_unbacked({}, {})",
    "strict_unbacked": "torch._dynamo.decorators.mark_unbacked({}, {}, strict=True)",
}
_HELPERS = {
    "strided": """
def strided(make, shape, strides, offset):
    memory = make([offset + 1 + sum(size * stride for size, stride in zip(shape, strides))])
    return memory.as_strided(shape, strides, offset).detach()
""",
    "counts_of": """
def counts_of(total, length, device):
    return (total + torch.arange(length, device=device)) // max(length, 1)
""",
    "offsets_to": """
def offsets_to(end, length, device):
    return torch.arange(length, device=device) * end // max(length - 1, 1)
""",
}


def function_source(
    variants: Sequence[Variant], sizes: Sequence[str], names: Names, device: str, inference: bool, why: str
) -> str:
    writers = [_FunctionWriter(variant, names, device, inference) for variant in variants]
    bodies = ["\n".join(writer.lines()) for writer in writers]
    branches = [f"if {VARIANT} == {at}:\n{textwrap.indent(body, '    ')}" for at, body in enumerate(bodies[:-1])]
    body = "\n".join([*branches, bodies[-1]])
    used = {word for writer in writers for word in writer.used}
    parameters = [*sizes, "device", *(word for word in ("rank", "ranks", FIRST_CALL) if word in used)]
    standard = "".join(f"import {module}\n" for module in ("dataclasses", "types") if module in used)
    comment = textwrap.fill(f"The arguments of one call. They need a function, since {why}.", 110)
    blocks = [
        f"{textwrap.indent(comment, '# ')}\n\n{standard}{chr(10) * bool(standard)}import torch",
        f"def inputs({', '.join(parameters)}):\n{textwrap.indent(body, '    ')}",
        *(source.strip() for name, source in _HELPERS.items() if name in used),
    ]
    return "\n\n\n".join(blocks) + "\n"


class _FunctionWriter:
    def __init__(self, variant: Variant, names: Names, device: str, inference: bool) -> None:
        self._variant = variant
        self._device = device
        self._inference = inference
        self._variables = {each: names.unique(f"{each.path}.tensor", variant.stems[each]) for each in variant.tensors}
        self.used = {"rank" for expression in variant.numbers.values() if "rank" in names_in(expression)}

    def lines(self) -> Iterator[str]:
        for tensor, variable in self._variables.items():
            lines = list(self._tensor(tensor, variable))
            if tensor.part.inference != self._inference:
                lines = [f"with torch.inference_mode({tensor.part.inference}):", *(f"    {line}" for line in lines)]
            yield from lines
        args, kwargs = self._variant.roots
        if args.members and kwargs.members:
            self.used.add("types")
            yield f"return types.SimpleNamespace(args={self._value(args)}, kwargs={self._value(kwargs)})"
        else:
            yield f"return {self._value(kwargs if kwargs.members else args)}"

    def _tensor(self, tensor: Argument, variable: str) -> Iterator[str]:
        variant, part = self._variant, tensor.part
        shape = [variant.numbers[at] for at in tensor.sizes]
        if order := variant.orders.get(tensor):
            back = ", ".join(str(order.index(dim)) for dim in range(len(order)))
            made = f"{self._new(tensor, _listed([shape[dim] for dim in order]))}.permute({back}).detach()"
        elif tensor.offset in variant.numbers:
            self.used.add("strided")
            layout = [_listed(shape), _listed([variant.numbers[at] for at in tensor.strides])]
            made = f"strided(lambda shape: {self._new(tensor, 'shape')}, {', '.join(layout)}, "
            made += f"{variant.numbers[tensor.offset]})"
        else:
            made = self._new(tensor, _listed(shape), shape[0] if len(shape) == 1 else None)
        if part.parameter:
            made = f"torch.nn.Parameter({made}, requires_grad={part.requires_grad})"
        yield f"{variable} = {made}{'.requires_grad_()' if part.requires_grad and not part.parameter else ''}"
        for mark, dims in part.marks:
            yield from (_MARKERS[mark].format(variable, dim) for dim in dims if mark in _MARKERS)

    def _new(self, tensor: Argument, shape: str, length: str | None = None) -> str:
        elements, dtype = self._variant.elements.get(tensor), f"torch.{tensor.part.value}"
        device = self._place(tensor.part.device)
        if elements is None:
            made, made_as = f"torch.randn({shape}, device={device})", "torch.float32"
        elif elements.kind == "fill":
            made, made_as = f"torch.full({shape}, {elements.high}, dtype={dtype}, device={device})", dtype
        elif elements.kind == "between" or length is None:
            end = int(elements.high) + 1 if elements.high.isdecimal() else f"max({elements.low}, {elements.high}) + 1"
            made, made_as = f"torch.randint({elements.low}, {end}, {shape}, device={device})", "torch.int64"
        else:
            self.used.add(helper := "counts_of" if elements.kind == "counts" else "offsets_to")
            made, made_as = f"{helper}({elements.high}, {length}, {device})", "torch.int64"
        return made if dtype == made_as else f"{made}.to({dtype})"

    def _place(self, device: str) -> str:
        return "device" if device == self._device else repr(device)

    def _value(self, argument: Argument) -> str:
        variant, part = self._variant, argument.part
        if expression := variant.per_rank.get(argument):
            self.used.add("ranks")
            theirs = re.sub(
                r"\w+", lambda word: f"each[{word[0]!r}]" if word[0] in variant.sizes else word[0], expression
            )
            each = (
                f"{theirs} for rank, each in enumerate(ranks)"
                if "rank" in names_in(expression)
                else f"{theirs} for each in ranks"
            )
            return f"[{each}]" if part.kind == "list" else f"tuple({each})"
        members = [self._value(member) for member in argument.members]
        named = "{" + ", ".join(f"{key!r}: {member}" for key, member in zip(part.keys, members, strict=False)) + "}"
        match part.kind:
            case "tensor":
                return self._variables[argument]
            case "alias":
                return self._variables[variant.tensors[part.value]]
            case "int":
                return variant.numbers[argument.start]
            case "float":
                number = variant.floats[argument.start]
                return repr(number) if math.isfinite(number) else f'float("{number}")'
            case "constant":
                return repr(part.value)
            case "dtype":
                return f"torch.{part.value}"
            case "device":
                return f"torch.device({self._place(part.value)})"
            case "list":
                return _listed(members)
            case "tuple" if part.value:
                return f"torch.Size({_listed(members)})"
            case "tuple":
                return f"({', '.join(members)}{',' * (len(members) == 1)})"
            case "dict":
                return named
        # Only the program has the object, or its class.
        self.used |= {FIRST_CALL, *(["dataclasses"] if part.kind == "dataclass" else [])}
        original = self._original(argument)
        return {
            "dataclass": f"dataclasses.replace({original}, **{named})",
            "namedtuple": f"{original}._replace(**{named})",
            "mapping": f"type({original})({named})",
        }.get(part.kind, original)

    def _original(self, argument: Argument) -> str:
        holders = (each for root in self._variant.roots for each in root if argument in each.members)
        if (holder := next(holders, None)) is None:
            return f"{FIRST_CALL}.{argument.path}"
        if holder.part.kind in ("dataclass", "namedtuple"):
            return f"getattr({self._original(holder)}, {argument.key!r})"
        return f"{self._original(holder)}[{argument.key!r}]"


def _listed(items: Sequence[str]) -> str:
    return f"[{', '.join(items)}]"
