"""Findings and coverage in words, which every format shares."""

import re
import shlex
from collections.abc import Iterable

from magicc.records.plan import Coverage
from magicc.records.report import Finding, Report
from magicc.records.words import plural, spell_point

_EFFECTS = {"recompile": "it compiles again", "unguarded": "right this time, but nothing checks it"}
# Control characters but tab and newline, those that reorder or break a line, and those that UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: object) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def one_line(text: object) -> str:
    return visible(text).replace("\n", "\\n")


def spell_wholes(text: str, sizes: Iterable[str]) -> str:
    """`whole(video)` for the `__video` by which a condition names the size of the whole request."""
    names = set(sizes)
    return re.sub(r"(?<![\w./])__(\w+)", lambda found: f"whole({found[1]})" if found[1] in names else found[0], text)


def size_names(report: Report) -> list[str]:
    return (
        [size.name for size in report.declared.sizes]
        if report.declared
        else [*report.cells[0].point]
        if report.cells
        else []
    )


def spell_message(finding: Finding) -> str:
    return spell_wholes(finding.message, finding.witness or ())


def finding_details(finding: Finding) -> list[tuple[str, str]]:
    """Each with its label."""
    seen = finding.seen or _EFFECTS.get(finding.effect or "")
    details = {"because": spell_wholes(finding.because or "", finding.witness or ())}
    if finding.witness is not None:
        where = spell_point(finding.witness) + (", training" if finding.mode == "train" else "")
        if finding.shares and any(finding.witness[name] != share for name, share in finding.shares.items()):
            where += f", whose share is {spell_point(finding.shares)}"
        details["breaks at"] = f"{where}: {seen}" if seen else where
    elif seen:
        details["seen"] = seen
    if finding.also:
        more = f", and {len(finding.also) - 1} more" if len(finding.also) > 1 else ""
        details["also at"] = spell_point(finding.also[0]) + more
    details["fix"] = spell_wholes(finding.fix or "", finding.witness or ())
    if finding.case:
        details["replay"] = f"magicc repro {shlex.quote(finding.case)}"
    return [(label, text) for label, text in details.items() if text]


def spell_finding(finding: Finding) -> str:
    return "\n".join([spell_message(finding), *(f"{label}: {text}" for label, text in finding_details(finding))])


def spell_coverage(coverage: Coverage, noun: str = "graph", sizes: Iterable[str] = ()) -> str:
    graphs = plural(coverage.graphs, noun)
    if coverage.complete:
        return f"complete with {graphs} ({coverage.evidence})"
    sampled = (
        f"sampled at {plural(coverage.samples or 0, 'point')}, because {spell_wholes(str(coverage.reason), sizes)}"
    )
    if coverage.complete is None:
        return f"not proved: {graphs}, {sampled}"
    return f"incomplete with {graphs}" + f"; the rest is only {sampled}" * (coverage.evidence == "sampled")
