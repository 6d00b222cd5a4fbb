"""The range of a draft: all that was recorded, the gaps in between, and as little else as possible."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from magicc.config.records import Point, Size
from magicc.shapes.expr import MAX_LENGTH, all_of, any_of, evaluate, names_in

_MAX_BUCKETS = 8
_CALLS_PER_BUCKET = 8
_UNLIKELY = 64  # a pattern is believed if chance would give it no more than once in this many recordings
_MAX_ORDERED = 8
_ROOM = 64  # characters, for what is put around a condition


def size_of(name: str, seen: Mapping[int, int], *, exact: bool = False) -> Size:
    """Draft one size's range. `seen` has the number of calls for each value."""
    values = sorted(seen)
    low, high = values[0], values[-1]
    if low == high:
        return Size(name, low, high)
    step = math.gcd(*(value - low for value in values))
    is_full = len(values) == (high - low) // step + 1
    recurs = len(values) <= _MAX_BUCKETS and min(seen.values()) >= _CALLS_PER_BUCKET
    if (exact or recurs) and not (is_full and step == 1):
        return Size(name, low, high, listed=tuple(values))
    # Multiples of something are a likelier pattern than a step that starts anywhere.
    for each, witnesses in ((step, len(values) - 2), (math.gcd(*values), len(values) - (low == 0))):
        if each ** min(witnesses, _UNLIKELY) >= _UNLIKELY:
            return Size(name, low, high, each)
    return Size(name, low, high)


def sizes_of(points: Sequence[tuple[Point, int]], names: Iterable[str], *, exact: bool) -> dict[str, Size]:
    seen: dict[str, Counter[int]] = {name: Counter() for name in names}
    for point, calls in points:
        for name in seen.keys() & point.keys():
            seen[name][point[name]] += calls
    return {name: size_of(name, values, exact=exact) for name, values in seen.items()}


def lowered(size: Size) -> Size:
    if size.listed or size.low == size.high:
        return size
    return replace(size, low=min(size.low, size.low % size.step or size.step))


def format_values(size: Size) -> str:
    if size.listed:
        return ", ".join(map(str, size.listed))
    return f"{size.low}..{size.high}" + (f" in steps of {size.step}" if size.step > 1 else "")


def within(size: Size) -> str:
    if size.listed or size.low == size.high:
        return any_of(f"{size.name} == {value}" for value in size.values)
    stepped = [f"{size.name} % {size.step} == {size.low % size.step}"] if size.step > 1 else []
    return all_of([f"{size.low} <= {size.name} <= {size.high}", *stepped])


def limits(expressions: Iterable[str], sizes: Mapping[str, Size], points: Sequence[Point]) -> Iterator[str]:
    """Conditions that keep a sum or product within what was seen, where its parts' ranges would allow more."""
    for expression in dict.fromkeys(expressions):
        names = sorted(names_in(expression))
        if len(names) > 1 and sizes.keys() >= set(names) and len(expression) < MAX_LENGTH - _ROOM:
            seen = [evaluate(expression, point) for point in points]
            reached = [evaluate(expression, corner) for corner in _corners(expression, names, sizes)]
            yield from [f"{expression} >= {min(seen)}"] if min(reached) < min(seen) else []
            yield from [f"{expression} <= {max(seen)}"] if max(reached) > max(seen) else []


def orderings(scalars: set[str], sizes: Mapping[str, Size], points: Sequence[Point]) -> Iterator[str]:
    """Conditions such as `k <= length`. An int argument is often an index, so it needs less evidence than a size."""
    for small, large in itertools.permutations(sizes if len(sizes) <= _MAX_ORDERED else (), 2):
        if sizes[small].high > sizes[large].low and all(point[small] <= point[large] for point in points):
            contested = sum(point[small] > sizes[large].low and point[large] < sizes[small].high for point in points)
            if small in scalars or 2**contested >= _UNLIKELY:
                strictly = all(point[small] < point[large] for point in points)
                yield f"{small} {'<' if strictly else '<='} {large}"


def only(points: Sequence[Point], sizes: Mapping[str, Size]) -> Iterator[str]:
    """A range of just these points, for a compile that makes a graph of each."""
    if len(sizes) > 1:
        first, *rest = sizes
        partners: dict[int, list[str]] = defaultdict(list)
        for point in points:
            partners[point[first]].append(all_of(f"{name} == {point[name]}" for name in rest))
        conditions = (any_of([f"{first} != {value}", *others]) for value, others in sorted(partners.items()))
        yield from (condition for condition in conditions if len(condition) < MAX_LENGTH - _ROOM)


def _corners(expression: str, names: Sequence[str], sizes: Mapping[str, Size]) -> list[Point]:
    """Where an expression that rises or falls with each size is least and greatest."""
    base = {name: sizes[name].high for name in names}
    falling = {
        name for name in names if evaluate(expression, base | {name: sizes[name].low}) > evaluate(expression, base)
    }
    return [
        {name: sizes[name].high if (name in falling) == least else sizes[name].low for name in names}
        for least in (True, False)
    ]
