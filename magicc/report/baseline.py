"""`--baseline`: set aside what an earlier report already had."""

import json
import re
from dataclasses import replace
from pathlib import Path

from magicc.codec import DecodeError, decode
from magicc.errors import InputError
from magicc.location import Location
from magicc.prove.witnesses import EFFECTS
from magicc.report.accept import NEVER_ACCEPTED, R
from magicc.report.records import Accepted, Finding, Report

MAX_BYTES = 2**26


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
