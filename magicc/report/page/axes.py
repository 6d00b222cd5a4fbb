"""The few values of a size that a picture shows: each small one, both sides of each bound, and a ladder up."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from magicc.config.records import Point, Size

MAX_TICKS = 40
_MAX_BOUNDS = 6
_SMALL = 9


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


def rank_axis(placements: Sequence[Point], marked: Sequence[Point]) -> Axis:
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
