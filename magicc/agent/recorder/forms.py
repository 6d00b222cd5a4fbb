"""Take a call's arguments apart into a form and its numbers. This runs before every recorded call."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from magicc.bundle.secrets import is_secret_argument
from magicc.dynamo.queries import marks_of
from magicc.record.records import Bounds
from magicc.record.scrub import Scrubber
from magicc.trace.call import Context, Part

MAX_DEPTH = 8
MAX_MEMBERS = 1024  # a larger container is recorded by its class alone
# Longer or freer text may be a user's prompt.
_WORD = re.compile(r"[\w.:+-]{0,32}")
_DENSE = (torch.Tensor, torch.nn.Parameter)
_SEQUENCES: dict[type, str] = {list: "list", tuple: "tuple", torch.Size: "tuple"}

# A form as nested tuples, which are much cheaper than records to build and to hash.
Key = tuple[Any, ...]


def keys_of(values: Iterable[Any], numbers: list[Any], tensors: dict[int, torch.Tensor], depth: int = 0) -> Key:
    """The form of each value, adding its numbers and tensors to those met so far.

    A model leaves the processor's caches cold, and then each Python call here costs microseconds. So tensors, ints and
    lists of them are all taken in this one loop.
    """
    keys: list[Key] = []
    for value in values:
        kind = type(value)
        if kind is int:
            numbers.append(value)
            keys.append(("int",))
        elif kind in _DENSE and value.layout is torch.strided and not value.is_nested and id(value) not in tensors:
            tensors[id(value)] = value
            shape = value.shape
            numbers += (*shape, *value.stride(), value.storage_offset())
            device = "cpu" if value.is_cpu else "cuda" if value.is_cuda else value.device.type
            flags = (value.requires_grad, value.is_inference(), kind is not _DENSE[0])
            keys.append(("tensor", value.dtype, len(shape), device, flags, _marks(value) if value.__dict__ else ()))
        elif kind in _SEQUENCES and depth < MAX_DEPTH and len(value) <= MAX_MEMBERS:
            name = "Size" if kind is torch.Size else None
            keys.append((_SEQUENCES[kind], name, (), keys_of(value, numbers, tensors, depth + 1)))
        else:
            keys.append(_other_key(value, numbers, tensors, depth))
    return tuple(keys)


def _other_key(value: Any, numbers: list[Any], tensors: dict[int, torch.Tensor], depth: int) -> Key:
    kind = type(value)
    if value is None or kind is bool or (kind is str and _WORD.fullmatch(value)):
        return ("constant", value)
    if kind is float:
        numbers.append(value)
        return ("float",)
    if id(value) in tensors:
        return ("alias", list(tensors).index(id(value)))
    if kind is torch.dtype or kind is torch.device:
        return (kind.__name__, str(value).removeprefix("torch.").partition(":")[0])
    if depth < MAX_DEPTH and (named := _named_members(value)):
        name, keys, items = named
        return (name, kind.__qualname__, keys, keys_of(items, numbers, tensors, depth + 1))
    return ("object", kind.__qualname__)


def _marks(tensor: torch.Tensor) -> Key:
    return tuple((mark, tuple(dims)) for mark, dims in marks_of(tensor).items())


def _named_members(value: Any) -> tuple[str, tuple[Any, ...], Iterable[Any]] | None:
    if isinstance(value, torch.nn.Module | type):
        return None
    if dataclasses.is_dataclass(value):
        names = tuple(field.name for field in dataclasses.fields(value) if field.init)
        return "dataclass", names, [getattr(value, name, None) for name in names]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "namedtuple", value._fields, value
    if isinstance(value, Mapping) and len(value) <= MAX_MEMBERS:
        keys = tuple(value)
        if all(type(key) is int or (type(key) is str and len(key) <= 128) for key in keys):
            return "dict" if type(value) is dict else "mapping", keys, value.values()
    return None


def part_of(key: Key, scrubber: Scrubber, name: str = "", positions: tuple[str, ...] = ()) -> Part:
    """Turn a key into a `Part`, without secrets. `name` is the argument's name, and `positions` are its members'."""
    match key:
        case ("tensor", dtype, dims, device, (grad, inference, parameter), marks):
            dtype = str(dtype).removeprefix("torch.")
            return Part("tensor", dtype, (), (), dims, device, grad, inference, parameter, marks)
        case ("constant", str(text)) if not scrubber.is_clean(text) or is_secret_argument(name, text):
            return Part("object", "str")
        case (kind, value, keys, items):
            names = [str(each) for each in keys] or [*positions, *[name] * len(items)]
            parts = tuple(part_of(item, scrubber, each) for item, each in zip(items, names, strict=False))
            keys = tuple(scrubber.text(each) if isinstance(each, str) else each for each in keys)
            return Part(kind, None if kind == "dict" else value, parts, keys)
    return Part(*key)


def context_key(target: Any) -> Key:
    device = "cuda" if torch.is_autocast_enabled("cuda") else "cpu" if torch.is_autocast_enabled("cpu") else None
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        device and str(torch.get_autocast_dtype(device)).removeprefix("torch."),
        bool(target.training) if isinstance(target, torch.nn.Module) else None,
    )


def context_of(key: Key) -> Context:
    return Context(*key)


def is_countable(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def bounds_of(tensor: torch.Tensor) -> Bounds | None:
    """Summarize an integer tensor. This waits for the GPU, so it is skipped while a CUDA graph is captured."""
    if not is_countable(tensor) or not tensor.numel() or tensor.is_meta:
        return None
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return None
    low, high = (int(end) for end in torch.aminmax(tensor))
    if tensor.dim() != 1:
        return Bounds(low, high)
    return Bounds(low, high, int(tensor.sum()), bool((tensor[1:] >= tensor[:-1]).all()))


def requires_grad(output: Any, depth: int = 0) -> bool:
    if isinstance(output, torch.Tensor):
        return output.requires_grad
    named = _named_members(output)
    members = named[2] if named else output if isinstance(output, list | tuple) else ()
    return depth < MAX_DEPTH and any(requires_grad(member, depth + 1) for member in members)
