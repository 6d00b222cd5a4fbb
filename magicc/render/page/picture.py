"""The range, coloured by the graph that serves each request, with its legend."""

from collections import Counter
from collections.abc import Sequence

from magicc.records.declared import Declared
from magicc.records.inspection import InspectReport
from magicc.records.plan import Cell
from magicc.records.point import Mode
from magicc.records.report import Report, ValidateReport
from magicc.records.words import spell_point
from magicc.render.page.drawing import Mark, colour, draw, graph_label, hatching
from magicc.render.page.markup import Markup, tag
from magicc.space.slices import EXCLUDED, HOLE, Slicer


def range_sections(report: Report) -> list[Markup]:
    declared = report.declared
    if not (declared and report.coverage):
        return []
    return [hatching(), *(_section(report, declared, mode) for mode in declared.modes)]


def _section(report: Report, declared: Declared, mode: Mode) -> Markup:
    cells = [cell for cell in report.cells if cell.mode == mode]
    slicer, marks = Slicer(declared, cells), _marks(report, mode)
    if isinstance(report, InspectReport) and declared.first is not None:
        marks.append(Mark(declared.first, "first", None, "compiled first"))
    slices = slicer.slices([mark.point for mark in marks])
    shown = set[int]().union(*(each.shown for each in slices))
    keys = {
        "hole": "hole: no graph's conditions hold" if HOLE in shown else None,
        "excluded": "outside the declared range" if EXCLUDED in shown else None,
        "witness": "witness, with its finding's number" if any(mark.number for mark in marks) else None,
        "first": "compiled first" if any(mark.kind == "first" for mark in marks) else None,
    }
    lost = [str(mark.number) for mark in marks if mark.number and not any(each.position(mark.point) for each in slices)]
    caveats = _caveats(report, declared, cells)
    caveats += [f"These cuts miss the witness of finding {', '.join(lost)}."] * bool(lost)
    checks = report.checks if isinstance(report, ValidateReport) else ()
    sent = Counter[tuple[int, str]](
        (slicer.serving(check.point), check.status) for check in checks if check.mode == mode
    )
    return tag(
        "section",
        "",
        tag("h2", "", "The range" + f" in {mode} mode" * (declared.modes != ("inference",))),
        tag("p", "about", _about(declared)),
        [tag("p", "caveat", each) for each in caveats],
        tag("p", "keys", [tag("span", "", tag("i", kind), text) for kind, text in keys.items() if text]),
        tag("div", "slices", [draw(each, cells, marks, len(slices) == 1) for each in slices]),
        _legend(declared, cells, shown, sent) if cells else None,
    )


def _marks(report: Report, mode: Mode) -> list[Mark]:
    listed = [(finding, finding.severity) for finding in report.findings]
    listed += [(each.finding, "accepted") for each in report.accepted]  # type: ignore[misc]
    return [
        Mark(finding.witness, kind, number, finding.code)
        for number, (finding, kind) in enumerate(listed, start=1)
        if finding.witness is not None and finding.mode in (mode, None)
    ]


def _about(declared: Declared) -> str:
    return (
        "Each square is one request, in the colour of the graph whose conditions it meets. "
        "An axis has the smallest values one by one, and then skips ahead."
        + " The axes are the whole request's sizes; a graph's conditions are on one rank's share."
        * bool(declared.context_parallel)
    )


def _caveats(report: Report, declared: Declared, cells: Sequence[Cell]) -> list[str]:
    caveats = []
    if report.coverage and report.coverage.evidence == "sampled":
        caveats.append("Sampled, not proved: a colour shows only the conditions that are known, so it may hide holes.")
    if declared.guards == "dropped" and len(cells) > 1:
        caveats.append("Guards are dropped: production keeps only its first graph, so every other colour is a hole.")
    elif declared.guards == "dropped":
        caveats.append("Guards are dropped: a request in a hole runs through the first graph unchecked.")
    elif isinstance(report, InspectReport) and len(cells) > 1:
        caveats.append(
            "Each graph is what one class of first request compiles. "
            "A witness breaks the graph of its own finding, even where another would serve it."
        )
    return caveats


def _legend(declared: Declared, cells: Sequence[Cell], shown: set[int], sent: Counter[tuple[int, str]]) -> Markup:
    headers = ["graph", "serves a rank's share with" if declared.context_parallel else "serves", "compiled at"]
    rows = []
    for at, cell in enumerate(cells):
        conditions = ", ".join(cell.conditions) or "no known condition"
        statuses = ", ".join(f"{count} {status}" for (index, status), count in sorted(sent.items()) if index == at)
        row = [
            [tag("i", "", style=f"background:{colour(at)}"), graph_label(cell)],
            [tag("code", "", conditions), None if at in shown else tag("small", "", " (not in these cuts)")],
            spell_point(cell.point),
            *([statuses or "none"] if sent else []),
        ]
        rows.append(tag("tr", "", [tag("td", "", each) for each in row]))
    head = tag("tr", "", [tag("th", "", each) for each in [*headers, *(["requests sent"] if sent else [])]])
    return tag("div", "legend", tag("table", "", tag("thead", "", head), tag("tbody", "", rows)))
