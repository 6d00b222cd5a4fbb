"""Set aside the findings that the config's `ignore` accepts."""

import filecmp
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from magicc.cluster.records import FleetReport
from magicc.config.records import Config, Ignore
from magicc.report.records import Accepted, Finding, Report

R = TypeVar("R", bound=Report)
# With these, the graphs that will serve were not checked.
NEVER_ACCEPTED = ("damaged", "stale")
# `inspect-guards` never reports these, so an entry for one is meant for another command.
_OF_BUNDLES = ("uncovered", "uncovered-traffic", "graph-budget", "cache-miss")


def apply_ignores(report: R) -> R:
    if report.declared is None:
        return report
    entries, folder = report.declared.ignore, Path(report.declared.folder)
    judged = _set_aside(report, entries, folder)
    idle = [entry for entry in entries if not any(_matches(entry, each, folder) for each in report.findings)]
    return replace(judged, notes=(*report.notes, *filter(None, (_idle_note(entry, judged) for entry in idle))))


def apply_ignores_to_warm(report: FleetReport, config: Config) -> FleetReport:
    """Apply `ignore` unless the bundle has a hole, since exit 0 must mean that it is complete."""
    judged = _set_aside(report, config.ignore, Path(config.folder))
    has_hole = not report.shard.built if report.shard else report.coverage is None or report.coverage.complete is False
    if not has_hole or judged.findings == report.findings:
        return judged
    note = "`ignore` does not apply while the bundle has a hole; `where` takes requests out of the range"
    return replace(report, notes=(*report.notes, note))


def _set_aside(report: R, entries: Sequence[Ignore], folder: Path) -> R:
    left, accepted = [], []
    for finding in report.findings:
        if entry := next((entry for entry in entries if _matches(entry, finding, folder)), None):
            accepted.append(Accepted(finding, "ignore", entry.reason))
        else:
            left.append(finding)
    return replace(report, findings=tuple(left), accepted=(*report.accepted, *accepted))


def _matches(entry: Ignore, finding: Finding, folder: Path) -> bool:
    if entry.code != finding.code or finding.code in NEVER_ACCEPTED:
        return False
    if entry.file is None:
        return True
    place = finding.location
    if place is None or entry.line not in (None, place.line):
        return False
    file, named = Path(place.file).resolve(), (folder / entry.file).resolve()
    if file == named or place.file.endswith(f"-packages/{entry.file}"):
        return True
    # A bundle's guards name their files as they lay where it was warmed.
    tail = tuple(part for part in Path(entry.file).parts if part != "..")
    is_elsewhere = not file.is_relative_to(folder) and "-packages/" not in place.file
    return is_elsewhere and file.parts[-len(tail) :] == tail and not _differ(file, named)


def _differ(a: Path, b: Path) -> bool:
    return a.is_file() and b.is_file() and not filecmp.cmp(a, b, shallow=False)


def _idle_note(entry: Ignore, report: Report) -> str | None:
    named = f"the `ignore` entry for {entry.code}" + (f" at {entry.place}" if entry.place else "")
    if entry.code in NEVER_ACCEPTED:
        return f"{named} does nothing: that finding cannot be accepted"
    if places := [each.location for each in report.findings if each.code == entry.code and each.location]:
        return f"{named} matches no finding; there is one at {Path(places[0].file).name}:{places[0].line}"
    # One list serves every command, and most of it is about what only `inspect-guards` looks for.
    was_sought = report.command == "inspect-guards" and entry.code not in _OF_BUNDLES
    return f"{named} matches no finding" if was_sought else None
