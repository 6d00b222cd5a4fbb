"""The report of `validate`."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from magicc.record.terminal_traffic import show_traffic
from magicc.report.records import Check, ValidateReport
from magicc.report.terminal.console import labelled
from magicc.report.terminal.diagnostics import show_closing, show_finding, show_native
from magicc.report.terminal.table import show_table
from magicc.report.wording import format_served
from magicc.shapes.words import format_point, plural

# From best to worst. The marks differ in shape too, for logs without colour.
_MARKS = {
    "hit": ("#", "green"),
    "skipped": ("?", "yellow"),
    "miss": ("M", "red"),
    "failed": ("X", "bold red"),
}
_MAX_REQUESTS = 8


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
