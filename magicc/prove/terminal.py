"""The reports of `plan` and `warm`."""

import re
from collections.abc import Sequence

from rich.console import Console

from magicc.cluster.records import FleetReport
from magicc.cluster.terminal import show_delivery, show_shard
from magicc.dynamo.names import RECOMPILE_LIMIT
from magicc.report.records import PlanReport, WarmReport
from magicc.report.terminal.console import labelled
from magicc.report.terminal.diagnostics import show_closing, show_finding, show_native
from magicc.report.terminal.table import show_table
from magicc.shapes.words import plural
from magicc.trace.pins import Pins


def show_plan(out: Console, report: PlanReport) -> None:
    if report.cells:
        names = list(report.cells[0].point)
        modes = ["mode"] if any(cell.mode == "train" for cell in report.cells) else []
        everything = "the whole range" if report.coverage and report.coverage.complete else "every request seen"
        rows = [
            [
                at,
                *[cell.mode] * len(modes),
                *cell.point.values(),
                ", ".join(cell.conditions) or everything,
            ]
            for at, cell in enumerate(report.cells, start=1)
        ]
        serves = "serves local sizes with" if "cp" in names else "serves"
        show_table(out, ["#", *modes, *names, serves], rows)
    _show_summary(out, report)


def show_warm(out: Console, report: WarmReport) -> None:
    fleet = report if isinstance(report, FleetReport) else None
    _show_summary(out, report)
    if report.native:
        show_native(out, report.native)
    if fleet and fleet.shard:
        show_shard(out, fleet.shard, report.coverage)
    if report.bundle:
        counts = report.counts
        built = f"{plural(counts.graph_compiles, 'graph compile')} and {plural(counts.kernel_builds, 'kernel build')}"
        work = "up to date, nothing compiled" if report.unchanged else f"{built} on {plural(report.jobs, 'worker')}"
        reused = f", {plural(report.reused, 'point')} reused" if report.reused and not report.unchanged else ""
        labelled(out, "work", f"{work}{reused}, {report.seconds:.1f} s", indent=0)
        if not (fleet and fleet.kinds):
            labelled(out, "bundle", f"{report.bundle} ({report.bundle_bytes / 1e6:.1f} MB)", indent=0)
    if fleet:
        show_delivery(out, fleet)


def _show_summary(out: Console, report: PlanReport) -> None:
    for finding in report.findings:
        show_finding(out, finding)
    size = f"{report.range_size:,}" if report.range_size < 10**6 else f"{report.range_size:.1e}".replace("e+", "e")
    labelled(out, "range", f"up to {size} points; {plural(len(report.points), 'request')} to compile", indent=0)
    labelled(out, "pins", "\n".join(_format_pins(report.pins)) if report.pins else "off", indent=0)
    show_closing(out, report)


def _format_pins(pins: Pins) -> list[str]:
    lines = [f"{name} = {value}" for name, value in pins.settings.items()]
    lines.append(f"{RECOMPILE_LIMIT} = {pins.recompile_limit}")
    for frame, sources in pins.dynamic.items():
        shown = _format_sources(sources)
        lines += [f"dynamic in {frame}: {', '.join(shown)}"] if shown else []
    return lines


def _format_sources(sources: Sequence[str]) -> list[str]:
    """A KV cache has two tensors in every layer, so list items that are alike share one entry."""
    dims: dict[str, list[str]] = {}
    for source in (source for source in sources if ".stride()" not in source):
        owner, _, dim = source.removesuffix("]").partition(".size()[")
        dims.setdefault(owner if dim else source, []).append(dim)
    alike: dict[str, list[str]] = {}
    for owner, found in dims.items():
        text = f"{owner}.size()[{','.join(found)}]" if found[0] else owner
        alike.setdefault(re.sub(r"(?<!\))\[\d+\]", "[*]", text), []).append(text)
    return [text for pattern, texts in alike.items() for text in ([pattern] if len(texts) > 3 else texts)]
