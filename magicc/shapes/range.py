"""All the points that a config declares.

Conditions name a rank's own local sizes (`video`), as `inputs` does. The whole request's sizes go by `whole(name)`.
"""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from magicc.config.records import Config, ContextParallel, Point, Size
from magicc.shapes.expr import all_of, evaluate, holds, substitute
from magicc.shapes.point import on_rank
from magicc.shapes.splits import local_size_expressions

_MODEST_STEPS = 10


def whole(name: str) -> str:
    return f"__{name}"


def as_on_rank(expression: str, parallel: ContextParallel, rank: int) -> str:
    """What `expression` is on another rank, in the same request. Only with collectives."""
    return substitute(expression, {name: on_rank(name, rank) for name in parallel.over} | {"rank": str(rank)})


class Range:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.sizes = config.sizes
        self.names = tuple(size.name for size in config.sizes)
        self.parallel = config.context_parallel
        self.where = all_of(self.over_whole(condition) for condition in config.where)
        self.placements: list[Point] = [{}]
        if self.parallel:
            self.placements = [{"cp": cp, "rank": rank} for cp in self.parallel.sizes for rank in range(cp)]
        # With collectives a process keeps one rank for life, and a graph serves only the process that traced it.
        self.has_collectives = config.has_collectives
        self.rank_conditions = [
            self.rank_condition(placement) for placement in (self.placements if self.has_collectives else [{}])
        ]
        self._first = config.first
        self.local_size_expressions = cache(self._local_size_expressions)

    @property
    def count(self) -> int:
        """The number of points, before `where` removes any."""
        return len(self.placements) * math.prod(len(size.values) for size in self.sizes)

    def with_sizes(self, more: tuple[Size, ...]) -> "Range":
        return Range(replace(self._config, sizes=(*self.sizes, *more)))

    def over_whole(self, expression: str) -> str:
        return substitute(expression, {name: whole(name) for name in self.names})

    def rank_condition(self, point: Point) -> str:
        """The condition that a request reaches the same process as this one."""
        return f"cp == {point['cp']} and rank == {point['rank']}" if self.has_collectives else "True"

    def on_every_rank(self, point: Point) -> list[Point]:
        """The request as each process that it reaches has it."""
        on_ranks = [point | placement for placement in self.placements] if self.has_collectives else [point]
        return [each for each in on_ranks if each == point or each in self]

    def local_sizes(self, point: Point) -> Point:
        """The sizes that the point's rank sees, with its `cp` and `rank`, and with collectives the others' too."""
        wholes = {whole(name): point[name] for name in self.names}
        expressions = self.local_size_expressions(point.get("cp", 1), point.get("rank", 0))
        return point | {name: evaluate(expression, wholes) for name, expression in expressions.items()}

    def scope(self, point: Point) -> Point:
        """The value of every name that a condition may use."""
        return self.local_sizes(point) | {whole(name): point[name] for name in self.names}

    def satisfies(self, point: Point, condition: str) -> bool:
        return holds(condition, self.scope(point))

    def __contains__(self, point: Point) -> bool:
        placement = {name: value for name, value in point.items() if name not in self.names}
        return (
            placement in self.placements
            and all(point.get(size.name, -1) in size.values for size in self.sizes)
            and self.satisfies(point, self.where)
        )

    def __iter__(self) -> Iterator[Point]:
        for placement in self.placements:
            for values in itertools.product(*(size.values for size in self.sizes)):
                point = dict(zip(self.names, values, strict=True)) | placement
                if self.satisfies(point, self.where):
                    yield point

    def is_point(self, point: Point) -> str:
        """A condition that holds at this point alone."""
        return all_of(f"{whole(name) if name in self.names else name} == {value}" for name, value in point.items())

    def typical(self) -> Point:
        """Where to compile. Inductor tunes a graph for the sizes that it first sees, so they should be usual ones.

        That is `first` where it gives 2 or more, or else a quarter of the way up, with no two sizes equal.
        """
        given = {name: value for name, value in (self._first or {}).items() if name in self.names and value >= 2}
        return self._distinct(max_steps=None) | given

    def modest(self) -> Point:
        """Small sizes that are still nothing special: not 0 or 1, and no two equal."""
        return self._distinct(max_steps=_MODEST_STEPS)

    def _distinct(self, max_steps: int | None) -> Point:
        point: Point = {}
        for size in self.sizes:
            start = min(len(size.values) // 4, max_steps or size.high)
            # Odd sizes are less likely to equal a width of the model.
            nearby = sorted(size.values[start : start + 16], key=lambda value: max_steps is not None and value % 2 == 0)
            point[size.name] = next(
                (value for value in nearby if value >= 2 and value not in point.values()), size.high
            )
        return point

    def draw(self, generator: random.Random) -> Point:
        """A point that ignores `where`. Small sizes get as much weight as large ones, as they hide more."""
        sizes = {size.name: _draw_value(size, generator) for size in self.sizes}
        return sizes | generator.choice(self.placements)

    def _local_size_expressions(self, cp: int, rank: int) -> dict[str, str]:
        expressions = {name: whole(name) for name in self.names}
        if self.parallel:
            lengths = [whole(name) for name in self.parallel.over]
            local_sizes = local_size_expressions(self.parallel.split, lengths, cp, rank)
            expressions.update(zip(self.parallel.over, local_sizes, strict=True))
            for other in range(self.parallel.sizes[-1] if self.has_collectives else 0):
                theirs = local_size_expressions(self.parallel.split, lengths, cp, other) if other < cp else None
                for at, name in enumerate(self.parallel.over):
                    expressions[on_rank(name, other)] = theirs[at] if theirs else "0"
        return expressions


def _draw_value(size: Size, generator: random.Random) -> int:
    count = len(size.values)
    index = int((count + 1) ** generator.random()) - 1 if generator.random() < 0.5 else generator.randrange(count)
    return size.values[min(index, count - 1)]
