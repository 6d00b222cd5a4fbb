"""Judge a compiled model's result by eager's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from magicc.agent.compare.rounding import Errors, is_gross, measure_errors
from magicc.agent.compare.running import Result
from magicc.agent.compare.values import Opaque, dense_parts
from magicc.config.records import Tolerance
from magicc.trace.outcome import Fault, Wrong

# rtol and atol alike, for the one that a config's `tolerance` leaves out.
_TOLERANCES = {torch.float64: 1e-7, torch.complex128: 1e-7, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_DEFAULT_TOLERANCE = 1e-4
_SUM_ORDER = 32  # in float32's eps: what another order of summation may cost, beside eager's careful one
_LARGEST_ADVICE = 0.01
_BLOCK = 1 << 24
_LARGE = 1 << 20
_FEW_SAMPLES, _MANY_SAMPLES = 2, 8
_NEGLIGIBLE = 0.01
_MAX_UNJUDGED = 32


@dataclass(frozen=True)
class Verdict:
    fault: Fault | None = None
    uncompared: str | None = None  # why no value was compared
    unjudged: tuple[str, ...] = ()  # each single value that was not, and why


@dataclass(frozen=True)
class PreciseRun:
    """The same request in a higher precision."""

    narrow: torch.dtype  # the coarsest dtype in which the model computes
    result: Result | None
    failure: str | None = None

    @property
    def is_half(self) -> bool:
        return self.narrow.itemsize < 4

    @property
    def name(self) -> str:
        return "float32" if self.is_half else "float64"


class Arbiter(Protocol):
    """Supplies further runs of the request when a comparison needs them. Each is made on first use."""

    def reference(self) -> PreciseRun: ...

    def sample(self, index: int) -> Result | None:
        """Eager's result with other rounding errors, if it can be had."""


@dataclass(frozen=True)
class _Pair:
    """One value from both sides, as ordinary tensors of one shape and dtype."""

    name: str
    part: int
    got: torch.Tensor
    expected: torch.Tensor
    is_gradient: bool

    def counterpart(self, result: Result | None) -> torch.Tensor | None:
        value = _as_tensor(result.value(self.name)) if result else None
        parts = dense_parts(value) if isinstance(value, torch.Tensor) else []
        if self.part < len(parts) and parts[self.part].shape == self.expected.shape:
            return parts[self.part].to(self.expected.device)
        return None


def compare(got: Result, expected: Result, tolerance: Tolerance | None, arbiter: Arbiter) -> Verdict:
    """Compare two results. With no tolerance, values are skipped; with an empty one, the arbiter decides on them."""
    outputs = [[path for path in result.values if path.startswith("output")] for result in (got, expected)]
    if outputs[0] != outputs[1]:
        return Verdict(_wrong(Wrong.STRUCTURE, f"got {outputs[0][:4]}, eager gives {outputs[1][:4]}"))
    unjudged: list[str] = []
    for name, mine, theirs in _named_values(got, expected):
        found: Fault | str | None = _difference_in_kind(name, mine, theirs, with_values=tolerance is not None)
        if found is None and tolerance is not None:
            found = _difference_in_value(name, mine, theirs, expected, tolerance, arbiter)
        if isinstance(found, str):
            unjudged.append(f"{name}: {found}")
        elif found is not None and name in got.values and name not in expected.values:
            message = f"only the compiled model changes an argument: {found.message}"
            return Verdict(replace(found, message=message, is_stray_write=True))
        elif found is not None:
            return Verdict(found)
    if len(unjudged) > _MAX_UNJUDGED:
        unjudged[_MAX_UNJUDGED:] = [f"{len(unjudged) - _MAX_UNJUDGED} more values"]
    return Verdict(unjudged=tuple(unjudged))


def _named_values(got: Result, expected: Result) -> Iterator[tuple[str, Any, Any]]:
    for name in expected.values | got.values:
        yield name, got.value(name), expected.value(name)
    for name, gradient in expected.gradients.items():
        # A parameter that a request does not reach may get None from one side and zeros from the other.
        pair = [got.gradients.get(name), gradient]
        if present := [each for each in pair if each is not None]:
            mine, theirs = (torch.zeros_like(present[0]) if each is None else each for each in pair)
            yield name, mine, theirs


def _as_tensor(value: Any) -> Any:
    """A Python number is taken for a float32 tensor's `item()`, unless it is past that range."""
    if not isinstance(value, float | complex):
        return value
    tensor = torch.tensor(value, dtype=torch.complex128 if isinstance(value, complex) else torch.float64)
    if 1e38 < abs(value) < math.inf:
        return tensor
    return tensor.to(torch.complex64 if isinstance(value, complex) else torch.float32)


