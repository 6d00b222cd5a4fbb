"""Replay a case in eager, cold and warm, and say whether that is its failure."""

from dataclasses import replace
from pathlib import Path

from magicc.errors import CannotRunError, InputError
from magicc.prove.outcomes import effect_of
from magicc.report.progress import Progress
from magicc.report.records import Finding
from magicc.repro.case import Case, CaseCall
from magicc.repro.hosts import host_of, seen_in
from magicc.repro.player import UNCOMPILED, Player
from magicc.repro.records import ReproReport, Run
from magicc.repro.signature import matches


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
        log=str(player.launcher(case.config.env).log),
    )
    return report if report.obstacle else _judged(case, report)


def failing(case: Case, report: ReproReport) -> Case:
    """The case as it failed here: its calls up to the failure, which is exactly the one seen."""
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


def fails_alike(case: Case, run: Run) -> bool:
    """Exactly the case's failure, and at its last call."""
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
        elif name == "warm" and not any(path.is_file() for path in cache.rglob("*")):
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
        if uncompared and case.failure.name in ("wrong value", "wrong gradient"):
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
