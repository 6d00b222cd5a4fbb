"""The model under test in a worker, with the instruments that watch it."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from magicc.errors import InputError, MagiccError
from magicc.records.job import Call, Setup
from magicc.records.outcome import Outcome
from magicc.records.trace import Frame
from magicc.runtime.load import load
from magicc.runtime.native.model import NativeModel
from magicc.store.native import read_index
from magicc.torchapi.broadcasts import BroadcastWatch
from magicc.torchapi.dynamo import entry_codes
from magicc.torchapi.frames import CompiledFrame, watch_frames, watch_graph_runs
from magicc.torchapi.meter import Meter
from magicc.torchapi.origins import Origins
from magicc.torchapi.preload import start_gpu
from magicc.worker.changes import take_snapshot
from magicc.worker.compare import Result, first_difference, random_state, run_once, settled_clock
from magicc.worker.conditions import Request, read_frame
from magicc.worker.faults import fault_of
from magicc.worker.inputs import Arguments, Inputs
from magicc.worker.model_state import state_restored, vary_weights
from magicc.worker.saved import load_arguments


def place_model(model: Any, device: str) -> None:
    if device != "cpu":
        start_gpu(device)
    if isinstance(model, torch.nn.Module):
        model.to(device)


class Subject:
    def __init__(self, setup: Setup, model: Any, inputs: Inputs, device: str) -> None:
        self._config = setup.config
        self._backend = setup.backend
        self._model = model
        self._inputs = inputs
        self._device = device
        place_model(model, device)
        self._meter = Meter()
        self._entry_codes = entry_codes(model)
        self._request: Request | None = None
        self._frames: list[Frame] = []
        self._ran: dict[str, None] = {}
        self._history: tuple[object, ...] | None = None  # the calls that explain every graph in this process
        self._broadcasts = BroadcastWatch() if setup.broadcasts else None
        self._origins = Origins() if setup.diagnose else None
        watch_frames(self._on_frame, drop_guards=self._config.guards == "dropped")
        watch_graph_runs(self._ran.setdefault)
        self._compiled: Callable[..., Any] = self._serve(setup)

    def call(self, call: Call) -> Outcome:
        expected, is_random = None, False
        if call.run != "compiled":
            try:
                expected, is_random = self._run_eager(call)
            except MagiccError:
                raise
            except Exception as error:
                return Outcome(fault_of(error, compiled=False))
            if call.run == "eager":
                return Outcome(steady_seconds=self._time_eager(call))
        if failure := self._replay_history(call):
            return failure
        outcome, got = self._run_compiled(call)
        if outcome.counts.traces or call.first:
            self._history = (call.mode, call.shares) if call.first else None
        if got is not None and expected is not None:
            fault = first_difference(got, expected, None if is_random else self._config.tolerance)
            outcome = replace(outcome, fault=fault, uncompared="it draws random numbers" if is_random else None)
        return outcome

    def _replay_history(self, call: Call) -> Outcome | None:
        if call.history and self._history != (call.mode, *call.history):
            self._history = None
            for at, shares in enumerate(call.history):
                outcome, _ = self._run_compiled(Call(shares, call.mode, first=at == 0))
                if outcome.fault:
                    return outcome
            self._history = (call.mode, *call.history)
        return None

    def _arguments(self, call: Call) -> Arguments:
        if call.saved is None:
            with self._origins if self._origins and call.read_frames else nullcontext():
                return self._inputs.make(call.shares, call.seed)
        torch.manual_seed(call.seed)
        return load_arguments(Path(call.saved), self._device)

    def _time_eager(self, call: Call) -> float | None:
        seconds = []
        with torch.compiler.set_stance("force_eager"):
            for _ in range(call.repeats):
                arguments = self._arguments(call)
                started = settled_clock()
                run_once(self._model, self._model, arguments, call.mode)
                seconds.append(time.perf_counter() - started)
        return min(seconds, default=None)

    def _serve(self, setup: Setup) -> Any:
        if setup.bundle:
            return load(setup.bundle, self._model, native=setup.native, strict=setup.native)
        if setup.packages:
            vary_weights(self._model)
            folder = Path(setup.packages)
            return NativeModel(self._model, read_index(folder), folder, self._device, fallback=None)
        if self._config.compile is None:
            return self._model
        try:
            return torch.compile(self._model, **self._config.compile)
        except Exception as error:
            raise InputError(
                "config",
                f"torch.compile refuses these options: {str(error).splitlines()[0][:200]}",
                location=self._config.place("compile"),
                hint="`compile` takes the keywords of torch.compile",
            ) from None

    def _run_eager(self, call: Call) -> tuple[Result, bool]:
        arguments = self._arguments(call)
        before = random_state()
        with torch.compiler.set_stance("force_eager"), state_restored(self._model):
            snapshot = take_snapshot(arguments, with_memory=call.run == "both")
            result = run_once(self._model, self._model, arguments, call.mode, snapshot)
            # An output may be a view of a buffer that is about to be restored.
            values = {
                name: value.detach().clone() if isinstance(value, torch.Tensor) else value
                for name, value in result.values.items()
            }
        return replace(result, values=values), not all(map(torch.equal, before, random_state()))

    def _run_compiled(self, call: Call) -> tuple[Outcome, Result | None]:
        if call.first:
            torch.compiler.reset()
        meter = self._meter
        before, ignored = meter.counts(), meter.ignored_backward_guards
        self._frames.clear()
        self._ran.clear()
        meter.keys.clear()
        result, fault, retraced, seconds = None, None, False, []
        try:
            for repeat in range(1 + call.repeats):
                arguments = self._arguments(call)
                self._request = Request(arguments, self._origins) if call.read_frames and not repeat else None
                snapshot = take_snapshot(arguments, with_memory=call.run == "both" and not repeat)
                traces, started = meter.counts().traces, settled_clock()
                with torch.compiler.set_stance(force_backend=self._backend) if self._backend else nullcontext():
                    latest = run_once(self._compiled, self._model, arguments, call.mode, snapshot)
                seconds.append(time.perf_counter() - started)
                retraced |= repeat > 0 and meter.counts().traces > traces
                result = result or latest
        except InputError:
            raise
        except Exception as error:
            result, fault = None, fault_of(error, compiled=True)
        self._request = None
        outcome = Outcome(
            fault=fault,
            counts=meter.counts() - before,
            frames=tuple(self._frames),
            ran=tuple(self._ran),
            retraced=retraced,
            uncached=meter.take_unsaved(),
            ignored_backward_guards=meter.ignored_backward_guards - ignored,
            seconds=sum(seconds[:1]),
            steady_seconds=min(seconds[1:], default=None),
            left=result.layouts_left() if result else (),
        )
        return outcome, result

    def _on_frame(self, compiled: CompiledFrame) -> None:
        broadcasts = self._broadcasts.take(compiled) if self._broadcasts else None
        if self._request is not None:
            may_be_entry = not self._frames and compiled.code in self._entry_codes
            key = next(iter(self._meter.keys), None)
            self._frames.append(read_frame(compiled, self._request, may_be_entry, key, broadcasts))
        self._meter.keys.clear()
