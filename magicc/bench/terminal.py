"""The report of `bench`, as bar charts."""

from rich.console import Console
from rich.text import Text

from magicc.bench.records import BenchReport, Comparison, Overhead, Timing
from magicc.report.terminal import labelled, plain, show_closing, show_table
from magicc.shapes.point import format_point, plural

_BAR_CELLS = 24
_EIGHTHS = " ▏▎▍▌▋▊▉"


def show_bench(out: Console, report: BenchReport) -> None:
    median = f"median of {report.repeats}" if report.repeats > 1 else "one run"
    where = format_point(report.point) + (", training" if report.mode == "train" else "")
    parts = [
        (f"From a built model to its first output at {where}", report.start),
        (f"From a process's launch to its first result{f' at {where}' if report.point else ''}", report.process),
        ("Warming the range from nothing", report.warm),
        ("The command line", report.cli),
    ]
    for title, comparison in parts:
        if comparison:
            repeated = [timing for timing in comparison.timings if len(timing.runs) > 1]
            once = [timing.name for timing in comparison.timings if len(timing.runs) == 1]
            how = median + "".join(f"; {name} once" for name in once) if repeated else "one run each"
            out.print(Text.assemble(plain(title, "bold"), plain(f" ({how})")))
            _show_chart(out, comparison)
    if report.record:
        _show_overhead(out, report.record)
    troubled = [each for _, part in parts if part for each in part.timings if each.problem]
    for timing in troubled:
        label, colour = ("failed", "red") if timing.seconds is None else ("doubtful", "yellow")
        labelled(out, label, f"{timing.name}: {timing.problem}", colour, indent=0)
    show_closing(out, report)
    labelled(out, "machine", _machine(report), indent=0)
    if (troubled or report.findings) and report.log:
        labelled(out, "log", report.log, indent=0)


def _show_chart(out: Console, comparison: Comparison) -> None:
    longest = max(timing.seconds or 0.0 for timing in comparison.timings)
    blocks = out.encoding.startswith("utf")
    rows = [
        [
            timing.name,
            "failed" if timing.seconds is None else f"{timing.seconds:7.3f}",
            "" if timing.ratio is None else _ratio(timing.ratio),
            _bar(timing, longest, blocks),
            "" if timing.steady_seconds is None else f"{timing.steady_seconds * 1e3:.3f} ms",
            _remarks(timing),
        ]
        for timing in comparison.timings
    ]
    steady = "per call" if any(row[4] for row in rows) else ""
    show_table(out, ["", "seconds", f"/ {comparison.baseline}", "", steady, ""], rows)


def _show_overhead(out: Console, overhead: Overhead) -> None:
    if overhead.problem or overhead.seconds is None or overhead.added_seconds is None:
        labelled(out, "failed", f"magicc run --record: {overhead.problem}", "red", indent=0)
        return
    out.print(Text.assemble(plain("Recording shapes", "bold"), plain(f" (median of {overhead.calls} calls)")))
    added = f"{overhead.added_seconds * 1e3:.3f} ms, or {overhead.share:.1%},"
    out.print(plain(f"adds {added} to a call of {overhead.seconds * 1e3:.1f} ms with the config's arguments\n"))


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def _bar(timing: Timing, longest: float, blocks: bool) -> Text:
    if not timing.seconds:
        return Text()
    cells, rest = divmod(max(1, round(8 * _BAR_CELLS * timing.seconds / longest)), 8)
    bar = ("█" * cells + _EIGHTHS[rest]).rstrip() if blocks else "#" * max(1, cells)
    return Text(bar, "yellow" if timing.problem else "green" if timing.name.startswith("magicc") else "blue")


def _remarks(timing: Timing) -> str:
    peak = f"parent {timing.peak_bytes / 1e6:.0f} MB" if timing.peak_bytes else None
    doubt = "doubtful" if timing.problem and timing.seconds else None
    delay = f"delay {timing.delay_seconds:.2f} s" if timing.delay_seconds else None
    payback = delay and timing.steady_seconds and "never pays for itself"
    if timing.payback_requests is not None:
        payback = f"pays for itself after {plural(timing.payback_requests, 'request')}"
    return "; ".join(filter(None, [doubt, delay, timing.detail, payback or None, peak]))


def _machine(report: BenchReport) -> str:
    cores, host = plural(report.cores, "core"), report.environment
    if host is None:
        return cores
    device = host.gpu or f"CPU ({host.cpu})"
    return f"{device}, {cores}, {plural(report.threads or 0, 'thread')}, torch {host.torch}, Python {host.python}"
