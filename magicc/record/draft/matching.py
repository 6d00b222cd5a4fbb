"""Find the sizes at which a config's inputs are a recorded call's arguments."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from magicc.config.records import ConstantInput, Input, IntInput, ListInput, MappingInput, Point, TensorInput
from magicc.shapes.expr import evaluate, names_in
from magicc.trace.call import MAPPINGS, SEQUENCES, Argument, Part, format_argument


def deduce(expressions: Mapping[str, str], guard_inputs: Mapping[str, int], given: Point) -> Point:
    """Solve for the sizes, using each guard input that leaves only one of them unknown."""
    local_sizes = dict(given)
    pending = [(expressions[name], value) for name, value in guard_inputs.items() if name in expressions]
    # A size's own dimension says more than a sum that has it.
    pending.sort(key=lambda pair: not pair[0].isidentifier())
    while True:
        known = len(local_sizes)
        for expression, value in pending:
            if len(unknown := names_in(expression) - local_sizes.keys()) == 1:
                local_sizes |= _solved(expression, value, min(unknown), local_sizes)
        if len(local_sizes) == known:
            return local_sizes


def first_conflict(expressions: Mapping[str, str], guard_inputs: Mapping[str, int], local_sizes: Point) -> str | None:
    """Describe the first recorded guard input that disagrees with the config at `local_sizes`."""
    for name, value in sorted(guard_inputs.items(), key=lambda pair: not pair[0].endswith((".length", ".form"))):
        path, _, trait = name.rpartition(".")
        if (expression := expressions.get(name)) is None:
            if trait.startswith(("size", "value")):
                return f"the config's inputs have no {name.removesuffix('.value')}"
        elif names_in(expression) <= local_sizes.keys() and (declared := _value(expression, local_sizes)) != value:
            if trait in ("form", "alias"):
                return f"{path} is not of the type, dtype or value that the inputs function gives"
            spelt = f"{expression} = {declared}" if names_in(expression) else declared
            return f"{name.removesuffix('.value')} is {value}, where the config has {spelt}"
    return None


def first_unrecorded(expressions: Mapping[str, str], guard_inputs: Mapping[str, int], local_sizes: Point) -> str | None:
    """Describe the first size that cannot be known, because it is inside an object recorded only by class."""
    recorded = {name for key in expressions.keys() & guard_inputs.keys() for name in names_in(expressions[key])}
    for name, expression in expressions.items():
        if name not in guard_inputs and (unknown := names_in(expression) - local_sizes.keys() - recorded):
            return f"{min(unknown)} is not known, since the recording has no {name.removesuffix('.value')}"
    return None


def declared_differences(declared: Input, argument: Argument, numbers: Sequence[Any], device: str) -> Iterator[str]:
    """How an argument differs from the declared input in anything but its numbers."""
    part, wanted = argument.part, None
    match declared:
        case TensorInput() if part.kind == "tensor":
            wanted = _tensor_difference(declared, part, device)
        case TensorInput():
            wanted = "a tensor of its own"
        case IntInput():
            wanted = None if part.kind == "int" else "an int"
        case ConstantInput(value):
            wanted = None if format_argument(argument, numbers) == repr(value) else repr(value)
        case ListInput(items) if part.kind in SEQUENCES and len(items) == len(argument.members):
            for item, member in zip(items, argument.members, strict=True):
                yield from declared_differences(item, member, numbers, device)
        case ListInput(items):
            wanted = f"a list of {len(items)}"
        case MappingInput(named) if part.kind in MAPPINGS and named.keys() == set(part.keys):
            for member in argument.members:
                yield from declared_differences(named[member.key], member, numbers, device)
        case MappingInput(named):
            wanted = ", ".join(named) or "none"
    if wanted:
        yield f"{argument.path} is {format_argument(argument, numbers)[:60]}, where the config has {wanted}"


def _tensor_difference(declared: TensorInput, part: Part, device: str) -> str | None:
    marks = {mark: dims for mark, dims in (("dynamic", declared.dynamic), ("unbacked", declared.unbacked)) if dims}
    differences = {
        declared.dtype: part.value != declared.dtype,
        f"{len(declared.shape)} dimensions": part.dims != len(declared.shape),
        f"a tensor on the {device} device": part.device != device,
        f"requires_grad: {str(declared.requires_grad).lower()}": part.requires_grad != declared.requires_grad,
        "other dimensions marked dynamic or unbacked": dict(part.marks) != marks,
    }
    return next((text for text, differs in differences.items() if differs), None)


def _solved(expression: str, value: int, name: str, local_sizes: Point) -> Point:
    """Solve `expression == value` for one size, if the expression is linear in it and so has one solution."""
    low, near, far = (_value(expression, local_sizes | {name: trial}) for trial in (0, 1, 1000))
    if low is None or near is None or low == near or far != low + 1000 * (near - low):
        return {}
    return {name: (value - low) // (near - low)}


def _value(expression: str, local_sizes: Point) -> int | None:
    with suppress(ArithmeticError, ValueError):
        return int(evaluate(expression, local_sizes))
    return None
