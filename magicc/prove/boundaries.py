"""The points of a region at which a graph is most likely to miss, crash or be wrong."""

import itertools
from collections.abc import Iterator, Sequence

from magicc.config.records import Point
from magicc.shapes.expr import all_of, comparisons
from magicc.shapes.search import Search

EQUAL_SIZES = "equal sizes"


def boundary_points(
    search: Search, conditions: Sequence[str], guard_inputs: Sequence[str], *, far: bool = True
) -> list[tuple[Point, str]]:
    """Points at which all `conditions` hold, each with why it was chosen.

    They are as small as they can be, but for the largest and those nearest to a distant edge, which need `far`.
    """
    region = all_of(conditions)
    smallest = search.smallest(region)
    if smallest is None:
        return []
    chosen = [(smallest, "smallest")]
    for why, wanted, prefer in _wishes(search, conditions, guard_inputs, far):
        if prefer or not any(search.range.satisfies(point, wanted) for point, _ in chosen):
            point = search.nearest(smallest, region, wanted, prefer=prefer)
            if point is not None and all(point != other for other, _ in chosen):
                chosen.append((point, why))
    largest = search.largest(region) if far else None
    return chosen + ([(largest, "largest")] if largest and all(largest != point for point, _ in chosen) else [])


def _wishes(
    search: Search, conditions: Sequence[str], guard_inputs: Sequence[str], far: bool
) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """A reason, a condition to meet, and costs to make least."""
    for guard_input in dict.fromkeys([*guard_inputs, *search.range.names]):
        for value in (0, 1, 2):
            yield f"{guard_input} is {value}", f"({guard_input}) == {value}", ()
    for first, second in itertools.combinations(guard_inputs, 2):
        yield EQUAL_SIZES, f"({first}) == ({second}) > 1", ()
    for condition in conditions:
        for left, sign, right in comparisons(condition):
            # A bound of 2 or less was met above. The other side belongs to another region, whose edge it is.
            if sign != "==" and right not in ("0", "1", "2"):
                gap = f"abs(({left}) - ({right}))"
                yield f"edge of {left} {sign} {right}", "True" if far else f"{gap} <= 1", (gap,)
