"""Run a model once, and collect everything that the call produced."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from magicc.agent.compare.changes import AS_PASSED, Snapshot, split_by_change, take_snapshot
from magicc.agent.compare.restore import parameters_of
from magicc.agent.compare.values import flatten
from magicc.agent.worker.arguments import is_strided
from magicc.agent.worker.faults import calls_the_model
from magicc.agent.worker.inputs import Arguments
from magicc.config.records import Mode
from magicc.trace.outcome import Layout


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
        """An output may be a view of memory that is about to change, such as a buffer's or a CUDA graph's."""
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
    function: Callable[..., Any], model: Any, arguments: Arguments, mode: Mode, before: Snapshot | None = None
) -> Result:
    """The caller takes a snapshot with memory itself, so that it can keep the copying out of a timing."""
    before = before or take_snapshot(arguments, with_memory=False)
    with torch.set_grad_enabled(mode != "inference"):
        values = flatten("output", _forward(function, arguments), _next_items)
    gradients = _gradients(values, model, before.tensors) if mode == "train" else {}
    _wait_for_kernels()
    changed, unchanged = split_by_change(arguments, before)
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
