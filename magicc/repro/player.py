"""Send a case's calls to workers, and see how they fail."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from magicc.bundle.environment import Environment
from magicc.config.records import Config, ListInput, Reference
from magicc.procs.capacity import free_gpu_bytes, worker_count
from magicc.procs.job import Built, Call, Describe, Described, Setup
from magicc.procs.launcher import Launcher
from magicc.procs.worker import Worker
from magicc.prove.outcomes import format_misses
from magicc.prove.session import Options
from magicc.repro.case import Case, CaseCall, FailureSignature, TimeLimits
from magicc.repro.hosts import is_device
from magicc.repro.records import Failure, Run, Timed
from magicc.repro.signature import breaks, matches, signature_of
from magicc.shapes.range import Range
from magicc.trace.outcome import Outcome

UNCOMPILED = "uncompiled"


@contextmanager
def open_player(options: Options) -> Iterator["Player"]:
    # The launchers close first, so that no worker is still writing when the folder goes.
    with (
        tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as scratch,
        ExitStack() as stack,
    ):
        yield Player(options, Path(scratch), stack)


class Player:
    """Owns the launchers and cache folders of one command. Several threads may use it."""

    def __init__(self, options: Options, scratch: Path, stack: ExitStack) -> None:
        self.progress = options.progress
        self.scratch = scratch
        self._options = options
        self._stack = stack
        self._lock = threading.RLock()
        self._launchers: dict[frozenset[tuple[str, str]], Launcher] = {}
        self._hosts: dict[str, tuple[Built, Environment]] = {}
        if options.launcher:
            self._launchers[frozenset()] = options.launcher
            stack.callback(options.launcher.kill_workers)

    @cached_property
    def jobs(self) -> int:
        return self._options.jobs or worker_count(self._host("auto")[0], False, free_gpu_bytes())

    @cached_property
    def threads(self) -> ThreadPoolExecutor:
        threads = ThreadPoolExecutor(self.jobs)
        self._stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        return threads

    def launcher(self, env: dict[str, str]) -> Launcher:
        """The launcher for these variables. Each set has its own, since torch reads many as it is imported."""
        with self._lock:
            if (key := frozenset(env.items())) not in self._launchers:
                self._launchers[key] = self._stack.enter_context(Launcher(env))
            return self._launchers[key]

    def environment(self, device: str) -> Environment:
        return self._host(device)[1]

    def new_cache(self, kernels_of: Path | None = None) -> Path:
        """An empty cache, or one with another's built kernels and none of its graphs."""
        cache = Path(tempfile.mkdtemp(dir=self.scratch))
        for folder in [*kernels_of.glob("??"), *kernels_of.glob("triton")] if kernels_of else []:
            shutil.copytree(folder, cache / folder.name)
        return cache

    def play(self, case: Case, name: str, cache: Path, *, backend: str | None = None, spawn: bool = False) -> Run:
        """Run the calls until one fails. `backend` replaces the case's own, and may be `UNCOMPILED`."""
        compiles = backend != UNCOMPILED
        config = case.config if compiles else replace(case.config, compile=None)
        if backend and config.compile is not None:
            keywords = {key: value for key, value in config.compile.items() if key not in ("mode", "options")}
            config = replace(config, compile=keywords | {"backend": backend})
        # A model that compiles itself can only be overruled.
        forced = backend if compiles and config.compile is None else None
        setup = Setup(config, cache=str(cache), pins=case.pins, backend=forced, keeps_backend=True)
        launcher, run = self.launcher(config.env), Run(name)
        with ExitStack() as process:
            for number, step in enumerate(case.calls, start=1):
                if number == 1 or step.restart:
                    process.close()
                    worker = process.enter_context(launcher.spawn({}) if spawn else launcher.fork())
                    worker.set_up(setup)
                outcome = worker.call(replace(_call(case, step), run="both" if compiles else "eager"))
                outcome = _past_eager(case, step, worker, outcome) if compiles else outcome
                run = replace(
                    run,
                    counts=run.counts + outcome.counts,
                    compiled=run.compiled or bool(outcome.ran),
                    uncompared=run.uncompared or outcome.uncompared or next(iter(outcome.unjudged), None),
                )
                if outcome.fault:
                    return _faulted(run, number, outcome)
            if compiles and (failure := _wasted_work(case, outcome)):
                return replace(run, failure=failure)
            return self._time(case, case.timing, worker, run) if compiles and case.timing else run

    def _time(self, case: Case, timing: TimeLimits, worker: Worker, run: Run) -> Run:
        call, seconds = replace(_call(case, case.calls[-1]), repeats=timing.repeats), []
        for each in (call, replace(call, run="eager")):
            outcome = worker.call(each)
            if outcome.steady_seconds is None or outcome.fault:
                return _faulted(run, len(case.calls), outcome)
            seconds.append(outcome.steady_seconds)
        timed = judge_time(timing, self.environment(case.config.device), *seconds)
        if timed.seconds <= timed.allowed:
            return replace(run, timed=timed)
        seen = f"it takes {1000 * timed.seconds:.3g} ms, and {1000 * timed.allowed:.3g} ms are allowed"
        return replace(run, timed=timed, failure=Failure(len(case.calls), FailureSignature("too-slow"), seen))

    def _host(self, device: str) -> tuple[Built, Environment]:
        with self._lock:
            if device not in self._hosts:
                nothing = Config("", Reference("", ""), ListInput(()), device=device, compile=None)
                with self.launcher({}).fork() as worker:
                    built = worker.set_up(Setup(nothing, inputs_only=True))
                    self._hosts[device] = built, worker.ask(Describe(), Described).environment
            return self._hosts[device]


