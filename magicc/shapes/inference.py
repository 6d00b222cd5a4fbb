"""Guess how a guard input depends on the sizes, from its values at some points. A guess is never a proof."""

import itertools
from collections.abc import Iterator, Sequence

from magicc.config.records import Point
from magicc.shapes.expr import evaluate, holds, tidy

Observation = tuple[Point, int]


def infer_expression(seen: Sequence[Observation], likely: Sequence[str], *, varies: bool = False) -> str | None:
    """The simplest expression that gives every observed value. `likely` ones are tried before the sizes.

    `varies` says that a value seen only once is more likely a size than a constant.
    """
    first = seen[0][1]
    constant = all(value == first for _, value in seen)
    if constant and not (varies and len(seen) == 1):
        return str(first)
    bases = list(dict.fromkeys([*likely, *_combinations(list(seen[0][0]))]))
    columns = {base: column for base in bases if (column := _column(base, seen)) is not None}
    values = [value for _, value in seen]
    for base, column in columns.items():
        if column == values:
            return tidy(base)
    if constant:
        return str(first)
    for base, column in columns.items():
        # Two points fit any line, so a scaled form needs a third to vouch for it.
        if len(set(column)) >= 3:
            for scaled in _scalings(base, column, values):
                if _column(scaled, seen) == values:
                    return tidy(scaled)
    return None


def infer_by_branch(seen: Sequence[Observation], branches: Sequence[str]) -> str | None:
    """The guard input as one constant for each branch, if every branch was seen and never with two values."""
    values = [{value for local_sizes, value in seen if holds(branch, local_sizes)} for branch in branches]
    if not branches or any(len(each) != 1 for each in values):
        return None
    *earlier, (_, last) = zip(branches, (min(each) for each in values), strict=True)
    return "".join(f"{value} if {branch} else " for branch, value in earlier) + str(last)


def deciding_sizes(seen: Sequence[Observation]) -> tuple[str, ...]:
    """The fewest sizes with which the guard input takes a new value each time that they do, if there are any."""
    names, values = list(seen[0][0]), {value for _, value in seen}

    def decides(group: tuple[str, ...]) -> bool:
        pairs = {(tuple(local_sizes[name] for name in group), value) for local_sizes, value in seen}
        return len(pairs) == len({sizes for sizes, _ in pairs}) == len(values) >= 3

    for count in (1, 2, len(names)):
        # Where the calls cannot tell two groups apart, both count.
        if groups := list(filter(decides, itertools.combinations(names, count))):
            return tuple(dict.fromkeys(itertools.chain(*groups)))
    return ()


def _combinations(names: list[str]) -> Iterator[str]:
    yield from names
    sizes = [name for name in names if name not in ("cp", "rank")]
    for count in range(2, min(len(sizes), 4) + 1):
        for group in itertools.combinations(sizes, count):
            yield " + ".join(group)
            yield " * ".join(group)
    yield from (f"max({name}, 1)" for name in sizes)


def _scalings(base: str, column: list[int], values: list[int]) -> Iterator[str]:
    (low, at_low), (high, at_high) = (
        min(zip(column, values, strict=True)),
        max(zip(column, values, strict=True)),
    )
    slope = (at_high - at_low) // (high - low)
    yield f"{slope} * ({base}) + {at_low - slope * low}"
    if at_high > at_low and (divisor := round((high - low) / (at_high - at_low))) > 1:
        for shift in range(min(divisor, 64)):
            yield f"(({base}) + {shift}) // {divisor} + {at_low - (low + shift) // divisor}"


def _column(expression: str, seen: Sequence[Observation]) -> list[int] | None:
    try:
        return [evaluate(expression, local_sizes) for local_sizes, _ in seen]
    except (ArithmeticError, ValueError):
        return None
