"""`magicc repro`: replay one case and shrink, bisect or export it, or run a folder of cases as a suite."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.config.nodes import find_document
from magicc.errors import Exit, InputError
from magicc.location import Location
from magicc.prove.outcomes import effect_of
from magicc.prove.session import Options
from magicc.report.progress import Progress
from magicc.report.records import Finding
from magicc.repro.bisect import bisect
from magicc.repro.case import Case, FailureSignature, for_host, matches
from magicc.repro.export import check_script_path, export
from magicc.repro.player import Player, failing, needs_real_ranks, open_player, replay, with_failure
from magicc.repro.read import find_cases, read_case
from magicc.repro.records import ReproReport, SuiteEntry, SuiteReport
from magicc.repro.shrink import shrink
from magicc.repro.write import check_destination, record

BUDGET_SECONDS = 300.0


@dataclass(frozen=True)
class Extras:
    """What to do with a case that fails, in this order."""

    shrink: Path | None = None
    budget: float = BUDGET_SECONDS
    bisect: bool = False
    export: Path | None = None


def repro(case: Case, extras: Extras, options: Options) -> ReproReport:
    started = time.monotonic()
    _check_outputs(case, extras)
    with open_player(options) as player:
        cache = player.new_cache()
        report = replay(player, case, cache, player.progress)
        if report.failure:
            case = failing(case, report)
            if extras.shrink:
                case, report = shrink(player, case, report, extras.shrink, extras.budget, cache)
            if extras.bisect:
                report = replace(report, bisected=bisect(player, case, cache))
            if extras.export:
                report = export(player, case, report, extras.export)
            report = with_failure(report)
        elif extras.export and needs_real_ranks(case, report):
            report = export(player, case, report, extras.export)
        elif asked := [name for name in ("shrink", "bisect", "export") if getattr(extras, name)]:
            report = replace(report, notes=(*report.notes, f"no failure was seen, so there is nothing to {asked[0]}"))
    return replace(report, seconds=round(time.monotonic() - started, 2))


def repro_exit(report: ReproReport) -> Exit:
    return Exit.CANNOT_RUN if report.verdict == "cannot-run" else Exit.FINDINGS if report.findings else Exit.CLEAN


def _check_outputs(case: Case, extras: Extras) -> None:
    """Refuse outputs that cannot be written, before minutes are spent on them."""
    if extras.shrink:
        if Path(case.config.folder).is_relative_to(extras.shrink.resolve()):
            raise InputError("usage", "the shrunk case would replace the original", hint="name another folder")
        check_destination(extras.shrink, single=True)
    if extras.export:
        check_script_path(extras.export, case, extras.shrink)


def run_suite(
    folder: Path, overrides: Sequence[str], options: Options, *, recording: bool = False, allow_edits: bool = False
) -> SuiteReport:
    started = time.monotonic()
    cases: dict[str, Case] = {}
    entries: dict[str, SuiteEntry] = {}
    for home in find_cases(folder):
        name = str(home.relative_to(folder)) if home != folder else home.resolve().name
        try:
            cases[name] = read_case(home, overrides, allow_edits=allow_edits)
        except InputError as error:
            entries[name] = SuiteEntry(name, "broken", error=str(error))
    with open_player(options) as player:
        player.progress.stage("Replaying the cases", len(cases))

        def run(name: str) -> SuiteEntry:
            entry = _entry(player, name, cases[name], recording)
            player.progress.step(f"{name}: {entry.status}")
            return entry

        together = [name for name, case in cases.items() if not case.timing]
        entries.update(zip(together, player.threads.map(run, together), strict=True))
        # Timed cases get the machine to themselves.
        entries.update({name: run(name) for name, case in cases.items() if case.timing})
    ordered = tuple(entries[name] for name in sorted(entries))
    return SuiteReport(
        command="repro",
        findings=tuple(_finding(entry) for entry in ordered if entry.status == "unmet"),
        folder=str(folder),
        cases=ordered,
        seconds=round(time.monotonic() - started, 2),
    )


def suite_exit(report: SuiteReport) -> Exit:
    """The exit code: clean only if something ran, and every case was judged or meant to be skipped."""
    statuses = {entry.status for entry in report.cases}
    if report.findings:
        return Exit.FINDINGS
    if "broken" in statuses:
        return Exit.BAD_INPUT
    return Exit.CANNOT_RUN if statuses & {"blocked", "unrecorded"} or statuses == {"skipped"} else Exit.CLEAN


def _entry(player: Player, name: str, case: Case, recording: bool) -> SuiteEntry:
    started = time.monotonic()
    try:
        report = replay(player, case, player.new_cache(), Progress())
    except InputError as error:
        return SuiteEntry(name, "broken", error=str(error))
    report = replace(report, seconds=round(time.monotonic() - started, 2))
    lacks_gpu = case.needs_gpu and report.environment.gpu is None
    expected = "cannot-run" if lacks_gpu else for_host(case.expect, report.environment)
    entry = SuiteEntry(name, "unrecorded", None if expected is None else str(expected), report)
    if report.verdict == "cannot-run":
        # Never recorded: a missing compiler today is nothing to expect tomorrow.
        return replace(entry, status="skipped" if expected == "cannot-run" else "blocked")
    if recording:
        different = report.failure and not report.reproduced and report.failure.signature
        record(Path(case.config.folder), report.host, different or report.verdict)
        return replace(entry, status="recorded")
    if expected is None:
        return entry
    return replace(entry, status="met" if _meets(report, expected) else "unmet")


def _meets(report: ReproReport, expected: str | FailureSignature) -> bool:
    if isinstance(expected, FailureSignature):
        return report.failure is not None and matches(expected, report.failure.signature)
    return report.verdict == expected


def _finding(entry: SuiteEntry) -> Finding:
    report = entry.report
    assert report is not None
    fault = report.failure.fault if report.failure else None
    return Finding(
        "unmet-expectation",
        f"{entry.name} expects `{entry.expected}` on {report.host}",
        location=Location(str(find_document(Path(report.case), "case") or report.case)),
        effect=effect_of(fault) if fault else None,
        fault=fault,
        seen=report.failure.seen if report.failure else "it passes",
        fix="replay it alone for the details; if the change is right, keep it with --record",
        case=report.case,
    )
