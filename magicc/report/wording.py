"""Findings and coverage in words, which every format shares."""

import re
import shlex
from collections.abc import Sequence

from magicc.prove.records import Coverage
from magicc.report.records import Check, Finding
from magicc.shapes.point import format_point, plural

_EFFECTS = {"recompile": "it compiles again", "unguarded": "right this time, but nothing checks it"}
# Control characters but tab and newline, those that reorder or break a line, and those that UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: object) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def one_line(text: object) -> str:
    return visible(text).replace("\n", "\\n")


def finding_details(finding: Finding) -> list[tuple[str, str]]:
    """The details of a finding, each with its label."""
    seen = finding.seen or _EFFECTS.get(finding.effect or "")
    details = {"because": finding.because or ""}
    if finding.witness is not None:
        where = format_point(finding.witness) + (", training" if finding.mode == "train" else "")
        if finding.local_sizes and any(finding.witness[name] != size for name, size in finding.local_sizes.items()):
            where += f", with the local sizes {format_point(finding.local_sizes)}"
        details["breaks at"] = f"{where}: {seen}" if seen else where
    elif seen:
        details["seen"] = seen
    if finding.also:
        more = f", and {len(finding.also) - 1} more" if len(finding.also) > 1 else ""
        details["also at"] = format_point(finding.also[0]) + more
    details["fix"] = finding.fix or ""
    if finding.case:
        details["replay"] = f"magicc repro {shlex.quote(finding.case)}"
    return [(label, text) for label, text in details.items() if text]


def format_finding(finding: Finding) -> str:
    return "\n".join([finding.message, *(f"{label}: {text}" for label, text in finding_details(finding))])


def format_coverage(coverage: Coverage, noun: str = "graph") -> str:
    graphs = plural(coverage.graphs, noun)
    if coverage.complete and coverage.evidence == "inferred":
        return (
            f"complete with {graphs} (inferred from {plural(coverage.samples or 0, 'request')}; "
            "frames were searched for at the corners of the range and at random)"
        )
    if coverage.evidence == "recorded":
        return f"recorded: {graphs} that a command compiled; nothing is known of other requests"
    if coverage.complete:
        return f"complete with {graphs} ({coverage.evidence})"
    sampled = f"sampled at {plural(coverage.samples or 0, 'point')}, because {coverage.reason}"
    if coverage.complete is None:
        return f"not proved: {graphs}, {sampled}"
    rest = f"; the rest is only {sampled}" if coverage.evidence == "sampled" else ""
    return f"incomplete with {graphs}{rest}"


def format_served(checks: Sequence[Check], noun: str | None = None) -> str:
    hits = [check for check in checks if check.status == "hit"]
    text = f"{len(hits)} of {plural(len(checks), noun) if noun else len(checks)} compiled nothing and "
    if partly := sum(bool(check.unjudged) for check in hits):
        matched = sum(check.compared for check in hits)
        return f"{text}{matched} matched eager ({partly} had values that were not compared)"
    if shapes_only := sum(not check.compared for check in hits):
        return f"{text}matched eager ({shapes_only} in shape and dtype only)"
    return f"{text}matched eager"
