"""Choose which points to compile next, so that many compile at once and the choice never depends on timing.

A wave has one point for each class that Dynamo is expected to compile apart. The expectation only saves time: the
cover is always judged by the guards that came back.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from magicc.config.records import Mode, Point
from magicc.prove.binding import Bound
from magicc.prove.cover import Cover, Served
from magicc.shapes.classes import class_of, value_classes, zero_one_classes
from magicc.shapes.expr import all_of, fixed_value, negate
from magicc.shapes.search import Search

MAX_PROBES = 64
_GRAPHS_THAT_SHOW_IT = 3  # graphs that fix one expression, before the rest are assumed to


@dataclass(frozen=True)
class Specialization:
    """Graphs that differ only in the value at which a guard fixes one expression."""

    expression: str
    guard: Bound
    region: str  # their other conditions
    graphs: tuple[Served, ...]


def points_in(search: Search, classes: Iterator[str], limit: int, near: Point | None = None) -> Iterator[Point]:
    typical = near or search.range.typical()
    for condition in itertools.islice(classes, limit):
        if (point := search.nearest(typical, condition)) is not None:
            yield point


def uncovered_points(cover: Cover, mode: Mode, avoid: str, limit: int, near: Point | None) -> Iterator[Point]:
    search, outside = cover.search, all_of([cover.outside(mode), avoid])
    for specialization in specializations(cover, mode):
        remaining = list(
            itertools.islice(
                value_classes(search, specialization.expression, all_of([specialization.region, outside])), limit + 1
            )
        )
        if remaining:
            # With more values than the budget allows, see first whether the specialization holds at the extremes.
            return points_in(search, iter(remaining), 2 if len(remaining) > limit else limit, near)
    return points_in(search, zero_one_classes(search, cover.signature.varying, outside), limit, near)


def endless_specialization(cover: Cover, mode: Mode, avoid: str, spare: int) -> Specialization | None:
    """A specialization that holds even for the largest request, with more values still to come than `spare` graphs."""
    search, outside = cover.search, all_of([cover.outside(mode), avoid])
    for specialization in specializations(cover, mode):
        largest = search.largest(specialization.region, avoid)
        if (
            len(specialization.graphs) >= _GRAPHS_THAT_SHOW_IT
            and largest
            and cover.serving(largest, mode) in specialization.graphs
        ):
            remaining = value_classes(search, specialization.expression, all_of([specialization.region, outside]))
            if len(list(itertools.islice(remaining, spare + 1))) > spare:
                return specialization
    return None


def specializations(cover: Cover, mode: Mode) -> list[Specialization]:
    groups: dict[tuple[str, str], list[tuple[Served, Bound]]] = defaultdict(list)
    for served in cover.parts(mode):
        fixed = {guard: pair[0] for guard in _by_text(served) if (pair := fixed_value(guard)) and pair[1] > 1}
        if fixed:
            first = next(iter(fixed))
            region = all_of([*served.rank_condition, *(text for text in _by_text(served) if text not in fixed)])
            groups[fixed[first], region].append((served, _by_text(served)[first]))
    return [
        Specialization(expression, members[-1][1], region, tuple(served for served, _ in members))
        for (expression, region), members in groups.items()
        if len(members) > 1
    ]


def unvisited_classes(cover: Cover, mode: Mode, avoid: str, near: Point | None) -> Iterator[Point]:
    """Covered points that may still trace to another key: sizes of 0 and 1 steer Dynamo without leaving a guard."""
    varying = cover.signature.varying
    traced = [served for served in cover.served if served.trace.mode == mode]
    visited = [all_of([*served.rank_condition, class_of(served.trace.local_sizes, varying)]) for served in traced]
    fresh = all_of([avoid, *map(negate, visited)])
    most = MAX_PROBES * len(cover.search.range.rank_conditions)
    return points_in(cover.search, zero_one_classes(cover.search, varying, fresh), most, near)


def _by_text(served: Served) -> dict[str, Bound]:
    # Where two guards say the same, the one with a line of its own explains it better.
    ordered = sorted(served.guards, key=lambda guard: guard.origin.reason == "traced")
    return {guard.text: next(other for other in ordered[::-1] if other.text == guard.text) for guard in served.guards}
