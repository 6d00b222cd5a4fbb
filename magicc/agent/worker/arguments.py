"""Name every part of a request's arguments, and measure the guard inputs that a guard could read."""

import dataclasses
import enum
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from magicc.agent.worker.inputs import Arguments, Inputs
from magicc.dynamo.queries import base_of, marks_of
from magicc.dynamo.symbols import run_symbolically
from magicc.procs.job import Signed
from magicc.trace.call import checksum, guard_inputs_at, mapping_form, tensor_form
from magicc.trace.records import Piece

_MAX_DEPTH = 8
_PLAIN = (bool, float, str, bytes, type(None), enum.Enum, torch.dtype, torch.device)


def is_integer(value: Any) -> bool:
    return isinstance(value, int | torch.SymInt) and not isinstance(value, bool | enum.Enum)


def has_identity(value: Any) -> bool:
    """Whether `is` can tell this value from an equal one."""
    return not (is_integer(value) or isinstance(value, _PLAIN) or (isinstance(value, tuple) and not value))


def is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def members(value: Any) -> Iterator[tuple[str, Any]]:
    """What `value` holds, each with the suffix that reaches it."""
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{at}]", item) for at, item in enumerate(value))
    elif isinstance(value, slice):
        yield from ((f".{name}", getattr(value, name)) for name in ("start", "stop", "step"))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from ((f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value))
    elif has_identity(value) and not callable(value) and not isinstance(value, _OPAQUE):
        yield from ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())


_OPAQUE = (torch.Tensor, torch.SymBool, torch.SymFloat, type(torch))


def walk(path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    yield path, value
    if depth < _MAX_DEPTH:
        for suffix, member in members(value):
            yield from walk(path + suffix, member, depth + 1)


def parts_of(arguments: Arguments) -> dict[str, Any]:
    parts = dict([*walk("args", arguments.args), *walk("kwargs", arguments.kwargs)])
    # Dynamo guards the sizes of a view's base too.
    bases = {f"{path}._base": base_of(part) for path, part in parts.items() if isinstance(part, torch.Tensor)}
    return parts | {path: base for path, base in bases.items() if base is not None}


def form_of(value: Any, is_argument: bool = True) -> int:
    """A checksum of all that is not a number in `value`, leaving out its members."""
    return checksum(_form(value, is_argument))


def measure(arguments: Arguments) -> dict[str, Any]:
    """Every guard input, by the name that `GuardInput.argument` uses."""
    guard_inputs: dict[str, Any] = {}
    seen: dict[int, str] = {}
    for path, value in parts_of(arguments).items():
        guard_inputs |= guard_inputs_at(
            path,
            _form(value),
            first_seen=seen.setdefault(id(value), path) if isinstance(value, torch.Tensor) else None,
            layout=(value.shape, value.stride(), value.storage_offset()) if is_strided(value) else None,
            value=value if is_integer(value) else None,
            is_float=isinstance(value, float | torch.SymFloat),
            length=len(value) if isinstance(value, list | tuple | Mapping) else None,
        )
    return guard_inputs


def _form(value: Any, is_argument: bool = True) -> str:
    if isinstance(value, torch.SymBool | torch.SymFloat):
        value = bool(value) if isinstance(value, torch.SymBool) else float(value)
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        # A backend marks the sizes that it returns as dynamic, and its stand-in does not.
        marks = {mark: dims for mark, dims in marks_of(value).items() if is_argument or "unbacked" in mark}
        return tensor_form(dtype, value.device.type, value.dim(), value.requires_grad, marks)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, Mapping):
        # An optimizer's keys are parameters, whose text would change with every step.
        return mapping_form(type(value).__name__, ["tensor" if isinstance(key, torch.Tensor) else key for key in value])
    return repr("int" if is_integer(value) else getattr(value, "__qualname__", type(value).__qualname__))


def sign(inputs: Inputs, local_sizes: Mapping[str, int], symbolic: bool) -> Signed:
    if not symbolic:
        return Signed(Piece("True", {key: str(value) for key, value in measure(inputs.make(local_sizes, 0)).items()}))
    try:
        return Signed(run_symbolically(lambda sizes: measure(inputs.make(sizes, 0)), local_sizes))
    except Exception as error:
        cause = error.__context__ or error
        return Signed(None, f"{type(cause).__name__}: {str(cause).partition(chr(10))[0][:100]}")
