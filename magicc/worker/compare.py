"""Run a model once, and compare two runs."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from magicc.records.config import Mode, Tolerance
from magicc.records.outcome import Fault, Layout
from magicc.worker.arguments import has_identity, is_strided, members, walk
from magicc.worker.changes import AS_PASSED, Snapshot, split_by_change, take_snapshot
from magicc.worker.inputs import Arguments

# rtol and atol alike. Fused kernels skip the rounding between operations, so half precision drifts far.
_TOLERANCES = {torch.float64: 1e-7, torch.complex128: 1e-7, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_DEFAULT_TOLERANCE = 1e-4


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


def settled_clock() -> float:
    """The time once the GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]


def run_once(
    function: Callable[..., Any], model: Any, arguments: Arguments, mode: Mode, before: Snapshot | None = None
) -> Result:
    """The caller takes a snapshot with memory itself, so that it can keep the copying out of a timing."""
    before = before or take_snapshot(arguments, with_memory=False)
    tensors = {path: part for path, part in before.values.items() if isinstance(part, torch.Tensor)}
    with torch.set_grad_enabled(mode != "inference"):
        output = function(*arguments.args, **arguments.kwargs)
    values = {path: part for path, part in walk("output", output) if next(members(part), None) is None}
    gradients = _backward(values, model, tensors) if mode == "train" else {}
    changed, unchanged = split_by_change(arguments, before)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # a kernel's fault belongs to this call
    return Result(values | changed, gradients, unchanged)


def _backward(outputs: dict[str, Any], model: Any, inputs: dict[str, torch.Tensor]) -> dict[str, Any]:
    leaves = {path: tensor for path, tensor in inputs.items() if tensor.is_leaf}
    leaves |= dict(model.named_parameters()) if isinstance(model, torch.nn.Module) else {}
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    roots = [value for value in outputs.values() if isinstance(value, torch.Tensor) and value.requires_grad]
    if not roots:
        raise RuntimeError("`modes` has train, but no output requires grad")
    # Random weights, because the gradient of a plain sum is zero through softmax and normalization.
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(root.shape, generator=generator).to(root.device, root.dtype) for root in roots]
    torch.autograd.backward(roots, weights)
    gradients = {f"the gradient of {name}": leaf.grad for name, leaf in leaves.items()}
    for leaf in leaves.values():
        leaf.grad = None
    return gradients


def first_difference(got: Result, expected: Result, tolerance: Tolerance | None) -> Fault | None:
    """How `got` differs from eager. Without a tolerance, only structure, shapes and dtypes are compared."""
    outputs = [[path for path in result.values if path.startswith("output")] for result in (got, expected)]
    if outputs[0] != outputs[1]:
        return Fault("wrong-result", "wrong structure", f"got {outputs[0][:4]}, eager gives {outputs[1][:4]}")
    for name in expected.values | got.values:
        mine, theirs = (_value(result, name) for result in (got, expected))
        if fault := _difference(name, mine, theirs, tolerance, is_gradient=False):
            if name not in expected.values:
                return replace(fault, message=f"only the compiled model changes an argument: {fault.message}")
            return fault
    for name, reference in expected.gradients.items():
        # A parameter that a request does not reach may get None from one side and zeros from the other.
        pair = [got.gradients.get(name), reference]
        if present := [gradient for gradient in pair if gradient is not None]:
            mine, theirs = (torch.zeros_like(present[0]) if each is None else each for each in pair)
            if fault := _difference(name, mine, theirs, tolerance, is_gradient=True):
                return fault
    return None


def _value(result: Result, name: str) -> Any:
    """One side may write a value that is there already, so a write that the other lacks is no difference yet."""
    values = result.unchanged | result.values
    return values.get(name, values.get(name.removesuffix(AS_PASSED)))


def _difference(name: str, got: Any, expected: Any, tolerance: Tolerance | None, is_gradient: bool) -> Fault | None:
    if isinstance(got, float) and isinstance(expected, float):
        got, expected = torch.tensor(got), torch.tensor(expected)
    if not (isinstance(got, torch.Tensor) and isinstance(expected, torch.Tensor)):
        same = type(got) is type(expected) and (has_identity(got) or tolerance is None or got == expected)
        return None if same else _wrong("value", f"{name} is {got!r:.40}, eager gives {expected!r:.40}")
    if got.shape != expected.shape:
        return _wrong("shape", f"{name} has shape {list(got.shape)}, eager gives {list(expected.shape)}")
    if got.dtype != expected.dtype:
        return _wrong("dtype", f"{name} is {got.dtype}, eager gives {expected.dtype}")
    if tolerance is None or not got.numel():
        return None
    got, expected = (tensor.detach().to_dense().to(expected.device) for tensor in (got, expected))
    if expected.is_floating_point() or expected.is_complex():
        default = _TOLERANCES.get(expected.dtype, _DEFAULT_TOLERANCE)
        rtol, atol = (default if given is None else given for given in (tolerance.rtol, tolerance.atol))
        if expected.element_size() < 4:
            got, expected = got.float(), expected.float()
        if is_gradient:
            # A gradient sums over the batch, so its rounding error grows with its largest element.
            atol *= max(1.0, _largest(expected))
        wrong = ~torch.isclose(got, expected, rtol=rtol, atol=atol, equal_nan=True)
    else:
        wrong = got != expected
    if not wrong.any():
        return None
    gap = (got[wrong].cdouble() - expected[wrong].cdouble()).abs().nan_to_num(math.inf, math.inf).max().item()
    detail = f"{int(wrong.sum())} of {wrong.numel()} elements of {name} differ from eager, by up to {gap:.3g}"
    # A near miss only: a mask's huge values must not make every error look like rounding.
    if expected.is_floating_point() and gap <= min(100 * atol, rtol * (largest := _largest(expected))):
        detail += f", beside values up to {largest:.3g}"
    return _wrong("gradient" if is_gradient else "value", detail)


def _largest(tensor: torch.Tensor) -> float:
    return float(tensor.nan_to_num(0, 0, 0).abs().max())


def _wrong(what: str, message: str) -> Fault:
    return Fault("wrong-result", f"wrong {what}", message)
