"""One slice of the range as SVG. Every value has a square of the same size, so 0 and 1 are as plain as the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from magicc.records.plan import Cell
from magicc.records.point import Point
from magicc.records.words import spell_point
from magicc.render.page.blocks import Block, blocks, edges, labelled_blocks
from magicc.render.page.markup import Markup, tag
from magicc.space.axes import Axis
from magicc.space.slices import EXCLUDED, HOLE, Slice

_LETTER = 5.6  # the width of a digit in a tick's label
_TITLE = 22  # room for an axis's name
_MARGIN = 10  # room for a mark on the edge
_RADIUS = 8


@dataclass(frozen=True)
class Mark:
    point: Point
    kind: str  # its CSS class
    number: int | None  # of its finding
    name: str


@dataclass(frozen=True)
class _Grid:
    left: float
    bottom: float
    width: float  # of a square
    height: float

    def x(self, column: float) -> int:
        return round(self.left + column * self.width)

    def y(self, row: float) -> int:
        return round(self.bottom - row * self.height)


def colour(index: int) -> str:
    """Pale, far from its neighbours' and from the red of holes."""
    saturation, lightness = ((62, 76), (45, 66), (70, 86))[index // 3 % 3]
    return f"hsl({40 + (170 + index * 108.3) % 260:.0f} {saturation}% {lightness}%)"


def graph_label(cell: Cell) -> str:
    return "+".join(map(str, cell.graphs)) or "eager"


def hatching() -> Markup:
    stripes = [tag("rect", "hole-ground", width=6, height=6), tag("rect", "hole-stripe", width=1.5, height=6)]
    pattern = tag(
        "pattern",
        "",
        stripes,
        id="hole",
        width=6,
        height=6,
        patternUnits="userSpaceOnUse",
        patternTransform="rotate(45)",
    )
    return tag("svg", "patterns", pattern, aria_hidden="true")


def draw(cut: Slice, cells: Sequence[Cell], marks: Sequence[Mark], is_alone: bool) -> Markup:
    columns, rows = len(cut.across.ticks), len(cut.up.ticks)
    left = _TITLE + _label_width(cut.up) + 10 if cut.up.name else _MARGIN
    room = (1060, 420) if is_alone else (520, 320)
    width, height = min(64, max(10, (room[0] - left) / columns)), min(48, max(11, room[1] / rows))
    grid = _Grid(left, _MARGIN + rows * height, width, height)
    is_turned = _label_width(cut.across) > width - 4
    below = (_label_width(cut.across) if is_turned else 10) + 10 + _TITLE
    size = round(grid.x(columns) + _MARGIN), round(grid.bottom + below)
    names = " \u00d7 ".join(filter(None, [cut.across.name, cut.up.name])) or "the only request"
    borders = "".join(f"M{grid.x(a)} {grid.y(b)}L{grid.x(c)} {grid.y(d)}" for a, b, c, d in edges(cut.rows))
    found = blocks(cut.rows)
    parts = [
        [_rectangle(block, cut, cells, grid) for block in found],
        tag("path", "borders", d=borders),
        [_name(block, cells, grid) for block in labelled_blocks(found) if block.cell not in (HOLE, EXCLUDED)],
        _ticks(cut, grid, is_turned),
        tag("text", "axis", cut.across.name, x=grid.x(columns / 2), y=size[1] - 8),
        tag("text", "axis", cut.up.name, transform=f"translate(10 {grid.y(rows / 2)}) rotate(-90)"),
        list(_marks(cut, marks, grid)),
    ]
    svg = tag("svg", "", parts, viewBox=f"0 0 {size[0]} {size[1]}", width=size[0], aria_label=names)
    held = f" at {_spell(cut.held)}" if cut.held else ""
    return tag("figure", "", tag("figcaption", "", tag("b", "", names), held), svg)


def _rectangle(block: Block, cut: Slice, cells: Sequence[Cell], grid: _Grid) -> Markup:
    x, y = grid.x(block.column), grid.y(block.row + block.rows)
    box = {"x": x, "y": y, "width": grid.x(block.column + block.columns) - x, "height": grid.y(block.row) - y}
    spans = [_span(cut.across, block.column, block.columns), _span(cut.up, block.row, block.rows)]
    where = "; ".join(filter(None, spans))
    if block.cell in (HOLE, EXCLUDED):
        kind = "hole" if block.cell == HOLE else "excluded"
        return tag("rect", kind, tag("title", "", f"{kind}: {where}"), **box)
    title = tag("title", "", f"graph {graph_label(cells[block.cell])}: {where}")
    return tag("rect", "served", title, fill=colour(block.cell), **box)


def _name(block: Block, cells: Sequence[Cell], grid: _Grid) -> Markup | None:
    label, width, height = graph_label(cells[block.cell]), block.columns * grid.width, block.rows * grid.height
    centre = {"x": grid.x(block.column + block.columns / 2), "y": grid.y(block.row + block.rows / 2)}
    if height > 40 and width > 12 * len(f"graph {label}"):
        return tag("text", "graph large", f"graph {label}", **centre)
    return tag("text", "graph", label, **centre) if width >= _LETTER * len(label) - 1 else None


def _ticks(cut: Slice, grid: _Grid, is_turned: bool) -> list[Markup]:
    ticks = []
    for at, tick in enumerate(cut.across.ticks):
        place = f"translate({grid.x(at + 0.5)} {grid.bottom + (9 if is_turned else 15)})"
        ticks.append(
            tag("text", "tick end" if is_turned else "tick", _label(tick), transform=place + " rotate(-90)" * is_turned)
        )
    ticks += [
        tag("text", "tick end", _label(tick), x=grid.left - 9, y=grid.y(at + 0.5))
        for at, tick in enumerate(cut.up.ticks)
    ]
    return ticks


def _marks(cut: Slice, marks: Sequence[Mark], grid: _Grid) -> Iterator[Markup]:
    """Witnesses lie close together, so each number stands off from its square, clear of the others."""
    taken: list[tuple[float, float]] = []
    placed = [(mark, at) for mark in marks if (at := cut.position(mark.point))]
    dots = [(grid.x(column + 0.5), grid.y(row + 0.5)) for _, (column, row) in placed]
    for (mark, _), (x, y) in zip(placed, dots, strict=True):
        title = tag("title", "", f"{mark.name}: {spell_point(mark.point)}")
        if mark.number is None:
            yield tag("circle", "first", title, cx=x, cy=y, r=4)
            continue
        far_x, far_y = _free_spot(x, y, [*taken, *dots], grid.x(len(cut.across.ticks)), grid)
        taken.append((far_x, far_y))
        parts = [
            tag("line", "", x1=x, y1=y, x2=far_x, y2=far_y),
            tag("circle", "dot", cx=x, cy=y, r=3.5),
            tag("circle", "", cx=far_x, cy=far_y, r=_RADIUS),
            tag("text", "", mark.number, x=far_x, y=far_y),
        ]
        yield tag("a", f"witness {mark.kind}", title, parts, href=f"#finding-{mark.number}")


def _free_spot(
    x: float, y: float, taken: Sequence[tuple[float, float]], right: float, grid: _Grid
) -> tuple[float, float]:
    directions = [(1, -1), (0, -1), (1, 0), (-1, -1), (1, 1), (-1, 0), (0, 1), (-1, 1)]
    for far_x, far_y in ((x + 19 * reach * dx, y + 19 * reach * dy) for reach in range(1, 9) for dx, dy in directions):
        is_inside = grid.left <= far_x <= right and _RADIUS <= far_y <= grid.bottom - _RADIUS
        if is_inside and all(max(abs(far_x - a), abs(far_y - b)) > 2 * _RADIUS for a, b in taken):
            return round(far_x, 1), round(far_y, 1)
    return x, y


def _span(axis: Axis, start: int, count: int) -> str:
    ends = dict.fromkeys(_label(axis.ticks[at]) for at in (start, start + count - 1))
    return axis.name and f"{axis.name} {' to '.join(ends)}"


def _label(tick: Point) -> str:
    return f"{tick['rank']} of {tick['cp']}" if "cp" in tick else "".join(map(str, tick.values()))


def _label_width(axis: Axis) -> float:
    return _LETTER * max(len(_label(tick)) for tick in axis.ticks)


def _spell(held: Point) -> str:
    return " ".join(f"{name}={value}" for name, value in held.items())
