"""Replay a case's calls in eager, cold and warm, and say whether they fail as the case does."""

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
from magicc.bundle.files import PRECOMPILED
from magicc.config.records import Config, ListInput, Reference
from magicc.errors import CannotRunError, InputError
from magicc.procs.capacity import free_gpu_bytes, worker_count
from magicc.procs.job import Built, Call, Describe, Described, Setup
from magicc.procs.launcher import Launcher
from magicc.procs.worker import Worker
from magicc.prove.outcomes import effect_of, format_misses
from magicc.prove.session import Options
from magicc.report.progress import Progress
from magicc.report.records import Finding
from magicc.repro.case import (
    Case,
    CaseCall,
    FailureSignature,
    TimeLimits,
    breaks,
    host_of,
    is_device,
    matches,
    seen_in,
    signature_of,
)
from magicc.repro.records import Failure, ReproReport, Run, Timed
from magicc.shapes.range import Range
from magicc.trace.outcome import WRONG_NUMBERS, Outcome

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
        launcher, run = self.launcher(config.environ), Run(name)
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


def replay(player: Player, case: Case, cache: Path, progress: Progress) -> ReproReport:
    """`cache` is an empty folder, and is left as the runs left it."""
    progress.stage("Replaying the case", 3)
    environment = player.environment("auto")
    try:
        environment = player.environment(case.config.device)
        runs, obstacle = _runs(player, case, cache, progress), None
    except CannotRunError as error:
        runs, obstacle = (), f"{error.message}; {error.hint}" if error.hint else error.message
        if error.code == "no-device":
            obstacle = f"there is no {case.config.device} here; `--device cpu` replays it on the CPU"
    except InputError as error:
        # A case travels, so what its first machine had and this one lacks is no mistake in it.
        if not any(words in error.message for words in ("has no setting", "ModuleNotFoundError")):
            error.context = (*error.context, *(f"the case needs {each}" for each in case.requires))
            raise
        runs, obstacle = (), error.message
    report = ReproReport(
        command="repro",
        case=case.config.folder,
        about=case.about,
        verdict="cannot-run",
        reproduced=False,
        calls=case.calls,
        expected=case.failure,
        host=host_of(environment),
        environment=environment,
        runs=runs,
        obstacle=obstacle or _obstacle(case, runs),
        log=str(player.launcher(case.config.environ).log),
    )
    return report if report.obstacle else _judged(case, report)


def failing(case: Case, report: ReproReport) -> Case:
    """The case cut off at the call that failed here, and expecting exactly that failure."""
    assert report.failure is not None
    calls = case.calls[: report.failure.call]
    if not any(run.failure == report.failure for run in report.runs if run.name != "warm"):
        # It needs what the cold run left in the cache, so that run becomes part of the history.
        cold = next(run for run in report.runs if run.name == "cold")
        earlier = case.calls[: cold.failure.call - 1] if cold.failure else case.calls
        calls = (*earlier, replace(calls[0], restart=bool(earlier)), *calls[1:])
    device = report.environment.device.partition(":")[0]
    return replace(
        case,
        config=replace(case.config, device=device) if case.config.device == "auto" else case.config,
        calls=calls,
        eager_may_fail=report.runs[0].failure is not None,
        failure=report.failure.signature,
        seen_in=seen_in(report.environment),
        expect={report.host: "reproduced"},
    )


def needs_real_ranks(case: Case, report: ReproReport) -> bool:
    """Whether the case's failure is one that a fake process group hides, such as a wrong value or a hang."""
    ran_well = bool(report.runs) and not any(run.failure for run in report.runs)
    return case.config.has_collectives and case.failure is not None and report.verdict == "cannot-run" and ran_well


def fails_alike(case: Case, run: Run) -> bool:
    """Whether a replay gives exactly the case's failure, at its last call."""
    return run.failure is not None and (run.failure.signature, run.failure.call) == (case.failure, len(case.calls))


