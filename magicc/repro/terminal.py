"""The report of `repro`, for one case and for a folder of them."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console

from magicc.report.terminal import clip, labelled, plain, short_path, show_closing, show_finding, show_table
from magicc.repro.case import CaseCall, FailureSignature
from magicc.repro.records import Bisected, ExportedScript, ReproReport, Run, Shrunk, SuiteEntry, SuiteReport, Timed
from magicc.shapes.point import format_point, plural

_COLOURS = {"reproduced": "bold red", "different": "bold red", "passes": "bold green", "cannot-run": "bold yellow"}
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


def show_repro(out: Console, report: ReproReport) -> None:
    def line(label: str, text: object, style: str = "") -> None:
        labelled(out, label, text, style, indent=0)

    if report.about:
        line("about", report.about)
    line("host", report.host)
    line("calls", _calls(report.calls))
    for run in report.runs:
        line(run.name, _run(run))
    if timed := next((run.timed for run in report.runs if run.timed), None):
        line("timing", _format_timing(timed))
    if report.failure and report.failure.fault and (place := report.failure.fault.location):
        line("at", f"{short_path(place.file)}:{place.line}  {place.text}")
    if report.shrunk:
        line("shrunk", _shrunk(report.shrunk), "" if report.shrunk.confirmed and report.shrunk.finished else "yellow")
    if report.bisected and report.failure:
        _show_bisection(out, report.bisected, report.failure.signature)
    if report.exported:
        line("exported", _exported(report.exported), "" if report.exported.fails_alike else "yellow")
    show_closing(out, report)
    line("verdict", _verdict(report), _COLOURS[report.verdict])


def _format_timing(timed: Timed) -> str:
    took, allowed, eager = (f"{1000 * each:.3g} ms" for each in (timed.seconds, timed.allowed, timed.eager_seconds))
    if timed.applied == "limit":
        return f"{took} against the {timed.gpu}'s limit of {allowed}"
    return f"{took} against {allowed}, by parity with eager's {eager}; no limit is given for this device"


def _verdict(report: ReproReport) -> str:
    if report.verdict == "cannot-run":
        return f"cannot run here: {report.obstacle}"
    if report.verdict == "different":
        named = f"names `{report.expected}`" if report.expected else "names none"
        return f"a different failure: the case {named}"
    if report.verdict == "passes" and report.expected:
        return f"passes: `{report.expected}` did not happen"
    return report.verdict


def _calls(calls: Sequence[CaseCall]) -> str:
    lines = []
    for number, call in enumerate(calls, start=1):
        if call.restart:
            lines.append("   restart, over the same cache")
        what = f"the arguments in {call.saved}" if call.saved else format_point(call.sizes)
        lines.append(f"{number}. {what}, training" if call.mode == "train" else f"{number}. {what}")
    return "\n".join(lines)


def _run(run: Run) -> str:
    if run.skipped:
        return f"skipped: {run.skipped}"
    return f"fails at call {run.failure.call}: {run.failure.seen}" if run.failure else "passes"


def _shrunk(shrunk: Shrunk) -> str:
    if not shrunk.confirmed:
        return f"no: the result did not fail in a new interpreter, so {shrunk.folder} has the original calls"
    rest = "" if shrunk.finished else "\nthe budget ran out, so simpler calls may exist; raise --budget"
    return (
        f"into {shrunk.folder} in {plural(shrunk.trials, 'trial')}, and confirmed in a new interpreter{rest}\n"
        f"from {plural(len(shrunk.before), 'call')}: "
        + "; ".join(call.saved or format_point(call.sizes) for call in shrunk.before[:4])
        + ("; ..." if len(shrunk.before) > 4 else "")
    )


def _show_bisection(out: Console, bisected: Bisected, failure: FailureSignature) -> None:
    lines = [f"{bisected.stage} is the first that fails" if bisected.stage else "none failed when it was run again"]
    for run in bisected.stages:
        alike = run.failure and run.failure.signature == failure
        lines.append(f"{run.name}: {'fails in the same way' if alike else _run(run)}")
    labelled(out, "stage", "\n  ".join(lines), indent=0)
    labelled(out, "needs", "\n".join(bisected.needed) or "no setting", "bold", indent=0)
    if bisected.undecided:
        unknown = ", ".join(bisected.undecided)
        labelled(out, "unknown", f"{unknown}: the case cannot run without", "yellow", indent=0)
    if bisected.irrelevant:
        labelled(out, "not needed", "\n".join(bisected.irrelevant), "dim", indent=0)


def _exported(exported: ExportedScript) -> str:
    if exported.fails_alike:
        return f"{exported.file}, which was run and fails in the same way"
    return f"{exported.file}, but it does NOT fail in the same way: {exported.last_words}"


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
            labelled(out, "timing", f"{entry.name}: {_format_timing(timed)}", indent=0)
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
