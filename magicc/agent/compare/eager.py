"""The runs without a compiler that a compiled model is judged by."""

import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from magicc.agent.compare.judge import PreciseRun, Verdict, compare
from magicc.agent.compare.precision import HALF, SINGLE, Widening, Widths, random_rounding
from magicc.agent.compare.restore import ModelState, state_restored
from magicc.agent.compare.running import Result, run_once, settled_clock, take_snapshot
from magicc.agent.worker.inputs import Arguments
from magicc.agent.worker.model import build_model, place_model
from magicc.config.records import Config, Mode, Tolerance
from magicc.dynamo.faults import read_fault
from magicc.dynamo.operators import Intercept, may_draw
from magicc.dynamo.queries import is_in_compiled_region
from magicc.serve.backends import backend_bypassed

_RANDOM = "it draws random numbers"


@dataclass(frozen=True)
class Expected:
    """Eager's answer to a request, and what it takes to run that request again."""

    result: Result
    make_arguments: Callable[[], Arguments]
    mode: Mode
    start: ModelState
    lost: list[str]  # what the call wrote that could not be put back
    uncompared: str | None  # why its values say nothing


class Eager:
    def __init__(self, model: Any, config: Config, device: str) -> None:
        self._model = self._twin = model
        self._config = config
        self._device = device
        self.needs_twin = False  # a model that runs its graphs without Dynamo has no way back to eager

    def run(self, make_arguments: Callable[[], Arguments], mode: Mode, is_compared: bool) -> Expected:
        """Run the request in eager, and then put the model's state back."""
        arguments = make_arguments()
        snapshot = take_snapshot(arguments, with_memory=is_compared)
        with self._uncompiled() as model, state_restored(model) as start:
            before = _random_state()
            result = run_once(model, model, arguments, mode, snapshot).copied()
        is_random = not all(map(torch.equal, before, _random_state()))
        # A program draws its own inputs, and those are the same in both runs.
        uncompared = _RANDOM if is_random and not self._config.is_program else None
        return Expected(result, make_arguments, mode, start, start.lost(), uncompared)

    def judge(self, got: Result, expected: Expected) -> Verdict:
        """Judge a compiled result against eager's. Every command that compares results comes here."""
        reruns = _Reruns(lambda changed: self._run_again(expected, changed), self._config.has_collectives)
        uncompared = expected.uncompared
        if not uncompared or (uncompared == _RANDOM and self._ignores_its_draws(expected, reruns)):
            # Running the model again may write to what an output is a view of.
            # Once weights are lost, a further run would differ too, and so excuse any error.
            tolerance = Tolerance(atol=0) if expected.lost else self._config.tolerance
            verdict = compare(got.copied(), expected.result, tolerance, reruns)
            if verdict.fault and expected.lost:
                uncompared = f"a call writes to {expected.lost[0]}, so eager and compiled start from different weights"
            elif verdict.fault and self._config.is_program and self._draws_in_a_region(expected):
                uncompared = f"{_RANDOM} in compiled code"
            elif not (verdict.fault and uncompared):  # another seed may have given the same by chance
                return verdict
        return replace(compare(got, expected.result, None, reruns), uncompared=uncompared)

    def seconds(self, arguments: Arguments, mode: Mode) -> float:
        with self._uncompiled() as model:
            started = settled_clock()
            run_once(model, model, arguments, mode)
            return time.perf_counter() - started

    def _ignores_its_draws(self, expected: Expected, reruns: "_Reruns") -> bool:
        """As a model in eval mode may, which draws for its layer drop and then keeps every layer."""
        other = self._run_again(expected, _other_seed())
        return not compare(other, expected.result, Tolerance(rtol=0, atol=0), reruns).fault

    def _draws_in_a_region(self, expected: Expected) -> bool:
        drawn = []

        def watch(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            before = _random_state() if may_draw(operator) and is_in_compiled_region() else []
            result = operator(*args, **kwargs)
            drawn.append(bool(before) and not all(map(torch.equal, before, _random_state())))
            return result

        self._run_again(expected, Intercept(watch))
        return any(drawn)

    def _run_again(self, expected: Expected, changed: AbstractContextManager[None]) -> Result:
        """Run the request again from the state that eager started in, which the compiled call has since changed."""
        arguments = expected.make_arguments()
        snapshot = take_snapshot(arguments, with_memory=False)
        with self._uncompiled() as model, state_restored(model):
            expected.start.restore()
            with changed:
                result = run_once(model, model, arguments, expected.mode, snapshot)
            return result.copied()

    @contextmanager
    def _uncompiled(self) -> Iterator[Any]:
        if self.needs_twin and self._twin is self._model:
            with torch.random.fork_rng(devices=[]):
                self._twin = build_model(self._config)
            place_model(self._twin, self._device)
        if self._twin is not self._model and isinstance(self._model, torch.nn.Module):
            self._twin.load_state_dict(self._model.state_dict())
        with torch.compiler.set_stance("force_eager"), backend_bypassed():
            yield self._twin


class _Reruns:
    """Runs one request again for the judge: in a higher precision, or with other rounding errors."""

    def __init__(self, run: Callable[[AbstractContextManager[None]], Result], has_collectives: bool) -> None:
        self._run = run
        self._has_collectives = has_collectives
        self._samples: dict[int, Result | None] = {}

    def reference(self) -> PreciseRun:
        return self._reference

    @cached_property
    def _reference(self) -> PreciseRun:
        if self._has_collectives:
            return PreciseRun(torch.float32, None, "would have to run on all ranks at once")
        half = self._widened(HALF)
        return half if half.is_half else self._widened(SINGLE)

    def _widened(self, widths: Widths) -> PreciseRun:
        widening = Widening(widths)
        result, failure = None, None
        try:
            result = self._run(widening.applied())
        except Exception as error:
            traceback.print_exception(error)  # into the log
            fault = read_fault(error, compiled=False)
            failure = "does not fit in memory" if fault.is_lack_of_memory else f"cannot be run ({fault})"
        coarsest = max(widening.seen, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
        return PreciseRun(coarsest, result, failure)

    def sample(self, index: int) -> Result | None:
        if index not in self._samples:
            try:
                self._samples[index] = self._run(random_rounding(HALF if self._reference.is_half else SINGLE, index))
            except Exception as error:
                traceback.print_exception(error)  # into the log
                self._samples[index] = None
        return self._samples[index]


@contextmanager
def _other_seed() -> Iterator[None]:
    torch.manual_seed(torch.initial_seed() + 1)
    yield


def _random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
