"""Set aside the findings that the config's `ignore` accepts, or that a `--baseline` already had."""

import filecmp
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from magicc.cluster.records import FleetReport
from magicc.codec import DecodeError, decode
from magicc.config.records import Config, Ignore
from magicc.errors import InputError
from magicc.location import Location
from magicc.report.records import EFFECTS, Accepted, Finding, Report

R = TypeVar("R", bound=Report)
# With these, the graphs that will serve were not checked.
NEVER_ACCEPTED = ("damaged", "stale")
# `inspect-guards` never reports these, so an entry for one is meant for another command.
_OF_BUNDLES = ("uncovered", "uncovered-traffic", "graph-budget", "cache-miss")
MAX_BYTES = 2**26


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


def read_baseline(file: Path, command: str, schema: int) -> Report:
    def refusal(problem: str) -> InputError:
        hint = f"write one with `magicc {command} ... --json > FILE`, in a run of its own"
        return InputError("baseline", f"the baseline {problem}", location=Location(str(file)), hint=hint)

    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise refusal(f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise refusal("is larger than the limit of 64 MiB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise refusal(f"is not JSON: {error}" if data.strip() else "is empty") from None
    if not (isinstance(document, dict) and {"schema", "command", "findings"} <= document.keys()):
        raise refusal("is not a report of magicc's")
    if document["schema"] != schema:
        raise refusal(f"has schema {document['schema']}, and this magicc reads {schema}")
    if document["command"] != command:
        raise refusal(f"is a report of `{document['command']}`, not of `{command}`")
    if "error" in document:
        raise refusal("is from a run that stopped with an error")
    try:
        return decode(Report, document)
    except DecodeError as error:
        raise refusal(f"is damaged: {error}") from None


def apply_baseline(report: R, baseline: Report) -> R:
    """Accept one finding for each equal one in the baseline, unless its effect has become worse."""
    known = [*baseline.findings, *(each.finding for each in baseline.accepted if each.by == "baseline")]
    known.sort(key=_harm)
    left, accepted = [], []
    for finding in report.findings:
        same = (each for each in known if _identity(each) == _identity(finding) and _harm(each) >= _harm(finding))
        if finding.code not in (*NEVER_ACCEPTED, "more-graphs") and (earlier := next(same, None)):
            known.remove(earlier)
            accepted.append(Accepted(finding, "baseline", "it is in the baseline"))
        else:
            left.append(finding)
    notes = []
    before, now = baseline.coverage, report.coverage
    if before and now and now.graphs > before.graphs:
        left.append(
            Finding(
                "more-graphs",
                f"the number of graphs rose from {before.graphs} in the baseline to {now.graphs}",
                fix="compare `magicc plan` before and after the change; if the rise is meant, save a new baseline",
            )
        )
    if before and now and before.evidence != "sampled" == now.evidence:
        notes.append(f"the baseline was {before.evidence}, and this run is only sampled")
    if _stopped_at_first(report):
        notes.append("only the graphs of `first` were compared with the baseline; `--set first=null` tries every class")
    if baseline.declared and report.declared and baseline.declared.model != report.declared.model:
        notes.append(f"the baseline is of another model, {baseline.declared.model}")
    return replace(report, findings=tuple(left), accepted=(*report.accepted, *accepted), notes=(*report.notes, *notes))


def _stopped_at_first(report: Report) -> bool:
    """Whether only the graphs of `first` were inspected, so that a new branch elsewhere goes unseen."""
    declared, has_more = report.declared, report.coverage is not None and report.coverage.complete is False
    is_given = declared is not None and declared.first is not None and declared.guards == "kept"
    return report.command == "inspect-guards" and is_given and has_more


def _identity(finding: Finding) -> tuple[object, ...]:
    """The parts of a finding that stay the same in another checkout, on a moved line or with another witness."""
    place, fault = finding.location, finding.fault
    where = place and (Path(place.file).name, "".join(place.text.split()) or place.line or Path(place.file).parent.name)
    if finding.assumes:
        return finding.code, finding.mode, where, finding.assumes
    what = (fault.kind, fault.name, re.sub(r"\d[\d.e+-]*", "N", fault.message)) if fault else finding.message
    return finding.code, finding.mode, where, what


def _harm(finding: Finding) -> tuple[bool, int]:
    return finding.severity == "error", EFFECTS.index(finding.effect)
