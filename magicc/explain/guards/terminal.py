"""The report of `inspect-guards`."""

from collections.abc import Sequence

from rich.console import Console

from magicc.explain.records import Diff, InspectReport, Order, StoredGraph, StrictShapes
from magicc.report.terminal import labelled, plain, show_closing, show_finding, show_table
from magicc.shapes.point import format_point, plural

_MAX_ORDERS = 8


def show_inspection(out: Console, report: InspectReport) -> None:
    if report.diff:
        _show_diff(out, report.diff)
    for entry in report.entries or ():
        _show_entry(out, entry)
    for finding in report.findings:
        show_finding(out, finding)
    if report.entries is not None:
        labelled(out, "entries", len(report.entries), indent=0)
    if len(report.orders) > 1:
        _show_orders(out, report.orders)
    if report.strict_shapes:
        _show_strict_shapes(out, report.strict_shapes)
    if report.requests_run:
        found = plural(len(report.findings), "finding") if report.findings else "no findings"
        if report.accepted:
            found += f" beyond the {len(report.accepted)} accepted"
        labelled(out, "result", f"{found}; {plural(report.requests_run, 'request')} compared with eager", indent=0)
    show_closing(out, report)


def _show_orders(out: Console, orders: Sequence[Order]) -> None:
    harmful = [order for order in orders if order.effect in ("crash", "wrong-result", "compile-error")]
    if harmful:
        rows = [[format_point(order.first), order.effect, ", ".join(order.assumes)] for order in harmful[:_MAX_ORDERS]]
        show_table(out, ["if this comes first", "a later one", "as the graph assumes"], rows)
    narrow = sum(bool(order.assumes) for order in orders)
    text = f"{narrow} of {len(orders)} classes of first request leave a graph that the range violates"
    if harmful:
        text += f"; {len(harmful)} crashed or gave a wrong result"
    labelled(out, "orders", text, indent=0)


def _show_diff(out: Console, diff: Diff) -> None:
    for frame in dict.fromkeys(row.frame for row in diff.rows):
        rows = []
        for row in diff.rows:
            if row.frame == frame:
                style = "" if row.first == row.against else "yellow"
                rows.append([row.subject, plain(row.first, style), plain(row.against, style)])
        show_table(out, [frame, format_point(diff.first), format_point(diff.against)], rows)
    for line in diff.merged:
        out.print(plain(line + "\n", "bold"))


def _show_strict_shapes(out: Console, verdict: StrictShapes) -> None:
    checked = f"{plural(verdict.operations, 'operation')} could stretch one"
    if verdict.holds is None:
        labelled(out, "strict", f"not proved, because {verdict.reason}", "yellow", indent=0)
    elif verdict.holds:
        labelled(out, "strict", f"proved: no dynamic dimension is ever a broadcasting 1 ({checked})", "green", indent=0)
    else:
        labelled(
            out, "strict", f"does not hold: a dynamic dimension can be a broadcasting 1 ({checked})", "red", indent=0
        )


def _show_entry(out: Console, entry: StoredGraph) -> None:
    out.print(plain(entry.key, "bold"))
    labelled(out, "symbols", ", ".join(entry.symbols) or "none: every size is static")
    if entry.shapes:
        labelled(out, "inputs", "; ".join(entry.shapes))
    labelled(out, "guards", "\n".join(entry.guards) or "none")
    out.print()
