"""`magicc explain`: what compiled, then each cause from the costliest."""

from collections import Counter, defaultdict

from rich.console import Console

from magicc.explain.compiles.records import CompileSummary, ExplainReport
from magicc.explain.compiles.terminal import show_briefly, show_cause, show_slow_start
from magicc.report.terminal import labelled
from magicc.report.wording import one_line
from magicc.shapes.point import plural

_MAX_SHOWN = 10
_ALWAYS_SHOWN = ("skipped-hook", "recompile-limit", "trace-failed")


def show_explanation(out: Console, report: ExplainReport, is_verbose: bool = False) -> None:
    limit = None if is_verbose else _MAX_SHOWN
    causes = [each for each in report.causes if each.code != "tracing" and (each.level != "info" or is_verbose)]
    # A skipped hook costs no seconds, and matters most.
    shown = [each for at, each in enumerate(causes) if is_verbose or at < _MAX_SHOWN or each.code in _ALWAYS_SHOWN]
    for cause in shown:
        show_cause(out, cause, is_verbose)
        out.print()
    if len(shown) < len(causes):
        labelled(out, "more", f"{plural(len(causes) - len(shown), 'cheaper cause')}; --verbose shows all", indent=0)
    for finding in report.unranked_findings:
        show_briefly(out, finding)
    _listed(out, "compiled", _frames(report), limit)
    _listed(out, "requests", list(report.calls), limit)
    if report.earlier:
        _listed(out, "differs", list(report.differences) or [f"in nothing that was read, from {report.earlier}"], None)
    show_slow_start(out, report)
    for note in report.notes:
        labelled(out, "note", note, "yellow", indent=0)
    for unknown in report.unknown:
        labelled(out, "not held", unknown, indent=0)
    counts = {"trace": report.counts.traces, "hit": report.hits, "graph compile": report.counts.graph_compiles}
    seen = ", ".join(plural(count, noun) for noun, count in counts.items())
    processes = f" in {report.processes:,} processes" if report.processes > 1 else ""
    labelled(
        out, "magicc", seen + processes, "red" if not report.is_clean else "yellow" if causes else "green", indent=0
    )
    if report.strict and report.has_repeated_work:
        why = "a cache is bypassed in every process" if report.has_lookups else "a traced call may have compiled"
        labelled(out, "strict", f"failed: {'something was compiled' if report.counts.missed else why}", "red", indent=0)


def _listed(out: Console, label: str, lines: list[str], limit: int | None) -> None:
    more = [f"and {len(lines) - limit:,} more"] if limit and lines[limit:] else []
    if lines:
        labelled(out, label, "\n".join(map(one_line, [*lines[:limit], *more])), indent=0)


def _frames(report: ExplainReport) -> list[str]:
    """A line for each frame, with the seconds of the process in which it took longest."""
    frames: defaultdict[str, defaultdict[object, list[CompileSummary]]] = defaultdict(lambda: defaultdict(list))
    for each in report.compiles:
        frames[each.frame][each.pid, each.rank].append(each)
    rows = []
    for frame, processes in frames.items():
        compiles = max(processes.values(), key=lambda compiles: sum(each.seconds for each in compiles))
        kinds = Counter(f"backward {each.served}" if each.backward else each.served for each in compiles)
        rows.append(
            (sum(each.seconds for each in compiles), frame, ", ".join(f"{n:,} {kind}" for kind, n in kinds.items()))
        )
    return [f"{seconds:6.1f} s  {frame}: {kinds}" for seconds, frame, kinds in sorted(rows, reverse=True)]