def _difference_in_kind(name: str, got: Any, expected: Any, with_values: bool) -> Fault | None:
    if not (isinstance(got, torch.Tensor) and isinstance(expected, torch.Tensor)):
        is_exact = with_values and not isinstance(got, float | complex)
        same = type(got) is type(expected) and (not is_exact or got == expected)
        return None if same else _wrong(Wrong.VALUE, f"{name} is {got!r:.40}, eager gives {expected!r:.40}")
    shapes = [
        [list(part.shape) for part in each.unbind()] if each.is_nested else list(each.shape) for each in (got, expected)
    ]
    if shapes[0] != shapes[1]:
        return _wrong(Wrong.SHAPE, f"{name} has shape {shapes[0]}, eager gives {shapes[1]}")
    for mine, theirs in ((got.dtype, expected.dtype), (got.device.type, expected.device.type)):
        if mine != theirs:
            return _wrong(Wrong.DTYPE, f"{name} is {mine}, eager gives {theirs}")
    return None


def _difference_in_value(
    name: str, got: Any, expected: Any, eager: Result, tolerance: Tolerance, arbiter: Arbiter
) -> Fault | str | None:
    """The fault if the values differ, or text that says why they could not be judged."""
    got, expected = _as_tensor(got), _as_tensor(expected)
    if isinstance(expected, Opaque):
        return f"it is {expected.what}"
    if not isinstance(expected, torch.Tensor):
        return None
    if expected.is_meta:
        return "it is on the meta device, and has no values"
    doubt = None
    for at, (mine, theirs) in enumerate(zip(dense_parts(got), dense_parts(expected), strict=True)):
        pair = _Pair(name, at, mine.to(theirs.device), theirs, is_gradient=name in eager.gradients)
        if not theirs.numel():
            continue
        if tolerance != Tolerance():
            found: Fault | str | None = _beyond_tolerance(pair, tolerance)
        elif _is_inexact(theirs):
            found = _beyond_rounding(pair, eager, arbiter)
        else:
            found = _beyond_near_ties(pair, arbiter)
        if isinstance(found, Fault):
            return found
        doubt = doubt or found
    return doubt


def _beyond_tolerance(pair: _Pair, tolerance: Tolerance) -> Fault | None:
    rtol, atol = _bounds(pair, tolerance) if _is_inexact(pair.expected) else (0, 0)
    count, gap = _outside(pair, rtol, atol)
    return _wrong_values(pair, count, gap, tolerance) if count else None


def _bounds(pair: _Pair, tolerance: Tolerance) -> tuple[float, float]:
    default = _TOLERANCES.get(pair.expected.dtype, _DEFAULT_TOLERANCE)
    rtol, atol = (default if given is None else given for given in (tolerance.rtol, tolerance.atol))
    # A gradient sums over the batch, so its rounding error grows with its largest element.
    return rtol, atol * max(1.0, _largest(pair.expected)) if pair.is_gradient else atol


def _beyond_rounding(pair: _Pair, eager: Result, arbiter: Arbiter) -> Fault | str | None:
    dtype = pair.expected.dtype
    if torch.finfo(dtype).bits > 32:  # nothing is more precise
        return _beyond_tolerance(pair, Tolerance())
    is_half = torch.finfo(dtype).bits < 32
    scale = _largest(pair.expected)
    slack = _DEFAULT_TOLERANCE * (scale if pair.is_gradient else min(1.0, _typical(pair.expected)))
    count, gap = _outside(pair, torch.finfo(dtype).eps if is_half else _DEFAULT_TOLERANCE, slack)
    if not count:
        return None
    reference = arbiter.reference()
    is_half |= reference.is_half
    precise = pair.counterpart(reference.result)
    fault = _wrong_values(pair, count, gap, Tolerance())
    if precise is None:
        why = f"the {reference.name} reference {reference.failure or 'gives it another shape'}"
        if is_half and not is_gross(_real(pair.got), _real(pair.expected)):
            return f"it differs by what may be rounding, and {why}"
        is_wrong = is_half or _beyond_tolerance(pair, Tolerance())
        return replace(fault, evidence=f"{why}, so this was judged without it") if is_wrong else None
    eps = max(torch.finfo(dtype).eps, torch.finfo(reference.narrow).eps, _SUM_ORDER * torch.finfo(torch.float32).eps)
    if not is_half:
        eps = max(eps, _DEFAULT_TOLERANCE if scale < 1 else 0)
    for samples in _growing_samples(pair, arbiter):
        errors = measure_errors(_real(pair.got), [_real(each) for each in samples], _real(precise), eps, slack)
        if errors.is_rounding:
            break
    # What is zero in exact arithmetic, such as the gradient of a key's bias, has no scale of its own.
    if errors.is_blind or not errors.whole.size:
        if max(scale, gap) <= max(_DEFAULT_TOLERANCE * (not is_half or not scale), _negligible(pair, eager)):
            return None
        if errors.is_rounding:
            return f"eager is as far from the {reference.name} reference as the values are large"
    if errors.is_rounding:
        return None
    advice = None if is_half else fault.enough_atol
    return replace(fault, evidence=_format(errors, reference), enough_atol=advice)


