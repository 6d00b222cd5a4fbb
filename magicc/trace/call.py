"""One description of a call's arguments, without torch.

A `Form` is a tree of `Part`s and holds all but the numbers: sizes, strides, offsets, ints and floats come as one flat
list. Recordings, drafts, cases and traffic reports all read calls in this form. `guard_inputs_at` names those numbers
as guards and signatures do, for a recorded call and for a live one alike.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

PartKind = Literal[
    "tensor",  # its numbers are its sizes, then its strides, then its offset
    "int",  # one number
    "float",  # one number
    "constant",  # None, a bool or a short word
    "dtype",
    "device",
    "alias",  # the very tensor that was met as number `value` of the call, counting from 0
    "list",
    "tuple",
    "dict",
    "dataclass",
    "namedtuple",
    "mapping",  # of another class than dict
    "object",  # anything else, by its class alone
]
CONTAINERS = ("list", "tuple", "dict", "dataclass", "namedtuple", "mapping")
# Only the program has such objects, or their classes.
OF_THE_PROGRAM = ("object", "dataclass", "namedtuple", "mapping")
SEQUENCES, MAPPINGS = ("list", "tuple", "namedtuple"), ("dict", "mapping")
_MAX_DIMS = 1024


@dataclass(frozen=True)
class Part:
    """An argument, or a member of one, without the numbers that change from call to call."""

    kind: PartKind
    value: Any = None  # a constant, a tensor's dtype, or the name of a class
    items: tuple[Part, ...] = ()
    keys: tuple[Any, ...] = ()
    dims: int = 0
    device: str = ""  # without its index
    requires_grad: bool = False
    inference: bool = False  # made under `torch.inference_mode`
    parameter: bool = False
    marks: tuple[tuple[str, tuple[int, ...]], ...] = ()


@dataclass(frozen=True)
class Context:
    """What surrounds a call, and changes its graph."""

    grad: bool = False
    inference: bool = False
    autocast: str | None = None  # the dtype
    training: bool | None = None  # the flag of a compiled module


@dataclass(frozen=True)
class Form:
    """What calls have in common that differ only in their numbers."""

    id: int
    region: str
    context: Context
    args: Part
    kwargs: Part
    kind: Literal["form"] = "form"


@dataclass(frozen=True, eq=False)
class Argument:
    """One recorded argument, with its path in the call and the position of its numbers."""

    part: Part
    path: str  # as a worker names it: `args[0]`, `kwargs['mask']`
    key: Any  # its index or name in what holds it
    start: int  # where its own numbers begin
    members: tuple[Argument, ...]

    @property
    def sizes(self) -> range:
        return range(self.start, self.start + self.part.dims)

    @property
    def strides(self) -> range:
        return range(self.sizes.stop, self.sizes.stop + self.part.dims)

    @property
    def offset(self) -> int:
        return self.strides.stop

    def __iter__(self) -> Iterator[Argument]:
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
    """Whether a form that was read from disk is one that a recorder could have written."""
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
    """Whether the tensor has the strides of a newly made one."""
    return [numbers[at] for at in tensor.strides] == dense_strides([numbers[at] for at in tensor.sizes])


def format_call(roots: Sequence[Argument], numbers: Sequence[Any]) -> str:
    """Format a call like `float32[8, 16], [4, 4], mask=None`."""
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


def guard_inputs_at(
    path: str,
    form: str | None,
    *,
    first_seen: str | None = None,
    layout: tuple[Iterable[Any], Iterable[Any], Any] | None = None,
    value: Any = None,
    is_float: bool = False,
    length: int | None = None,
) -> dict[str, Any]:
    """What a guard can read of one argument. `form` is all that is not a number, and `layout` a tensor's numbers."""
    found: dict[str, Any] = {} if form is None else {"form": checksum(form)}
    if first_seen:  # Dynamo compiles one tensor passed twice differently from two tensors
        found["alias"] = checksum(first_seen)
    if value is not None:
        found["value"] = value
    elif is_float:
        found["float"] = 1  # all that a graph needs of it, if it takes the value as an input
    elif layout:
        sizes, strides, offset = layout
        found |= {f"size[{dim}]": size for dim, size in enumerate(sizes)}
        found |= {f"stride[{dim}]": stride for dim, stride in enumerate(strides)}
        found["offset"] = offset
    elif length is not None:
        found["length"] = length
    return {f"{path}.{name}": each for name, each in found.items()}


def guard_inputs_of(roots: Sequence[Argument], numbers: Sequence[Any]) -> dict[str, int]:
    """The guard inputs of a recorded call, with its sizes and ints first."""
    found: dict[str, int] = {}
    tensors = of_kind(roots, "tensor")
    for argument in (each for root in roots for each in root):
        own = tensors[argument.part.value] if argument.part.kind == "alias" else argument
        path, kind, form = argument.path, own.part.kind, _form(own, numbers)
        if kind == "tensor":
            layout = [numbers[at] for at in own.sizes], [numbers[at] for at in own.strides], numbers[own.offset]
            found |= guard_inputs_at(path, form, first_seen=own.path, layout=layout)
        else:
            value = numbers[own.start] if kind == "int" else None
            length = len(own.members) if kind in (*SEQUENCES, *MAPPINGS) else None
            found |= guard_inputs_at(path, form, value=value, is_float=kind == "float", length=length)
    return dict(sorted(found.items(), key=lambda pair: not pair[0].rpartition(".")[2].startswith(("size", "value"))))


def checksum(text: str) -> int:
    return zlib.crc32(text.encode())


def tensor_form(dtype: str, device: str, dims: int, requires_grad: bool, marks: Mapping[str, Iterable[int]]) -> str:
    """Bundles store checksums of this text and of `mapping_form`, so neither may change."""
    listed = {mark: list(marked) for mark, marked in marks.items()}
    return f"(torch.{dtype}, {device!r}, {dims}, {requires_grad}, {listed})"


def mapping_form(class_name: str, keys: Iterable[Any]) -> str:
    return repr((class_name, list(keys)))


def _form(argument: Argument, numbers: Sequence[Any]) -> str | None:
    """The text that stands for all but the argument's numbers, or None if a recording lacks some of it."""
    part = argument.part
    if part.kind == "tensor":
        return tensor_form(part.value, part.device, part.dims, part.requires_grad, dict(part.marks))
    if part.kind in MAPPINGS:
        return mapping_form((part.value or "dict").rpartition(".")[2], part.keys)
    if part.kind in ("constant", "float"):
        return format_argument(argument, numbers)
    if part.kind == "dtype":
        return f"torch.{part.value}"
    return None if part.kind in ("object", "device") else repr(part.value or part.kind)


def _count(part: Part) -> int:
    return 2 * part.dims + 1 if part.kind == "tensor" else int(part.kind in ("int", "float"))


def _types(part: Part) -> Iterator[type]:
    yield from [float if part.kind == "float" else int] * _count(part)
    for item in part.items:
        yield from _types(item)
