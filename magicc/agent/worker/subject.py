"""The model under test in a worker, with the instruments that watch it."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from magicc.agent.compare.eager import Eager, Expected
from magicc.agent.compare.judge import Verdict
from magicc.agent.compare.restore import ModelState
from magicc.agent.compare.running import Result, run_once, settled_clock, take_snapshot
from magicc.agent.worker.conditions import Request, read_frame
from magicc.agent.worker.faults import fault_of_call
from magicc.agent.worker.inputs import Arguments, Inputs, load_arguments
from magicc.agent.worker.model import place_model
from magicc.agent.worker.visits import Visits
from magicc.bundle.native import read_index
from magicc.bundle.torch_cache.backends import backend_files
from magicc.dynamo.broadcasts import BroadcastWatch
from magicc.dynamo.frames import CompiledFrame, keep_every_guard, watch_frames, watch_graph_runs
from magicc.dynamo.meter import Launches, Meter
from magicc.dynamo.places import Origins
from magicc.dynamo.portable import listeners
from magicc.dynamo.queries import entry_codes, has_bytecode_hooks, is_call_of
from magicc.dynamo.standing_in import standing_in
from magicc.errors import InputError, MagiccError
from magicc.procs.job import Call, Setup
from magicc.serve.backends import backend_entry_codes
from magicc.serve.load import load
from magicc.serve.native.model import NativeModel
from magicc.serve.precompiled import serve_no_higher_than
from magicc.trace.outcome import Counts, Outcome
from magicc.trace.records import Frame
from magicc.trace.tiers import FrameStart

_MAX_LATER_ROUNDS = 2


class Subject:
    def __init__(
        self, setup: Setup, model: Any, inputs: Inputs, device: str, compiled: Callable[..., Any] | None
    ) -> None:
        """`compiled` is what the user's program made of the model. It has also put the model where it wants it."""
        self._config = setup.config
        self._has_fake_group = setup.placement is not None and setup.placement.rendezvous is None
        self._can_forget = compiled is not None or setup.config.compile is not None
        self._has_compiled = False
        self._as_built: ModelState | None = None
        self._eager = Eager(model, setup.config, device)
        self._backend = setup.backend
        self._model = model
        self._inputs = inputs
        self._device = device
        place_model(model if compiled is None else None, device)
        self._meter = Meter()
        self._launches = Launches(self._meter.counts)
        self._built_in_eager: dict[str, Counts] = defaultdict(Counts)
        self._entry_codes = set() if setup.config.is_program else entry_codes(model) | backend_entry_codes(model)
        self._unguarded: set[str] = set()
        self._cache = (
            Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")) if setup.bundle or setup.keeps_backend else None
        )
        self._request: Request | None = None
        self._frames: list[Frame] = []
        self._ran: dict[str, None] = {}
        self._starts: list[FrameStart] = []
        listeners.on_start.append(self._starts.append)
        self._history: tuple[object, ...] | None = None  # the calls that explain every graph in this process
        self._broadcasts = BroadcastWatch() if setup.broadcasts else None
        self._origins = Origins() if setup.diagnose else None
        self._visits = Visits()
        watch_frames(self._on_frame, drop_guards=self._config.guards == "dropped" and not setup.surveys)
        if setup.surveys:
            from magicc.dynamo.portable.tracing import guard_as_if_saving  # it imports Dynamo

            keep_every_guard()
            guard_as_if_saving()  # or it would not sample all that the real graphs' guards read
        watch_graph_runs(self._ran.setdefault, self._unguarded.add, self._visits.entered)
        self._compiled: Callable[..., Any] = self._serve(setup) if compiled is None else compiled
        serve_no_higher_than(setup.highest_tier)

    def is_spent_for(self, call: Call) -> bool:
        """Whether the call must find no earlier graph, and only a new process can see to that."""
        return self._starts_over(call) and self._has_compiled and not self._can_forget

    def _starts_over(self, call: Call) -> bool:
        return call.first or (bool(call.history) and self._history != (call.mode, *call.history))

    def call(self, call: Call) -> Outcome:
        # A first call may set the model up, and take another route than later ones. A new process would take it too.
        if self._as_built is None and self._can_forget:
            self._as_built = ModelState(self._model)
        elif self._as_built and self._starts_over(call):
            self._as_built.restore()
        expected = None
        if call.run != "compiled":
            try:
                expected = self._run_eager(call)
                if call.run == "eager":
                    seconds = [self._eager.seconds(self._arguments(call), call.mode) for _ in range(call.repeats)]
                    return Outcome(steady_seconds=min(seconds, default=None))
            except MagiccError:
                raise
            except Exception as error:
                return Outcome(fault_of_call(error, compiled=False))
        if failure := self._replay_history(call):
            return failure
        outcome, got = self._run_compiled(call)
        if outcome.counts.traces or call.first:
            self._history = (call.mode, call.local_sizes) if call.first else None
        if got is not None and expected is not None:
            try:
                verdict = self._eager.judge(got, expected)
            except Exception as error:
                verdict = Verdict(fault_of_call(error, compiled=True))
            self._launches.take()  # the reference's kernels, which no request needs
            outcome = replace(outcome, fault=verdict.fault, uncompared=verdict.uncompared, unjudged=verdict.unjudged)
        return outcome

    def _replay_history(self, call: Call) -> Outcome | None:
        if call.history and self._history != (call.mode, *call.history):
            self._history = None
            for at, local_sizes in enumerate(call.history):
                outcome, _ = self._run_compiled(Call(local_sizes, call.mode, first=at == 0))
                if outcome.fault:
                    return outcome
            self._history = (call.mode, *call.history)
        return None

    def _arguments(self, call: Call) -> Arguments:
        if call.saved is None:
            with self._origins if self._origins and call.read_frames else nullcontext():
                return self._inputs.make(call.local_sizes, call.seed)
        torch.manual_seed(call.seed)
        return load_arguments(Path(call.saved), self._device)

    def _serve(self, setup: Setup) -> Any:
        if setup.bundle:
            return load(setup.bundle, self._model, native=setup.native, strict=setup.native)
        if setup.packages:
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

    def _run_eager(self, call: Call) -> Expected:
        self._ran.clear()
        expected = self._eager.run(lambda: self._arguments(call), call.mode, is_compared=call.run == "both")
        for name, counts in self._launches.take().items():
            self._built_in_eager[name] += counts
        reasons = {
            "the model runs its graph even when it is told to run in eager": bool(self._ran),
            "a fake process group passes no data; `validate --real-ranks` compares values": self._has_fake_group,
        }
        return replace(
            expected, uncompared=next((text for text, holds in reasons.items() if holds), expected.uncompared)
        )

    def _run_compiled(self, call: Call) -> tuple[Outcome, Result | None]:
        if call.first:
            torch.compiler.reset()
            self._visits.forget_graphs()
        was_first, self._has_compiled = call.first or not self._has_compiled, True
        stored = self._backend_files()
        meter = self._meter
        before, ignored = meter.counts(), meter.ignored_backward_guards
        self._frames.clear()
        self._starts.clear()
        self._ran.clear()
        result, fault, retraced, seconds = None, None, False, []
        rounds = []
        # A program may need other graphs for its second request than for its first, as an optimizer does.
        settles = self._config.is_program and call.read_frames and call.repeats > 0
        self._visits.is_watching = call.read_frames
        try:
            for repeat in range(1 + call.repeats + (_MAX_LATER_ROUNDS if settles else 0)):
                if repeat > call.repeats and not retraced:
                    break
                arguments = self._arguments(call)
                is_read = call.read_frames and (settles or not repeat)
                self._request = Request(arguments, self._origins) if is_read else None
                snapshot = take_snapshot(arguments, with_memory=call.run == "both" and not repeat)
                traces, started = meter.counts().traces, settled_clock()
                with standing_in(self._backend, call.only_graph) if self._backend else nullcontext():
                    latest = run_once(self._compiled, self._model, arguments, call.mode, snapshot)
                seconds.append(time.perf_counter() - started)
                retraced = (retraced and not settles) or (repeat > 0 and meter.counts().traces > traces)
                rounds.append(self._visits.take())
                result = result or latest
        except InputError:
            raise
        except Exception as error:
            result, fault = None, fault_of_call(error, compiled=True)
        self._request = None
        self._visits.take()
        counts, kernels = meter.counts() - before, self._launches.take()
        # Eager ran first, so it built what these launches would have had to.
        counts = sum((self._built_in_eager.pop(name, Counts()) for name in kernels), counts)
        if not counts.graph_compiles and self._backend_files() - stored:  # a backend that is not Inductor
            counts = replace(counts, graph_compiles=1)
        frames = [
            replace(frame, guarded=frame.guarded and frame.name not in self._unguarded, kernels=tuple(kernels))
            for frame in self._frames
        ]
        outcome = Outcome(
            fault=fault,
            counts=counts,
            frames=tuple(frames),
            ran=tuple(self._ran),
            starts=tuple(self._starts),
            retraced=retraced,
            uncached=meter.take_unsaved(),
            ignored_backward_guards=meter.ignored_backward_guards - ignored,
            seconds=sum(seconds[:1]),
            steady_seconds=min(seconds[1:], default=None),
            left=result.layouts_left() if result else (),
            rounds=tuple(rounds),
            states=self._visits.take_states(),
            has_unguarded=bool(self._unguarded) or not all(frame.guarded for frame in frames),
            was_first=was_first,
        )
        return outcome, result

    def _backend_files(self) -> set[str]:
        return backend_files(self._cache) if self._cache else set()

    def _on_frame(self, compiled: CompiledFrame) -> None:
        self._eager.needs_twin |= not self._can_forget and has_bytecode_hooks()
        broadcasts = self._broadcasts.take(compiled) if self._broadcasts else None
        if self._request is not None:
            may_be_entry = not self._frames and compiled.code in self._entry_codes
            may_be_entry = may_be_entry and is_call_of(self._model, compiled.code, compiled.scope)
            frame, state = read_frame(compiled, self._request, may_be_entry, self._meter.key, broadcasts)
            self._frames.append(frame)
            self._visits.learn(compiled, frame, state)