def with_failure(report: ReproReport) -> ReproReport:
    """Add the failure as a finding, for those who read `findings` from every command."""
    assert report.failure is not None
    fault, step = report.failure.fault, _failed_call(report)
    finding = Finding(
        report.failure.signature.kind,
        report.failure.seen,
        witness=step.sizes or None,
        mode=step.mode,
        effect=effect_of(fault) if fault else None if report.failure.signature.kind == "too-slow" else "recompile",
        location=fault.location if fault else None,
        fault=fault,
        case=report.shrunk.folder if report.shrunk else report.case,
    )
    return replace(report, findings=(finding,))


def _failed_call(report: ReproReport) -> CaseCall:
    assert report.failure is not None
    return report.calls[report.failure.call - 1]


def _runs(player: Player, case: Case, cache: Path, progress: Progress) -> tuple[Run, ...]:
    if case.needs_gpu and player.environment(case.config.device).gpu is None:
        raise CannotRunError("no-gpu", "it needs a GPU")
    runs = []
    for name in ("eager", "cold", "warm"):
        if name == "eager":
            run = player.play(case, name, player.new_cache(), backend=UNCOMPILED)
        elif name == "warm" and not _has_entries(cache):
            run = Run(name, skipped="the cold run left nothing in the cache")
        else:
            run = player.play(case, name, cache)
        runs.append(run)
        progress.step(f"{name}: {'skipped' if run.skipped else 'fails' if run.failure else 'passes'}")
    return tuple(runs)


def _obstacle(case: Case, runs: tuple[Run, ...]) -> str | None:
    eager = runs[0]
    wanted = case.failure.kind if case.failure else None
    if eager.failure and eager.failure.signature.kind == "out-of-memory" != wanted:
        return f"it does not fit in memory, even in eager: {eager.failure.seen}"
    if case.config.compile is not None and not any(run.compiled or run.failure for run in runs):
        return "no compiled graph ran; check TORCHDYNAMO_DISABLE and `suppress_errors`"
    if case.failure and not any(run.failure for run in runs):
        uncompared = next((run.uncompared for run in runs if run.uncompared), None)
        if uncompared and case.failure.name in WRONG_NUMBERS:
            return f"its failure is a {case.failure.name}, and values cannot be compared: {uncompared}"
        if wanted == "timeout" and case.config.has_collectives:
            return "a rank never waits in a fake process group; `validate --real-ranks` runs real ones"
    return None


def _judged(case: Case, report: ReproReport) -> ReproReport:
    eager, cold, warm = report.runs
    failures = [run.failure for run in (cold, warm, eager) if run.failure]
    same = [each for each in failures if case.failure and matches(case.failure, each.signature)]
    notes = []
    if not failures and not cold.compiled:
        notes.append("no compiled graph ran")
    if same and eager.failure and same[0].signature.kind != "model-error":
        notes.append("it fails in eager too, so look at the model or its arguments before the compiler")
    if cold.uncompared:
        notes.append(f"not every value was compared with eager: {cold.uncompared}")
    notes += [] if same else [f"the case needs {each}" for each in case.requires]
    here = seen_in(report.environment)
    if case.seen_in and not same:
        was, now = ([each.get("gpu", "cpu"), f"torch {each.get('torch')}"] for each in (case.seen_in, here))
        if was != now:
            notes.append(f"it was seen on {' with '.join(was)}, and this is {' with '.join(now)}")
    return replace(
        report,
        verdict="reproduced" if same else "different" if failures else "passes",
        reproduced=bool(same),
        failure=next(iter(same or failures), None),
        notes=tuple(notes),
    )


def _has_entries(cache: Path) -> bool:
    """A replay does not start from saved frames, and a note on one is written for any backend."""
    return any(path.is_file() and not path.is_relative_to(cache / PRECOMPILED) for path in cache.rglob("*"))
