"""Set aside the findings that the config's `ignore` accepts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from magicc.records.config import Ignore
from magicc.records.report import Accepted, Finding, Report

R = TypeVar("R", bound=Report)
# With these, the graphs that will serve were not checked.
NEVER_ACCEPTED = ("damaged", "stale")


def apply_ignores(report: R) -> R:
    if report.declared is None:
        return report
    entries, folder = report.declared.ignore, Path(report.declared.folder)
    left, accepted, used = [], [], set[Ignore]()
    for finding in report.findings:
        if matching := [entry for entry in entries if _matches(entry, finding, folder)]:
            used.update(matching)
            accepted.append(Accepted(finding, "ignore", matching[0].reason))
        else:
            left.append(finding)
    idle = [_idle_note(entry, left) for entry in entries if entry not in used]
    return replace(report, findings=tuple(left), accepted=(*report.accepted, *accepted), notes=(*report.notes, *idle))


def _matches(entry: Ignore, finding: Finding, folder: Path) -> bool:
    if entry.code != finding.code or finding.code in NEVER_ACCEPTED:
        return False
    if entry.file is None:
        return True
    place = finding.location
    if place is None or entry.line not in (None, place.line):
        return False
    file = Path(place.file).resolve()
    if file == (folder / entry.file).resolve() or place.file.endswith(f"-packages/{entry.file}"):
        return True
    # A bundle's guards name their files as they lay where it was warmed.
    tail = tuple(part for part in Path(entry.file).parts if part != "..")
    is_elsewhere = not file.is_relative_to(folder) and "-packages/" not in place.file
    return is_elsewhere and file.parts[-len(tail) :] == tail


def _idle_note(entry: Ignore, left: Sequence[Finding]) -> str:
    named = f"the `ignore` entry for {entry.code}" + (f" at {entry.place}" if entry.place else "")
    if entry.code in NEVER_ACCEPTED:
        return f"{named} does nothing: that finding cannot be accepted"
    places = [finding.location for finding in left if finding.code == entry.code and finding.location]
    near = f"; there is one at {Path(places[0].file).name}:{places[0].line}" if places else ""
    return f"{named} matches no finding{near}"
