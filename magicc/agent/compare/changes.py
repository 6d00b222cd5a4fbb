"""What a call did to its arguments: writes into tensors and arrays, and new members of lists, dicts and caches."""

from dataclasses import dataclass
from typing import Any

import torch

from magicc.agent.compare.values import Label, flatten, is_copy, same_bytes
from magicc.agent.worker.arguments import is_strided
from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.queries import base_of, write_count

AS_PASSED = " as passed"


@dataclass(frozen=True)
class Snapshot:
    """The tensors and other values in the arguments before a call, by path."""

    values: dict[str, Any]
    writes: dict[str, int]
    memory: dict[str, tuple[object, torch.Tensor]]  # each tensor's layout, and the bytes of its storage

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {path: value for path, value in self.values.items() if isinstance(value, torch.Tensor)}


def take_snapshot(arguments: Arguments, *, with_memory: bool) -> Snapshot:
    """A compiled kernel can write without raising a version counter. Only a copy of the memory shows that."""
    values = _values_in(arguments)
    tensors = {path: value for path, value in values.items() if isinstance(value, torch.Tensor)}
    copies: dict[int, torch.Tensor] = {}
    memory = {}
    for path, tensor in tensors.items():
        if with_memory and (raw := _memory_of(tensor)) is not None:
            if raw.data_ptr() not in copies:
                copies[raw.data_ptr()] = raw.clone()
            memory[path] = (_layout(tensor), copies[raw.data_ptr()])
    return Snapshot(values, {path: write_count(tensor) for path, tensor in tensors.items()}, memory)


def split_by_change(arguments: Arguments, before: Snapshot) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that the call may have changed, with None for one that is gone, and all the others."""
    changed: dict[str, Any] = {}
    unchanged: dict[str, Any] = {}
    after = _values_in(arguments)
    for path in before.values | after:
        old, new = before.values.get(path), after.get(path)
        if _is_equal_copy(old, new):
            new = old
        # Whether a new tensor is a view is up to the compiler.
        if new is not old and not path.endswith("._base"):
            changed[path] = new
        if old is not None:
            # The caller may still hold a tensor that the call has replaced.
            name = path if new is old else path + AS_PASSED
            (changed if _was_written(old, path, before) else unchanged)[name] = old
    return changed, unchanged


def _values_in(arguments: Arguments) -> dict[str, Any]:
    values = flatten("args", arguments.args) | flatten("kwargs", arguments.kwargs)
    # A write through a view may reach past it.
    bases = {f"{path}._base": base_of(value) for path, value in values.items() if isinstance(value, torch.Tensor)}
    # An empty container shows by its members, once it has some.
    return {path: value for path, value in (values | bases).items() if value is not None and type(value) is not Label}


def _is_equal_copy(old: Any, new: Any) -> bool:
    """`flatten` makes a new value each time for an array, a set and the like."""
    if type(old) is not type(new) or old is new:
        return False
    if isinstance(old, torch.Tensor):
        return is_copy(old) and is_copy(new) and old.dtype == new.dtype and same_bytes(old, new)
    return bool(old == new)


def _was_written(value: Any, path: str, before: Snapshot) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    if path not in before.memory or (raw := _memory_of(value)) is None:
        return write_count(value) != before.writes[path]
    layout, copy = before.memory[path]
    return _layout(value) != layout or not torch.equal(raw, copy)


def _layout(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _memory_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """As bytes, so that a NaN equals itself and an expanded tensor costs nothing."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not is_strided(tensor) or tensor.is_meta:
        return None
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
