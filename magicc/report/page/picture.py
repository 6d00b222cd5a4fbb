"""Choose what the picture of the range shows: its slices, its marks and its caveats."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from magicc.explain.records import InspectReport
from magicc.report.page.drawing import Figure, Mark
from magicc.report.page.slices import Slicer
from magicc.report.records import Declared, Finding, Report, ValidateReport
from magicc.shapes.point import Mode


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
