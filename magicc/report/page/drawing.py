"""Lay out one slice of the range. Every value has a square of the same size, so 0 and 1 are as plain as the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from magicc.prove.records import Cell
from magicc.report.page.slices import EXCLUDED, HOLE, Axis, Slice
from magicc.shapes.point import Point

Rows = Sequence[Sequence[int]]
_MAX_LABELS = 4  # of one cell in one grid
RADIUS = 8  # of the circle around a finding's number
_LETTER = 5.6  # the width of a digit in a tick's label
_TITLE = 22  # room for an axis's name
_MARGIN = 10  # room for a mark on the edge
_DIRECTIONS = [(1, -1), (0, -1), (1, 0), (-1, -1), (1, 1), (-1, 0), (0, 1), (-1, 1)]

Spot = tuple[float, float]


@dataclass(frozen=True)
class Block:
    """A rectangle of squares that one cell serves."""

    cell: int
    column: int
    columns: int
    row: int
    rows: int = 1

    def touches(self, other: "Block") -> bool:
        is_stacked = self.row + self.rows == other.row or other.row + other.rows == self.row
        return is_stacked and self.column <= other.column + other.columns and other.column <= self.column + self.columns


def blocks(rows: Rows) -> list[Block]:
    growing: dict[tuple[int, int, int, int], Block] = {}  # by cell, span and the row above it
    for row, served in enumerate(rows):
        column = 0
        for cell, run in groupby(served):
            columns = len(list(run))
            below = growing.pop((cell, column, columns, row), None)
            block = replace(below, rows=below.rows + 1) if below else Block(cell, column, columns, row)
            growing[cell, column, columns, row + 1] = block
            column += columns
    return list(growing.values())


def _labelled_blocks(found: Sequence[Block]) -> Iterator[Block]:
    """The largest block of each connected shape."""
    for cell in {block.cell for block in found}:
        left = sorted((block for block in found if block.cell == cell), key=lambda block: -block.columns * block.rows)
        for _ in range(_MAX_LABELS):
            shape = left[:1]
            yield from left[:1]
            for member in shape:
                shape += [block for block in left if block.touches(member) and block not in shape]
            left = [block for block in left if block not in shape]


def edges(rows: Rows) -> Iterator[tuple[int, int, int, int]]:
    """Each border between squares of different cells, as the column and row of its two ends."""
    for row, served in enumerate(rows):
        for column, cell in enumerate(served):
            if column and served[column - 1] != cell:
                yield column, row, column, row + 1
            if row and rows[row - 1][column] != cell:
                yield column, row, column + 1, row


@dataclass(frozen=True)
class Mark:
    point: Point
    kind: str  # its CSS class
    number: int | None  # of its finding
    name: str


def colour(index: int) -> str:
    """A pale colour that is far from its neighbours' and from the red of holes."""
    saturation, lightness = ((62, 76), (45, 66), (70, 86))[index // 3 % 3]
    return f"hsl({40 + (170 + index * 108.3) % 260:.0f} {saturation}% {lightness}%)"


def graph_label(cell: Cell) -> str:
    return "+".join(map(str, cell.graphs)) or "eager"


class Figure:
    """The pixel coordinates of everything in one slice's SVG."""

    def __init__(self, cut: Slice, cells: Sequence[Cell], is_alone: bool) -> None:
        self.cut, self.blocks, self._cells = cut, blocks(cut.rows), cells
        self._columns, self._rows = len(cut.across.ticks), len(cut.up.ticks)
        self._left = _TITLE + _label_width(cut.up) + 10 if cut.up.name else _MARGIN
        room_across, room_up = (1060, 420) if is_alone else (520, 320)
        self._column_width = min(64, max(10, (room_across - self._left) / self._columns))
        self._row_height = min(48, max(11, room_up / self._rows))
        self._bottom = _MARGIN + self._rows * self._row_height
        self._turns_ticks = _label_width(cut.across) > self._column_width - 4
        below = (_label_width(cut.across) if self._turns_ticks else 10) + 10 + _TITLE
        self.width, self.height = self._x(self._columns) + _MARGIN, round(self._bottom + below)

    def box(self, block: Block) -> dict[str, int]:
        x, y = self._x(block.column), self._y(block.row + block.rows)
        return {"x": x, "y": y, "width": self._x(block.column + block.columns) - x, "height": self._y(block.row) - y}

    def span(self, block: Block) -> str:
        """The sizes that a block covers, like `a 2 to 64; b 1`."""
        spans = [_span(self.cut.across, block.column, block.columns), _span(self.cut.up, block.row, block.rows)]
        return "; ".join(filter(None, spans))

    def borders(self) -> str:
        return "".join(f"M{self._x(a)} {self._y(b)}L{self._x(c)} {self._y(d)}" for a, b, c, d in edges(self.cut.rows))

    def labels(self) -> Iterator[tuple[str, str, dict[str, object]]]:
        """The CSS class, text and position of each graph's name, tick and axis title."""
        for block in _labelled_blocks(self.blocks):
            if block.cell in (HOLE, EXCLUDED):
                continue
            name, width = graph_label(self._cells[block.cell]), block.columns * self._column_width
            x, y = self._x(block.column + block.columns / 2), self._y(block.row + block.rows / 2)
            if block.rows * self._row_height > 40 and width > 12 * len(f"graph {name}"):
                yield "graph large", f"graph {name}", {"x": x, "y": y}
            elif width >= _LETTER * len(name) - 1:
                yield "graph", name, {"x": x, "y": y}
        for column, tick in enumerate(self.cut.across.ticks):
            x = self._x(column + 0.5)
            if self._turns_ticks:
                yield "tick end", _label(tick), {"transform": f"translate({x} {self._bottom + 9}) rotate(-90)"}
            else:
                yield "tick", _label(tick), {"transform": f"translate({x} {self._bottom + 15})"}
        for row, tick in enumerate(self.cut.up.ticks):
            yield "tick end", _label(tick), {"x": self._left - 9, "y": self._y(row + 0.5)}
        yield "axis", self.cut.across.name, {"x": self._x(self._columns / 2), "y": self.height - 8}
        yield "axis", self.cut.up.name, {"transform": f"translate(10 {self._y(self._rows / 2)}) rotate(-90)"}

    def placed(self, marks: Sequence[Mark]) -> Iterator[tuple[Mark, Spot, Spot]]:
        """Each mark in this slice, with its square's centre and a spot for its number that is clear of the others."""
        positions = [(mark, at) for mark in marks if (at := self.cut.position(mark.point))]
        dots = [(mark, (self._x(column + 0.5), self._y(row + 0.5))) for mark, (column, row) in positions]
        taken: list[Spot] = [dot for _, dot in dots]
        for mark, dot in dots:
            taken.append(self._free_spot(*dot, taken) if mark.number else dot)
            yield mark, dot, taken[-1]

    def _free_spot(self, x: float, y: float, taken: Sequence[Spot]) -> Spot:
        for reach in range(1, 9):
            for dx, dy in _DIRECTIONS:
                far_x, far_y = x + 19 * reach * dx, y + 19 * reach * dy
                is_inside = self._left <= far_x <= self._x(self._columns) and RADIUS <= far_y <= self._bottom - RADIUS
                if is_inside and all(max(abs(far_x - a), abs(far_y - b)) > 2 * RADIUS for a, b in taken):
                    return far_x, far_y
        return x, y

    def _x(self, column: float) -> int:
        return round(self._left + column * self._column_width)

    def _y(self, row: float) -> int:
        return round(self._bottom - row * self._row_height)


def _span(axis: Axis, start: int, count: int) -> str:
    ends = dict.fromkeys(_label(axis.ticks[at]) for at in (start, start + count - 1))
    return axis.name and f"{axis.name} {' to '.join(ends)}"


def _label(tick: Point) -> str:
    return f"{tick['rank']} of {tick['cp']}" if "cp" in tick else "".join(map(str, tick.values()))


def _label_width(axis: Axis) -> float:
    return _LETTER * max(len(_label(tick)) for tick in axis.ticks)
