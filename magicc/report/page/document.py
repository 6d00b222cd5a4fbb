"""Fill in a page: the verdict, the findings, and a picture of the range or of the compiles."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

import magicc
from magicc.config.records import Size
from magicc.explain.compiles.records import CompilesReport, ExplainReport
from magicc.explain.records import InspectReport
from magicc.explain.run.records import RunReport
from magicc.report.conclusion import Conclusion
from magicc.report.page import timeline
from magicc.report.page.drawing import RADIUS, Figure, Mark, colour, graph_label
from magicc.report.page.slices import EXCLUDED, HOLE, Slicer
from magicc.report.records import Declared, Finding, Report, ValidateReport
from magicc.report.repository import Repository
from magicc.report.terminal import short_path
from magicc.report.wording import finding_details, visible
from magicc.shapes.point import Mode, format_point, format_ranks, plural

_MAX_LISTED = 12
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    # Escaping leaves control characters as they are. What has `__html__` is markup that jinja made itself.
    finalize=lambda value: value if hasattr(value, "__html__") else visible(value),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals.update(HOLE=HOLE, EXCLUDED=EXCLUDED, RADIUS=RADIUS, version=magicc.__version__)
_TEMPLATES.globals.update({each.__name__: each for each in (colour, finding_details, graph_label, format_point)})
_TEMPLATES.globals.update({each.__name__: each for each in (plural, short_path, format_ranks)})


def html_page(conclusion: Conclusion) -> str:
    if isinstance(conclusion.report, CompilesReport):
        return _compiles_page(conclusion, conclusion.report)
    report, declared = conclusion.report, conclusion.report.declared
    cards = [Card(number, finding, None) for number, finding in enumerate(report.findings, start=1)]
    cards += [Card(number, each.finding, each.reason) for number, each in enumerate(report.accepted, len(cards) + 1)]
    pictures = []
    if declared and report.coverage:
        pictures = [Picture(report, declared, mode, cards) for mode in declared.modes]
    return _TEMPLATES.get_template("page.html.jinja").render(
        conclusion=conclusion,
        repository=Repository(conclusion),
        facts=declared and _facts(declared),
        cards=cards,
        pictures=pictures,
    )


def _compiles_page(conclusion: Conclusion, report: CompilesReport) -> str:
    """For `run` and `explain`: the causes, a timeline and the frames."""
    causes = [cause for cause in report.causes if cause.level != "info"]
    findings = report.unranked_findings
    errors = sum(finding.severity == "error" for finding in findings)
    run = report if isinstance(report, RunReport) else None
    status = run.status if run else 0
    parts = {
        f"the command ended with status {status}": status,
        plural(errors, "error"): errors,
        f"{plural(len(causes), 'cause')} cost {sum(cause.seconds for cause in causes):.1f} s": causes,
        plural(len(findings) - errors, "warning"): len(findings) - errors,
    }
    headline = "; ".join(text for text, applies in parts.items() if applies) or "no recompile, miss or graph break seen"
    lists: dict[str, Sequence[str]] = {"Notes": report.notes}
    if isinstance(report, ExplainReport):
        lists = {f"What differs from {report.earlier}": report.differences, "Requests that compiled": report.calls}
        lists["Notes"] = [*report.notes, *(f"It does not hold {each}." for each in report.unknown)]
    return _TEMPLATES.get_template("compiles.html.jinja").render(
        conclusion=conclusion,
        report=report,
        subject=shlex.join(run.argv) if run else conclusion.subject,
        headline=headline[0].upper() + headline[1:],
        tone="failed"
        if status or not report.is_clean
        else "skipped"
        if causes or findings or report.notes
        else "passed",
        findings=findings,
        lists=lists,
        startup={name: each for name, each in run.startup.items() if each >= 0.005} if run else {},
        tiers=run.frames if run and run.bundle else (),
        timeline=timeline.Timeline(report),
        phases={phase for each in report.compiles for phase in each.phases},
        frames=timeline.frames_of(report),
        blamed={(cause.location.file, cause.location.line) for cause in causes if cause.location},
        MAX_LANES=timeline.MAX_LANES,
        MAX_FRAMES=timeline.MAX_FRAMES,
        MAX_TRACES=timeline.MAX_TRACES,
    )


def _facts(declared: Declared) -> dict[str, str]:
    ranks = ""
    if parallel := declared.context_parallel:
        ranks = f"{', '.join(map(str, parallel.sizes))}; {parallel.split} over {', '.join(parallel.over)}"
    return {
        "model": declared.model,
        "sizes": "\n".join(f"{size.name}: {_values(size)}" for size in declared.sizes),
        "where": "\n".join(declared.where),
        "ranks": ranks,
        "guards": declared.guards,
    }


def _values(size: Size) -> str:
    if len(size.listed) > _MAX_LISTED:
        return f"{len(size.listed)} values from {size.low} to {size.high}"
    if size.listed or size.low == size.high:
        return ", ".join(map(str, size.values))
    return f"{size.low}..{size.high}" + (f" in steps of {size.step}" if size.step > 1 else "")


@dataclass(frozen=True)
class Card:
    """A finding as the page lists it. Its witness has the same number in the picture."""

    number: int
    finding: Finding
    reason: str | None  # why it was accepted

    @property
    def kind(self) -> str:
        return "accepted" if self.reason else self.finding.severity


class Picture:
    """The range in one mode."""

    def __init__(self, report: Report, declared: Declared, mode: Mode, cards: Sequence[Card]) -> None:
        self.mode = mode
        self.cells = [cell for cell in report.cells if cell.mode == mode]
        self.marks = [
            Mark(card.finding.witness, card.kind, card.number, card.finding.code)
            for card in cards
            if card.finding.witness is not None and card.finding.mode in (mode, None)
        ]
        if isinstance(report, InspectReport) and declared.first is not None:
            self.marks.append(Mark(declared.first, "first", None, "compiled first"))
        slicer = Slicer(declared, self.cells)
        cuts = slicer.slices([mark.point for mark in self.marks])
        self.figures = [Figure(cut, self.cells, is_alone=len(cuts) == 1) for cut in cuts]
        self.shown = {cell for cut in cuts for cell in cut.shown}
        self.caveats = _caveats(report, declared, len(self.cells))
        unplaced = [mark for mark in self.marks if not any(cut.position(mark.point) for cut in cuts)]
        if lost := [str(mark.number) for mark in unplaced if mark.number]:
            self.caveats.append(f"These cuts miss the witness of finding {', '.join(lost)}.")
        checks = report.checks if isinstance(report, ValidateReport) else ()
        self.sent = Counter((slicer.serving(check.point), check.status) for check in checks if check.mode == mode)

    def sent_to(self, cell: int) -> str:
        """How the requests that `validate` sent to a cell ended, like `3 hit, 1 miss`."""
        return ", ".join(f"{count} {status}" for (at, status), count in sorted(self.sent.items()) if at == cell)


def _caveats(report: Report, declared: Declared, cells: int) -> list[str]:
    caveats = []
    if report.coverage and report.coverage.evidence == "sampled":
        caveats.append("Sampled, not proved: a colour shows only the conditions that are known, so it may hide holes.")
    if declared.guards == "dropped" and cells > 1:
        caveats.append("Guards are dropped: production keeps only its first graph, so every other colour is a hole.")
    elif declared.guards == "dropped":
        caveats.append("Guards are dropped: a request in a hole runs through the first graph unchecked.")
    elif isinstance(report, InspectReport) and cells > 1:
        caveats.append(
            "Each graph is what one class of first request compiles. "
            "A witness breaks the graph of its own finding, even where another would serve it."
        )
    return caveats
