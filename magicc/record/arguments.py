"""Put a recorded call's numbers back beside the arguments that they belong to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from magicc.record.records import Form, Part

CONTAINERS = ("list", "tuple", "dict", "dataclass", "namedtuple", "mapping")
# Only the program has such objects, or their classes.
OF_THE_PROGRAM = ("object", "dataclass", "namedtuple", "mapping")
_MAX_DIMS = 1024


@dataclass(frozen=True, eq=False)
class Argument:
    """One recorded argument, with its path in the call and the position of its numbers."""

    part: Part
    path: str  # as a worker names it: `args[0]`, `kwargs['mask']`
    key: Any  # its index or name in what holds it
    start: int  # where its own numbers begin
    members: tuple["Argument", ...]

    @property
    def sizes(self) -> range:
        return range(self.start, self.start + self.part.dims)

    @property
    def strides(self) -> range:
        return range(self.sizes.stop, self.sizes.stop + self.part.dims)

    @property
    def offset(self) -> int:
        return self.strides.stop

    def __iter__(self) -> Iterator["Argument"]:
        yield self
        for member in self.members:
            yield from member


def arguments_of(form: Form) -> tuple[Argument, Argument]:
    """The positional arguments and the keywords."""
    count = 0

    def place(part: Part, path: str, key: Any) -> Argument:
        nonlocal count
        start, count = count, count + _count(part)
        keys = part.keys or range(len(part.items))
        paths = [
            f"{path}.{key}" if part.kind == "dataclass" else f"{path}[{at if part.kind == 'namedtuple' else key!r}]"
            for at, key in enumerate(keys)
        ]
        return Argument(part, path, key, start, tuple(map(place, part.items, paths, keys)))

    return place(form.args, "args", None), place(form.kwargs, "kwargs", None)


def of_kind(roots: Sequence[Argument], *kinds: str) -> list[Argument]:
    return [argument for root in roots for argument in root if argument.part.kind in kinds]


def is_sound(form: Form) -> bool:
    """Whether a recorder could have written it."""
    tensors = 0

    def check(part: Part) -> bool:
        nonlocal tensors
        tensors += part.kind == "tensor"
        if part.kind in ("tensor", "dtype"):
            return isinstance(part.value, str) and part.value.isidentifier() and 0 <= part.dims <= _MAX_DIMS
        if part.kind == "alias":
            return type(part.value) is int and 0 <= part.value < tensors
        keys = len(part.items) if part.kind in CONTAINERS[2:] else 0
        is_plain = isinstance(part.value, bool | str | None) and all(type(key) in (int, str) for key in part.keys)
        return is_plain and len(part.keys) == keys and all(map(check, part.items))

    return (form.args.kind, form.kwargs.kind) == ("tuple", "dict") and check(form.args) and check(form.kwargs)


def fits(form: Form, numbers: Sequence[Any]) -> bool:
    return [type(number) for number in numbers] == [*_types(form.args), *_types(form.kwargs)]


def dense_strides(shape: Sequence[int]) -> list[int]:
    strides = [1]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * max(size, 1))
    return strides[: len(shape)]


def is_dense(tensor: Argument, numbers: Sequence[Any]) -> bool:
    """Whether it has the strides of a new tensor."""
    return [numbers[at] for at in tensor.strides] == dense_strides([numbers[at] for at in tensor.sizes])


def format_call(roots: Sequence[Argument], numbers: Sequence[Any]) -> str:
    """Like `float32[8, 16], [4, 4], mask=None`."""
    args, kwargs = roots
    named = [f"{member.key}={format_argument(member, numbers)}" for member in kwargs.members]
    return ", ".join([*(format_argument(member, numbers) for member in args.members), *named]) or "no arguments"


def format_argument(argument: Argument, numbers: Sequence[Any]) -> str:
    part = argument.part
    if part.kind == "tensor":
        strides = "" if is_dense(argument, numbers) else f" strides {tuple(numbers[at] for at in argument.strides)}"
        offset = f" offset {numbers[argument.offset]}" if numbers[argument.offset] else ""
        return f"{part.value}{[numbers[at] for at in argument.sizes]}{strides}{offset}"
    if part.kind in ("int", "float"):
        return repr(numbers[argument.start])
    if part.kind in ("list", "tuple"):
        members = ", ".join(format_argument(member, numbers) for member in argument.members)
        return f"[{members}]" if part.kind == "list" else f"({members})"
    if part.kind in CONTAINERS:
        members = ", ".join(f"{member.key}={format_argument(member, numbers)}" for member in argument.members)
        return f"{part.value or 'dict'}({members})"
    described = {"constant": repr(part.value), "alias": "<the same tensor>", "object": f"<{part.value}>"}
    return described.get(part.kind, str(part.value))


def _count(part: Part) -> int:
    return 2 * part.dims + 1 if part.kind == "tensor" else int(part.kind in ("int", "float"))


def _types(part: Part) -> Iterator[type]:
    yield from [float if part.kind == "float" else int] * _count(part)
    for item in part.items:
        yield from _types(item)
