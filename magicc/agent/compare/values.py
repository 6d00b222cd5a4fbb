"""Take any result apart into tensors and plain values, and name what cannot be."""

import array
import dataclasses
import enum
import functools
import numbers
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Set
from dataclasses import dataclass
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch

_MAX_DEPTH = 64
_MAX_ITEMS = 10_000  # of an iterator, which may never end
_LONG_LIST = 32
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_PLAIN = (
    *(type(None), type(...), numbers.Number, str, bytes, range, enum.Enum, PurePath),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


@dataclass(frozen=True)
class Label:
    """Stands for a value that has no content to compare, such as an empty list or a class."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Opaque:
    """Stands for a value whose content magicc cannot read."""

    what: str

    def __repr__(self) -> str:
        return self.what


Consume = Callable[[Iterator[Any], int], list[Any]]


def flatten(path: str, value: Any, consume: Consume | None = None) -> dict[str, Any]:
    """The leaves by path. Tensors are the value's own, and arrays are copied. An iterator needs `consume`."""
    leaves: dict[str, Any] = {}
    ancestors: dict[int, str] = {}

    def visit(path: str, value: Any) -> None:
        if id(value) in ancestors:
            leaves[path] = Label(f"the same object as {ancestors[id(value)]}")
        elif len(ancestors) >= _MAX_DEPTH:
            leaves[path] = Opaque(f"nested more than {_MAX_DEPTH} deep")
        else:
            ancestors[id(value)] = path
            for suffix, part in _parts(value, consume):
                if suffix:
                    visit(path + suffix, part)
                else:
                    leaves[path] = part
            del ancestors[id(value)]

    visit(path, value)
    return leaves


def _parts(value: Any, consume: Consume | None) -> list[tuple[str, Any]]:
    """What it holds, each with the suffix that reaches it. A leaf has no suffix."""
    kind = type(value).__qualname__
    numpy, images = sys.modules.get("numpy"), sys.modules.get("PIL.Image")
    if isinstance(value, torch.Tensor):
        return [("", value)]
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _array_parts(numpy, value)
    if isinstance(value, (*_PLAIN, Label, Opaque)):
        return [("", value)]
    if images and isinstance(value, images.Image):
        return _image_parts(value)
    if isinstance(value, bytearray | memoryview):
        return [("", bytes(value))]
    if isinstance(value, type | ModuleType | BuiltinFunctionType):
        return [("", Label(getattr(value, "__qualname__", value.__name__)))]
    if isinstance(value, FunctionType | MethodType | functools.partial):
        if isinstance(value, FunctionType) and not value.__closure__:
            return [("", Label(value.__qualname__))]
        return [("", Opaque("a function that holds values"))]
    if isinstance(value, Set) and not isinstance(value, MappingView):
        if all(isinstance(item, _PLAIN) for item in value):
            return [("", frozenset(value))]
        return [("", Opaque(f"a {kind} of {len(value)} objects, in no order"))]
    if isinstance(value, Iterator):
        if consume is None:
            return []
        items = consume(value, _MAX_ITEMS + 1)
        value = items if len(items) <= _MAX_ITEMS else [*items[:-1], Opaque("the rest of a long iterator")]
    parts: list[tuple[str, Any]]
    if isinstance(value, Mapping):
        parts = [(f"[{_format_key(key, at)}]", item) for at, (key, item) in enumerate(value.items())]
    elif isinstance(value, list | tuple | deque | array.array | MappingView):
        items = list(value)  # type: ignore[arg-type]
        if len(items) >= _LONG_LIST and all(type(item) is float for item in items):
            return [("", _copied(torch.tensor(items)))]  # one sample of errors, as `tolist` took it apart
        parts = [(f"[{at}]", item) for at, item in enumerate(items)]
    elif isinstance(value, slice):
        parts = [(f".{name}", getattr(value, name)) for name in ("start", "stop", "step")]
    elif dataclasses.is_dataclass(value):
        parts = [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    else:
        return _object_parts(value)
    return parts or [("", Label(f"an empty {kind}"))]


def _format_key(key: Any, at: int) -> str:
    """Format a dict's key without its address, which would differ between two runs."""
    is_spelled = " at 0x" not in repr(key) and not isinstance(key, torch.Tensor)
    return repr(key) if is_spelled else f"key {at}"


def _object_parts(value: Any) -> list[tuple[str, Any]]:
    kind = type(value).__qualname__
    attributes = dict(getattr(value, "__dict__", {}))
    attributes |= {slot.__name__: held for slot, held in filled_slots(value).items()}
    parts = [(f".{name}", attributes[name]) for name in sorted(attributes, key=str)]
    if isinstance(value, torch.nn.Module):
        return [(f".{name}", tensor) for name, tensor in value.state_dict().items()] or [("", Label(f"a {kind}"))]
    if type(value).__module__ in ("datetime", "uuid", "re"):
        return [("", value)]
    if type(value).__module__ in ("logging", "threading") or not is_written_in_python(type(value)):
        return [("", Opaque(f"a {kind}, whose content is hidden"))]
    return parts or [("", Label(f"a {kind}"))]


def is_written_in_python(cls: type) -> bool:
    """Whether all of an instance's state is in its attributes."""
    return all(
        base.__module__ in ("typing", "types", "abc")
        or (
            base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
            and not isinstance(vars(base).get("__new__"), BuiltinFunctionType)
        )
        for base in cls.__mro__[:-1]
    )


@functools.cache
def slots_of(cls: type) -> list[MemberDescriptorType]:
    declaring = [base for base in cls.__mro__ if "__slots__" in vars(base)]
    return [each for base in declaring for each in vars(base).values() if isinstance(each, MemberDescriptorType)]


def filled_slots(value: Any) -> dict[MemberDescriptorType, Any]:
    filled = {}
    for slot in slots_of(type(value)):  # type: ignore[arg-type]
        try:
            filled[slot] = slot.__get__(value)
        except AttributeError:
            continue
    return filled


def _array_parts(numpy: Any, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, numpy.ma.MaskedArray):
        return [(".filled()", value.filled()), (".mask", numpy.ma.getmaskarray(value))]
    if value.dtype.names:
        return [(f"[{name!r}]", value[name]) for name in value.dtype.names]
    try:
        return [("", _copied(torch.from_numpy(numpy.array(value, value.dtype.newbyteorder("="), order="C"))))]
    except TypeError:  # text, dates, objects and other dtypes that torch lacks
        return [(".dtype", str(value.dtype)), (".shape", value.shape), (".tolist()", numpy.asarray(value).tolist())]


def _image_parts(image: Any) -> list[tuple[str, Any]]:
    data = bytearray(image.tobytes())
    dtype = {"F": torch.float32, "I": torch.int32}.get(image.mode, torch.uint8)
    pixels = _copied(torch.frombuffer(data, dtype=dtype).view(image.height, -1).clone()) if data else None
    return [(".mode", image.mode), (".size", image.size), (".pixels", pixels), (".palette", image.getpalette())]


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    vars(tensor)["is_magicc_copy"] = True
    return tensor


def is_copy(tensor: torch.Tensor) -> bool:
    """Whether `flatten` made it from something that is no tensor."""
    return "is_magicc_copy" in vars(tensor)


def same_bytes(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two strided tensors hold the same bytes, so that a NaN equals itself."""
    flat = [
        each.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format) for each in (one, other)
    ]
    return one.shape == other.shape and torch.equal(*(each.view(-1).view(torch.uint8) for each in flat))


def dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """A tensor's values as plain dense tensors."""
    tensor = tensor.detach()
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return [tensor.dequantize()]
    if hasattr(tensor, "to_local"):  # a DTensor: this rank's part, with no collective
        return [tensor.to_local()]
    return [tensor.to_dense().resolve_conj().resolve_neg()]