def judge_time(timing: TimeLimits, environment: Environment, seconds: float, eager_seconds: float) -> Timed:
    """Hold the time to this GPU model's limit if the case has one, and otherwise to parity with eager."""
    named = [gpu for gpu in timing.limits if environment.gpu and is_device(gpu, environment)]
    if gpu := max(named, key=len, default=None):
        return Timed("limit", seconds, timing.limits[gpu], eager_seconds, gpu)
    return Timed("parity", seconds, timing.parity * eager_seconds, eager_seconds)


def _call(case: Case, step: CaseCall) -> Call:
    if step.saved:
        # Its sizes, if it has any, still say which rank it is for.
        local_sizes = Range(case.config).local_sizes(step.sizes) if step.sizes else {}
        return Call(local_sizes, step.mode, seed=step.seed, saved=str(Path(case.config.folder, step.saved)))
    return Call(Range(case.config).local_sizes(step.sizes), step.mode, seed=step.seed)


def _past_eager(case: Case, step: CaseCall, worker: Worker, outcome: Outcome) -> Outcome:
    """If eager failed first, run the compiled call alone to look for the recorded failure."""
    expected = case.failure if case.eager_may_fail else None
    if not (expected and outcome.fault and outcome.fault.kind == "model-error" != expected.kind):
        return outcome
    alone = worker.call(replace(_call(case, step), run="compiled"))
    return alone if alone.fault and matches(expected, signature_of(alone.fault)) else outcome


def _faulted(run: Run, number: int, outcome: Outcome) -> Run:
    assert outcome.fault is not None
    return replace(run, failure=Failure(number, signature_of(outcome.fault), str(outcome.fault), outcome.fault))


def _wasted_work(case: Case, last: Outcome) -> Failure | None:
    """The failure of a case about a recompile, a cache miss or a fall-back, if its last call shows that."""
    wanted, number = case.failure, len(case.calls)
    start = max((at for at, step in enumerate(case.calls) if step.restart), default=0)
    match wanted:
        case FailureSignature("cache-miss") if start and last.counts.missed:
            seen = f"a new process over the same cache has {format_misses(last.counts)}"
            return Failure(number, FailureSignature("cache-miss"), seen)
        case FailureSignature("eager-fallback") if not last.ran:
            return Failure(number, FailureSignature("eager-fallback"), "no compiled graph runs")
        case FailureSignature("recompile", assumes=assumes) if number - start > 1 and last.counts.traces:
            steps = case.calls[start:]
            local_sizes = [_call(case, replace(step, saved=None)).local_sizes for step in steps if step.sizes]
            known = assumes and len(local_sizes) == len(steps) and breaks(assumes, local_sizes[:-1], local_sizes[-1])
            seen = "it compiles again" + (f", as it breaks {assumes}" if known else "")
            return Failure(number, FailureSignature("recompile", assumes=assumes if known else None), seen)
    return None
