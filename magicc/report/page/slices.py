"""Flat cuts through the range, with the cell that serves each point. Every point shown is evaluated, not estimated."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from magicc.config.records import Config, ListInput, Point, Reference, Size
from magicc.prove.records import Cell
from magicc.report.records import Declared
from magicc.shapes.expr import all_of, holds
from magicc.shapes.range import Range

MAX_TICKS = 40
_MAX_BOUNDS = 6
_SMALL = 9
HOLE, EXCLUDED = -1, -2  # in place of a cell's index
MAX_SLICES = 12
_MAX_OPENING = 4
_MAX_CANDIDATES = 15


@dataclass(frozen=True)
class Axis:
    name: str
    ticks: tuple[Point, ...]  # each sets this axis's part of a point

    def index(self, point: Point) -> int | None:
        return next((at for at, tick in enumerate(self.ticks) if tick.items() <= point.items()), None)


def size_axis(size: Size, conditions: Sequence[str], marked: Sequence[Point]) -> Axis:
    """The values of the `marked` points are always among the ticks."""
    values = size.values
    if len(values) <= MAX_TICKS:
        return Axis(size.name, tuple({size.name: value} for value in values))
    near_bounds = [bound + side for bound in _bounds(size, conditions) for side in (-1, 0, 1)]
    chosen = {*values[:3], size.high, *_declared(size, [*near_bounds, *_ladder(size.high)])}
    if len(chosen) < _SMALL:
        chosen |= set(values[:: 1 + len(values) // (MAX_TICKS // 2)])
    chosen |= {point[size.name] for point in marked if point[size.name] in values}
    return Axis(size.name, tuple({size.name: value} for value in sorted(chosen)))


def _rank_axis(placements: Sequence[Point], marked: Sequence[Point]) -> Axis:
    """Of many ranks, those at the ends differ most."""

    def is_shown(placement: Point) -> bool:
        at_an_end = min(placement["rank"], placement["cp"] - 1 - placement["rank"]) < 2
        return len(placements) <= MAX_TICKS or at_an_end or any(placement.items() <= each.items() for each in marked)

    return Axis("rank", tuple(filter(is_shown, placements)))


def _bounds(size: Size, conditions: Sequence[str]) -> list[int]:
    naming = (each for each in conditions if re.search(rf"\b(__)?{size.name}\b", each))
    numbers = {int(number) for each in naming for number in re.findall(r"\b\d+\b", each)}
    return sorted(number for number in numbers if max(_SMALL - 1, size.low) <= number <= size.high)[:_MAX_BOUNDS]


def _ladder(high: int) -> list[int]:
    """Powers of two, with an odd value between them so that a rule about remainders shows."""
    powers = range(3, high.bit_length(), 1 + high.bit_length() // 20)
    return [*range(_SMALL), *(value for power in powers for value in (2**power, 3 * 2 ** (power - 1) - 1))]


def _declared(size: Size, wanted: Iterable[int]) -> list[int]:
    """For each, the least value of the size that is no smaller."""
    return [size.values[bisect_left(size.values, value)] for value in wanted if value <= size.high]


_NO_AXIS = Axis("", ({},))


@dataclass(frozen=True)
class Slice:
    across: Axis
    up: Axis  # nameless if only one thing varies
    held: Point  # what does not vary
    rows: tuple[tuple[int, ...], ...]  # from the bottom

    def position(self, point: Point) -> tuple[int, int] | None:
        column, row = self.across.index(point), self.up.index(point)
        return None if column is None or row is None or not self.held.items() <= point.items() else (column, row)

    @property
    def shown(self) -> set[int]:
        return {each for row in self.rows for each in row}


class Slicer:
    def __init__(self, declared: Declared, cells: Sequence[Cell]) -> None:
        parts = {name: getattr(declared, name) for name in ("sizes", "where", "context_parallel", "first")}
        self.range = Range(Config(declared.folder, Reference("", ""), ListInput(()), **parts))
        self._cells = cells
        self._conditions = [(at, all_of(cell.conditions)) for at, cell in enumerate(cells)]
        # A cell that lies within an earlier one, such as the diagonal of equal sizes, would never show.
        hidden = [at for at, cell in enumerate(cells) if self.serving(cell.point) not in (at, EXCLUDED)]
        self._conditions.sort(key=lambda pair: pair[0] not in hidden)

    def serving(self, point: Point) -> int:
        scope = self.range.scope(point)
        if not holds(self.range.where, scope):
            return EXCLUDED
        return next((at for at, condition in self._conditions if holds(condition, scope)), HOLE)

    def slices(self, marked: Sequence[Point]) -> list[Slice]:
        """A few through one request, and then as many as it takes to show each marked point and each cell."""
        marked = [point for point in marked if point in self.range]
        compiled = {at: cell.point for at, cell in enumerate(self._cells) if cell.point in self.range}
        start = next(iter([*compiled.values(), *marked]), self.range.typical() | self.range.placements[0])
        found = [self._cut(start, *pair) for pair in self._pairs([*marked, start])[:_MAX_OPENING]]
        for point in marked:
            if len(found) < MAX_SLICES and not any(each.position(point) for each in found):
                found.append(self._richest(point, marked, found))
        for at, point in compiled.items():
            if len(found) < MAX_SLICES and not any(at in each.shown for each in found):
                cut = self._richest(point, marked, found)
                found += [cut] if at in cut.shown else []
        return [each for each in found if each.shown != {EXCLUDED}]

    def _pairs(self, marked: Sequence[Point]) -> list[tuple[Axis, Axis]]:
        conditions = [self.range.where, *(each for cell in self._cells for each in cell.conditions)]
        axes = [size_axis(size, conditions, marked) for size in self.range.sizes if len(size.values) > 1]
        pairs = list(combinations(axes, 2))
        if len(self.range.placements) > 1:
            ranks = _rank_axis(self.range.placements, marked)
            pairs = [*pairs[:1], *((axis, ranks) for axis in axes), *pairs[1:]]
            axes.append(ranks)
        return pairs or [(next(iter(axes), _NO_AXIS), _NO_AXIS)]

    def _richest(self, point: Point, marked: Sequence[Point], found: Sequence[Slice]) -> Slice:
        """The cut through the point that adds most, as far as its corners tell."""
        seen = {EXCLUDED}.union(*(each.shown for each in found))
        missing = [each for each in marked if not any(cut.position(each) for cut in found)]

        def gain(pair: tuple[Axis, Axis]) -> tuple[int, int]:
            corners = (Axis(axis.name, (*axis.ticks[:3], axis.ticks[-1])) for axis in pair)
            outline = Slice(*pair, _held(point, *pair), ())
            return sum(bool(outline.position(each)) for each in missing), len(self._cut(point, *corners).shown - seen)

        return self._cut(point, *max(self._pairs([*marked, point])[:_MAX_CANDIDATES], key=gain))

    def _cut(self, point: Point, across: Axis, up: Axis) -> Slice:
        rows = tuple(tuple(self.serving(point | row | column) for column in across.ticks) for row in up.ticks)
        return Slice(across, up, _held(point, across, up), rows)


def _held(point: Point, across: Axis, up: Axis) -> Point:
    return {name: value for name, value in point.items() if name not in across.ticks[0] | up.ticks[0]}
