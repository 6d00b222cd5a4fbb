"""Tell whether ranks' sizes are shares of one request, split in a way that a config can name."""

from collections.abc import Sequence
from dataclasses import dataclass

from magicc.config.records import ContextParallel, Point
from magicc.config.sizes import SPLITS
from magicc.record.draft.variants import Variant
from magicc.record.records import RecordedRequest
from magicc.shapes.expr import evaluate, names_in
from magicc.shapes.splits import local_size_expressions


@dataclass(frozen=True)
class Sharing:
    parallel: ContextParallel
    requests: list[Point]  # whole ones, in the order in which they came


def find_sharing(variant: Variant, orders: Sequence[Sequence[RecordedRequest]]) -> Sharing | None:
    """`orders` has each rank's calls. Ranks that work together make their nth calls for the same request."""
    world_size = len(orders)
    together = [tuple(zip(calls, range(world_size), strict=True)) for calls in zip(*orders, strict=False)]
    together = [group for group in together if all(sent in variant.points for sent in group)]
    if not (distinct := list(dict.fromkeys(together))):
        return None
    local_sizes = {group: [variant.points[sent] for sent in group] for group in distinct}
    listed = {name for expression in variant.per_rank.values() for name in names_in(expression)}
    over = [
        name
        for name in variant.sizes
        if name in listed or any(len({point[name] for point in points}) > 1 for points in local_sizes.values())
    ]
    if not over or not all(_lists_agree(variant, group) for group in distinct):
        return None
    wholes = {
        group: points[0] | {name: sum(point[name] for point in points) for name in over}
        for group, points in local_sizes.items()
    }
    for split in SPLITS:
        expressions = [local_size_expressions(split, over, world_size, rank) for rank in range(world_size)]
        if all(
            [evaluate(expression, wholes[group]) for expression in own] == [point[name] for name in over]
            for group, points in local_sizes.items()
            for own, point in zip(expressions, points, strict=True)
        ):
            parallel = ContextParallel((world_size,), tuple(over), split, collectives=True)
            return Sharing(parallel, [wholes[group] for group in together])
    return None


def _lists_agree(variant: Variant, group: Sequence[tuple[RecordedRequest, int]]) -> bool:
    return all(
        [request.numbers[member.start] for member in ints.members]
        == [evaluate(expression, variant.points[sent] | {"rank": sent[1]}) for sent in group]
        for ints, expression in variant.per_rank.items()
        for request, _ in group
    )
