"""Run a model once, and collect its outputs, its gradients and what it did to its arguments."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from magicc.agent.compare.restore import parameters_of
from magicc.agent.compare.values import Label, flatten, is_copy, same_bytes
from magicc.agent.worker.arguments import is_strided
from magicc.agent.worker.faults import calls_the_model
from magicc.agent.worker.inputs import Arguments
from magicc.config.records import Mode
from magicc.dynamo.queries import base_of, write_count
from magicc.trace.outcome import Layout

AS_PASSED = " as passed"


@dataclass(frozen=True)
class ArgumentSnapshot:
    """The tensors and other values in the arguments before a call, by path."""

    values: dict[str, Any]
    writes: dict[str, int]
    memory: dict[str, tuple[object, torch.Tensor]]  # each tensor's layout, and the bytes of its storage

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {path: value for path, value in self.values.items() if isinstance(value, torch.Tensor)}


def take_snapshot(arguments: Arguments, *, with_memory: bool) -> ArgumentSnapshot:
    """Note the arguments before a call. Only `with_memory` shows a kernel's write that bumps no version counter."""
    values = _values_in(arguments)
    tensors = {path: value for path, value in values.items() if isinstance(value, torch.Tensor)}
    copies: dict[int, torch.Tensor] = {}
    memory = {}
    for path, tensor in tensors.items():
        if with_memory and (raw := _memory_of(tensor)) is not None:
            if raw.data_ptr() not in copies:
                copies[raw.data_ptr()] = raw.clone()
            memory[path] = (_layout(tensor), copies[raw.data_ptr()])
    return ArgumentSnapshot(values, {path: write_count(tensor) for path, tensor in tensors.items()}, memory)


def _split_by_change(arguments: Arguments, before: ArgumentSnapshot) -> tuple[dict[str, Any], dict[str, Any]]:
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
    """Whether two values are equal copies, which `flatten` makes of an array, a set and the like."""
    if type(old) is not type(new) or old is new:
        return False
    if isinstance(old, torch.Tensor):
        return is_copy(old) and is_copy(new) and old.dtype == new.dtype and same_bytes(old, new)
    return bool(old == new)


def _was_written(value: Any, path: str, before: ArgumentSnapshot) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    if path not in before.memory or (raw := _memory_of(value)) is None:
        return write_count(value) != before.writes[path]
    layout, copy = before.memory[path]
    return _layout(value) != layout or not torch.equal(raw, copy)


def _layout(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _memory_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """A tensor's memory as bytes, so that a NaN equals itself and an expanded tensor costs nothing."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not is_strided(tensor) or tensor.is_meta:
        return None
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


@dataclass(frozen=True)
class Result:
    """Everything that a call produced, by name: outputs, changed arguments and gradients."""

    values: dict[str, Any]
    gradients: dict[str, torch.Tensor | None]
    unchanged: dict[str, Any] = field(default_factory=dict)  # the other arguments

    def layouts_left(self) -> tuple[Layout, ...]:
        return tuple(
            Layout(path, tuple(value.shape), value.stride())
            for path, value in self.values.items()
            if is_strided(value) and not path.startswith("output") and not path.endswith(AS_PASSED)
        )

    def value(self, name: str) -> Any:
        """One side may write a value that is there already, so a write that the other lacks is no difference yet."""
        for table in (self.values, self.gradients, self.unchanged):
            if name in table:
                return table[name]
        return self.value(name.removesuffix(AS_PASSED)) if name.endswith(AS_PASSED) else None

    def copied(self) -> "Result":
        """A copy of the result, since an output may be a view of a buffer or of a CUDA graph's memory."""
        values = {
            name: value.detach().clone() if isinstance(value, torch.Tensor) else value
            for name, value in self.values.items()
        }
        return replace(self, values=values)


def settled_clock() -> float:
    """The time once the GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def run_once(
    function: Callable[..., Any], model: Any, arguments: Arguments, mode: Mode, before: ArgumentSnapshot | None = None
) -> Result:
    """Run the model once. The caller takes any snapshot with memory, to keep that copy out of its timing."""
    before = before or take_snapshot(arguments, with_memory=False)
    with torch.set_grad_enabled(mode != "inference"):
        values = flatten("output", _forward(function, arguments), _next_items)
    gradients = _gradients(values, model, before.tensors) if mode == "train" else {}
    _wait_for_kernels()
    changed, unchanged = _split_by_change(arguments, before)
    return Result(values | changed, gradients, unchanged)


@calls_the_model
def _forward(function: Callable[..., Any], arguments: Arguments) -> Any:
    return function(*arguments.args, **arguments.kwargs)


@calls_the_model
def _next_items(iterator: Iterator[Any], count: int) -> list[Any]:
    return list(itertools.islice(iterator, count))


@calls_the_model
def _backward(roots: list[torch.Tensor], weights: list[torch.Tensor]) -> None:
    if not roots:
        raise RuntimeError("`modes` has train, but no output requires grad")
    torch.autograd.backward(roots, weights)


@calls_the_model
def _wait_for_kernels() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # a kernel's fault belongs to this call


def _gradients(outputs: dict[str, Any], model: Any, inputs: dict[str, torch.Tensor]) -> dict[str, Any]:
    leaves = {path: tensor for path, tensor in inputs.items() if tensor.is_leaf} | parameters_of(model)
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    roots = [value for value in outputs.values() if isinstance(value, torch.Tensor) and value.requires_grad]
    # Random weights, because the gradient of a plain sum is zero through softmax and normalization.
    # They are exact in every dtype, so that a run in another precision gets the same ones.
    generator = torch.Generator().manual_seed(0)
    steps = [torch.randint(-32, 32, root.shape, generator=generator, dtype=torch.int8, device="cpu") for root in roots]
    _backward(roots, [(step.to(root) + 0.5) / 16 for step, root in zip(steps, roots, strict=True)])
    gradients = {f"the gradient of {name}": leaf.grad for name, leaf in leaves.items()}
    for leaf in leaves.values():
        leaf.grad = None
    return gradients
