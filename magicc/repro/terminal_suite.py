"""The report of `repro` for a folder of cases."""

from collections import Counter

from rich.console import Console

from magicc.report.terminal.console import clip, labelled, plain
from magicc.report.terminal.diagnostics import show_closing, show_finding
from magicc.report.terminal.table import show_table
from magicc.repro.records import SuiteEntry, SuiteReport
from magicc.repro.terminal import format_timing
from magicc.shapes.words import plural

# The colour of each status, and its words in the summary.
_STATUSES = {
    "met": ("green", "as expected"),
    "recorded": ("green", "recorded"),
    "unmet": ("bold red", "not as expected"),
    "broken": ("bold red", "could not be read or built"),
    "blocked": ("yellow", "cannot run here"),
    "unrecorded": ("yellow", "with no expectation to meet"),
    "skipped": ("yellow", "skipped"),
}
_SEEN_LETTERS = 90


def show_suite(out: Console, report: SuiteReport) -> None:
    rows = [[entry.name, plain(entry.status, _STATUSES[entry.status][0]), _seen(entry)] for entry in report.cases]
    show_table(out, ["case", "status", "seen"], rows)
    for finding in report.findings:
        show_finding(out, finding)
    for entry in report.cases:
        if entry.error:
            labelled(out, "broken", f"{entry.name}: {entry.error}", "red", indent=0)
        runs = entry.report.runs if entry.report else ()
        if timed := next((run.timed for run in runs if run.timed), None):
            labelled(out, "timing", f"{entry.name}: {format_timing(timed)}", indent=0)
    show_closing(out, report)
    hosts = " and ".join(sorted({entry.report.host for entry in report.cases if entry.report})) or "this host"
    counts = Counter[str](entry.status for entry in report.cases)
    if counts["unrecorded"]:
        advice = f"{plural(counts['unrecorded'], 'case')} had no expectation for {hosts}; --record keeps what was seen"
        labelled(out, "note", advice, "yellow", indent=0)
    summary = ", ".join(f"{counts[status]} {words}" for status, (_, words) in _STATUSES.items() if counts[status])
    labelled(out, "cases", f"{summary} ({hosts}, {report.seconds:.0f} s)", indent=0)


def _seen(entry: SuiteEntry) -> str:
    report = entry.report
    if report is None:
        return ""
    if report.obstacle:
        return f"cannot run here: {report.obstacle}"
    if report.failure is None:
        return "passes"
    return clip(f"{'reproduced' if report.reproduced else 'another failure'}: {report.failure.seen}", _SEEN_LETTERS)