def _negligible(pair: _Pair, eager: Result) -> float:
    gradients = [each for each in eager.gradients.values() if each is not None and each.numel() and pair.is_gradient]
    return _NEGLIGIBLE * max((_largest(dense_parts(each)[0]) for each in gradients), default=0)


def _growing_samples(pair: _Pair, arbiter: Arbiter) -> Iterator[list[torch.Tensor]]:
    """Eager's error alone may be small by luck, so a value fails only after more samples of it."""
    samples = [pair.expected]
    yield samples
    for index in range(_FEW_SAMPLES if pair.expected.numel() >= _LARGE else _MANY_SAMPLES):
        if (sample := pair.counterpart(arbiter.sample(index))) is None:
            return
        samples.append(sample)
        yield samples


def _beyond_near_ties(pair: _Pair, arbiter: Arbiter) -> Fault | str | None:
    """Integers that come from half precision, such as an argmax or a pixel, change with the rounding."""
    fault = _beyond_tolerance(pair, Tolerance())
    if fault is None or not (reference := arbiter.reference()).is_half:
        return fault
    if (precise := pair.counterpart(reference.result)) is None:
        return fault
    differs = (pair.got != pair.expected) & (pair.got != precise)
    for samples in _growing_samples(pair, arbiter):
        # Another run, which differs only in its rounding, gives the same.
        differs &= pair.got != samples[-1]
        if not differs.any():
            return None
    flips = max(int((sample != precise).sum()) for sample in samples)
    is_as_often = int((pair.got != precise).sum()) <= 2 * flips + 3 * math.sqrt(flips)
    if is_as_often and (flips < 32 or measure_errors(pair.got, samples, precise, eps=0, slack=1).is_rounding):
        return "it has integers that rounding changes, and they differ no more than eager's do from float32's"
    return fault


def _format(errors: Errors, reference: PreciseRun) -> str:
    worst = errors.worst
    return (
        f"it is {worst.error:.2g} from a {reference.name} run {worst.where}, "
        f"where eager is {worst.noise:.2g} from it and the values are about {worst.size:.2g}"
    )


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _blocks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    for block in tensor.reshape(-1).split(_BLOCK):
        if not _is_inexact(block):
            yield block.long()
        elif torch.finfo(block.dtype).bits < 32:
            yield block.to(torch.complex64 if block.is_complex() else torch.float32)
        else:
            yield block


def _outside(pair: _Pair, rtol: float, atol: float) -> tuple[int, float]:
    """How many elements are not close, and the largest gap among them."""
    count, gap = 0, 0.0
    for got, expected in zip(_blocks(pair.got), _blocks(pair.expected), strict=True):
        wrong = ~torch.isclose(got, expected, rtol, atol, equal_nan=True) if _is_inexact(got) else got != expected
        if found := int(wrong.sum()):
            gaps = (got[wrong] - expected[wrong]).abs().double().nan_to_num(math.inf, math.inf)
            count, gap = count + found, max(gap, float(gaps.max()))
    return count, gap


def _largest(tensor: torch.Tensor) -> float:
    return max(float(block.abs().nan_to_num(0, 0, 0).max()) for block in _blocks(tensor))


def _typical(tensor: torch.Tensor) -> float:
    """The median magnitude of some elements that are not zero, which a mask's few huge values do not move."""
    flat = tensor.reshape(-1)
    some = next(_blocks(flat[:: flat.numel() // 65536 | 1])).abs().nan_to_num(0, 0, 0)
    some = some[(some > 0) & (some < 1e4)]
    return float(some.median()) if some.numel() else 0.0


def _wrong_values(pair: _Pair, count: int, gap: float, tolerance: Tolerance) -> Fault:
    """Describe values that differ. Saved cases and baselines match these words, so they must not change."""
    detail = f"{count} of {pair.got.numel()} elements of {pair.name} differ from eager, by up to {gap:.3g}"
    enough = None
    if pair.expected.is_floating_point():
        rtol, atol = _bounds(pair, tolerance)
        # A near miss only: a mask's huge values must not make every error look like rounding.
        if gap <= min(100 * atol, rtol * (largest := _largest(pair.expected))):
            detail += f", beside values up to {largest:.3g}"
            enough = 10.0 ** math.ceil(math.log10(2 * gap))
    fault = _wrong(Wrong.GRADIENT if pair.is_gradient else Wrong.VALUE, detail)
    return replace(fault, enough_atol=enough) if enough and enough <= _LARGEST_ADVICE else fault


def _wrong(what: Wrong, message: str) -> Fault:
    return Fault("wrong-result", what.value, message)
