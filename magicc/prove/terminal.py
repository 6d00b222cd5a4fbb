"""The reports of `plan`, `warm` and `validate`."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from magicc.cluster.records import FleetReport
from magicc.cluster.terminal import show_delivery, show_shard
from magicc.dynamo.names import RECOMPILE_LIMIT
from magicc.explain.compiles.records import Miss
from magicc.explain.run.underway import LongCompile
from magicc.prove.records import Relation
from magicc.prove.warm_command import CommandWarmReport
from magicc.record.terminal import show_traffic
from magicc.report.progress import Progress
from magicc.report.records import Check, PlanReport, ValidateReport, WarmReport
from magicc.report.terminal import console, labelled, show_closing, show_finding, show_frames, show_native, show_table
from magicc.report.wording import format_served
from magicc.shapes.point import format_point, plural
from magicc.trace.pins import Pins

# From best to worst. The marks differ in shape too, for logs without colour.
_MARKS = {
    "hit": ("#", "green"),
    "skipped": ("?", "yellow"),
    "miss": ("M", "red"),
    "failed": ("X", "bold red"),
}
_MAX_REQUESTS = 8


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


class CommandProgress(Progress):
    """Plain lines on stderr, since the command has the terminal too."""

    def __init__(self, quiet: bool) -> None:
        self._out = console(stderr=True)
        self._out.quiet = quiet

    def stage(self, title: str, steps: int | None = None) -> None:
        labelled(self._out, "magicc", title, indent=0)

    def announce(self, news: object) -> None:
        if isinstance(news, Miss) and news.counts.graph_compiles:
            subject = f"{'the backward of ' if news.backward else ''}{news.frame or news.region or 'a graph'}"
            rank = "" if news.rank is None else f" on rank {news.rank}"
            # A compile that was interrupted is a miss too.
            self.stage(f"spent {f'{news.seconds:.1f} s' if news.seconds else 'time'} compiling {subject}{rank}")
        elif isinstance(news, LongCompile):
            self.stage(str(news))


def show_command_warm(out: Console, report: CommandWarmReport) -> None:
    for finding in report.findings:
        show_finding(out, finding)
    show_frames(out, report.frames)
    show_closing(out, report)
    if report.native:
        show_native(out, report.native)
    if report.bundle:
        counts = report.counts
        built = f"{plural(counts.graph_compiles, 'graph compile')} and {plural(counts.kernel_builds, 'kernel build')}"
        starts = plural(len(report.starts), "start")
        work = f"{built} in {starts} (the last built nothing)" if report.confirmed else f"{built} in {starts}"
        work = "up to date, nothing compiled" if report.unchanged and report.confirmed else work
        labelled(out, "work", f"{work}, {report.seconds:.1f} s in all", indent=0)
        labelled(out, "bundle", f"{report.bundle} ({report.bundle_bytes / 1e6:.1f} MB)", indent=0)
        labelled(out, "serve", shlex.join(["magicc", "run", "--bundle", report.bundle, "--", *report.argv]), indent=0)


def _show_summary(out: Console, report: PlanReport) -> None:
    for finding in report.findings:
        show_finding(out, finding)
    size = f"{report.range_size:,}" if report.range_size < 10**6 else f"{report.range_size:.1e}".replace("e+", "e")
    labelled(out, "range", f"up to {size} points; {plural(len(report.points), 'request')} to compile", indent=0)
    labelled(out, "pins", "\n".join(_format_pins(report.pins)) if report.pins else "off", indent=0)
    if report.coverage and report.coverage.relations:
        labelled(out, "relations", "\n".join(_format_relations(report.coverage.relations)), indent=0)
    show_frames(out, report.frames)
    show_closing(out, report)


def _format_relations(relations: Sequence[Relation]) -> list[str]:
    """One line for each frame and expression, since a KV cache has the same one in every layer."""
    alike: dict[tuple[str, str], list[Relation]] = {}
    for each in relations:
        alike.setdefault((each.frame, each.expression), []).append(each)
    return [
        f"{first.frame}: {first.source}{f' and {len(more)} more' if more else ''} = {first.expression} "
        f"({plural(first.samples, 'request')}, {first.held} held out)"
        for first, *more in alike.values()
    ]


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


def show_validation(out: Console, report: ValidateReport) -> None:
    if any("cp" in check.point for check in report.checks):
        _show_grid(out, report.checks)
    for finding in report.findings:
        show_finding(out, finding)
    if report.counts:
        statuses = Counter(check.status for check in report.checks if check.status != "hit")
        served = format_served(report.checks)
        rest = "".join(f", {count} {status}" for status, count in statuses.items())
        labelled(out, "requests", f"{served}{rest}", "red" if statuses.keys() - {"skipped"} else "green", indent=0)
        labelled(out, "orders", "; ".join(report.orders) + " (a fresh process each)", indent=0)
        counts = report.counts
        named = [(counts.traces, "trace"), (counts.graph_compiles, "graph compile")]
        named += [(counts.kernel_builds, "kernel build"), (counts.autotunes, "autotune")]
        labelled(out, "counts", ", ".join(plural(*pair) for pair in named), indent=0)
    show_frames(out, report.frames)
    show_closing(out, report)
    if report.native:
        show_native(out, report.native)
    if report.traffic:
        show_traffic(out, report.traffic)


def _show_grid(out: Console, checks: Sequence[Check]) -> None:
    """A row for each request and a mark for each rank: the worst result there."""
    grid: dict[str, dict[tuple[int, int], str]] = defaultdict(dict)
    for check in checks:
        sizes = {name: value for name, value in check.point.items() if name not in ("cp", "rank")}
        _merge(grid[format_point(sizes)], (check.point["cp"], check.point["rank"]), check.status)
    # Failures first, then the requests that were sent to the most ranks.
    ranked = sorted(grid, key=lambda request: (set(grid[request].values()) == {"hit"}, -len(grid[request])))
    rows = {request: grid[request] for request in ranked[:_MAX_REQUESTS]}
    if others := ranked[_MAX_REQUESTS:]:
        summary = rows[f"{len(others)} other requests"] = {}
        for request in others:
            for placement, status in grid[request].items():
                _merge(summary, placement, status)
    sizes_of_cp = sorted({check.point["cp"] for check in checks})
    show_table(
        out,
        ["request", *(f"cp={cp}" for cp in sizes_of_cp)],
        [[request, *(_ranks(statuses, cp) for cp in sizes_of_cp)] for request, statuses in rows.items()],
    )
    out.print("One mark for each rank: # served, M compiled, X failed, ? skipped, . not sent\n", style="dim")


def _merge(statuses: dict[tuple[int, int], str], placement: tuple[int, int], status: str) -> None:
    statuses[placement] = max(status, statuses.get(placement, "hit"), key=list(_MARKS).index)


def _ranks(statuses: dict[tuple[int, int], str], cp: int) -> Text:
    return Text.assemble(*(_MARKS.get(statuses.get((cp, rank), ""), (".", "dim")) for rank in range(cp)))
