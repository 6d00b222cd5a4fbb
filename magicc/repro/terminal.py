"""The report of `repro` for one case."""

from collections.abc import Sequence

from rich.console import Console

from magicc.report.terminal.console import labelled
from magicc.report.terminal.diagnostics import short_path, show_closing
from magicc.repro.case import CaseCall, FailureSignature
from magicc.repro.records import Bisected, ExportedScript, ReproReport, Run, Shrunk, Timed
from magicc.shapes.words import format_point, plural

_COLOURS = {"reproduced": "bold red", "different": "bold red", "passes": "bold green", "cannot-run": "bold yellow"}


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
        line("timing", format_timing(timed))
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


def format_timing(timed: Timed) -> str:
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
