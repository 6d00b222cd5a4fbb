"""The report of `fix`."""

import shlex

from rich.console import Console

from magicc.config.edit import as_overrides
from magicc.explain.records import FixReport, Remedy
from magicc.report.terminal import labelled, plain, show_closing, show_finding, show_table
from magicc.shapes.point import plural

_STYLES = {"verified": "green", "rejected": "red"}


def show_fix(out: Console, report: FixReport) -> None:
    if report.remedies:
        show_table(out, ["remedy", "graphs", "assumptions", "per call", "verdict"], map(_row, report.remedies))
    for remedy in report.remedies:
        if remedy.verdict == "rejected":
            labelled(out, "rejected", f"{remedy.name}, {remedy.detail}", indent=0)
    for finding in report.findings:
        show_finding(out, finding)
    best = next((remedy for remedy in report.remedies if remedy.name == report.best), None)
    if best:
        before = report.graphs_before or "too many"
        after = plural(report.graphs_after or 0, "graph")
        gain = f"from {before} to {after}" if before != report.graphs_after else f"still {after}, which assume less"
        labelled(out, "best", f"{best.name}: {gain}", "green", 0)
        if report.written:
            labelled(out, "written", report.written, indent=0)
        else:
            flags = "".join(f"\n--set {_quoted(each)}" for each in as_overrides(best.changes))
            ways = [*(["make this change"] if best.diff else []), *([f"pass{flags}"] if flags else [])]
            labelled(out, "apply", f"run again with --write, or {' and '.join(ways)}", indent=0)
        if best.diff:
            out.out(best.diff, highlight=False)
    elif report.needed:
        labelled(out, "best", "no remedy helps; each finding above says what does", "red", indent=0)
    else:
        labelled(out, "best", "no remedy is needed", "green", indent=0)
    show_closing(out, report)


def _quoted(text: str) -> str:
    """Quote for a shell. Double quotes are preferred, since Dynamo's names for inputs are full of single ones."""
    if "'" not in text or any(special in text for special in "$`!\\"):
        return shlex.quote(text)
    return '"' + text.replace('"', '\\"') + '"'


def _row(remedy: Remedy) -> list[object]:
    seconds = remedy.seconds_per_call
    return [
        remedy.name,
        remedy.graphs or ("-" if remedy.assumptions is None else "too many"),
        "-" if remedy.assumptions is None else remedy.assumptions,
        "-" if seconds is None else f"{1000 * seconds:.3g} ms",
        plain("" if remedy.verdict == "baseline" else remedy.verdict, _STYLES.get(remedy.verdict, "")),
    ]
