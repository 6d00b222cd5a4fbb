"""Requests that make some ranks compile while the others wait for them in a collective."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from magicc.prove.cover import Cover
from magicc.prove.outcomes import at
from magicc.report.records import Finding
from magicc.shapes.expr import any_of, negate
from magicc.shapes.point import Mode, Point
from magicc.shapes.range import Range, as_on_rank
from magicc.shapes.search import Search
from magicc.shapes.words import format_ranks


@dataclass(frozen=True)
class Uneven:
    mode: Mode
    request: Point  # on a rank that has no graph for it
    waiting: int  # a rank that has one
    first: Point | None = None  # the one request that came before, on the same rank as `request`


def uneven_after_first(cover: Cover) -> Iterator[Uneven]:
    """Find a request on which only some ranks compile, when each has just the graph of one first request."""
    groups: dict[tuple[Mode, tuple[tuple[str, int], ...]], dict[int, str]] = defaultdict(dict)
    for served in cover.served:
        point = served.trace.point
        if cover.search.range.has_collectives and all(frame.frame.guarded for frame in served.frames):
            groups[served.trace.mode, tuple((point | {"rank": 0}).items())][point["rank"]] = served.condition
    for (mode, items), conditions in groups.items():
        if uneven := _uneven(cover.search, mode, dict(items)["cp"], conditions):
            yield replace(uneven, first=dict(items) | {"rank": uneven.request["rank"]})


def uneven_in_cover(cover: Cover, modes: Sequence[Mode]) -> Iterator[Uneven]:
    """Find a request on which only some ranks compile, when each has all of its graphs."""
    declared = cover.search.range
    for mode, cp in itertools.product(modes, declared.parallel.sizes if declared.parallel else ()):
        conditions: dict[int, list[str]] = {rank: [] for rank in range(cp)}
        for served in cover.parts(mode):
            if served.trace.point["cp"] == cp:
                conditions[served.trace.point["rank"]].append(served.condition)
        covered = {rank: any_of(each) for rank, each in conditions.items()}
        if declared.has_collectives and (uneven := _uneven(cover.search, mode, cp, covered)):
            yield uneven


def uneven_finding(declared: Range, uneven: Uneven, compiling: Sequence[int] = ()) -> Finding:
    """`compiling` are all the ranks that were seen to compile, where the request was run."""
    ranks = list(compiling) or [uneven.request["rank"]]
    waiting = [rank for rank in range(uneven.request["cp"]) if rank not in ranks] if compiling else [uneven.waiting]
    finding = Finding(
        "uneven-compile",
        "one request makes some ranks compile while the others wait in a collective",
        "warning",
        effect="recompile",
        seen=f"a compile on {format_ranks(ranks)}, and none on {format_ranks(waiting)}",
        because="each rank checks its own guards, and a compile can outlast the process group's timeout",
        fix="serve every rank from a bundle that covers the range",
        history=(uneven.first,) if uneven.first else (),
    )
    return at(finding, declared, uneven.request, uneven.mode)


def _uneven(search: Search, mode: Mode, cp: int, served: Mapping[int, str]) -> Uneven | None:
    """`served` has, for each rank, the condition under which it needs no compile."""
    parallel = search.range.parallel
    assert parallel is not None
    for rank, condition in served.items():
        others = {other: as_on_rank(text, parallel, other) for other, text in served.items() if other != rank}
        rank_condition = search.range.rank_condition({"cp": cp, "rank": rank})
        if others and (request := search.smallest(rank_condition, negate(condition), any_of(others.values()))):
            waiting = next(other for other, text in others.items() if search.range.satisfies(request, text))
            return Uneven(mode, request, waiting)
    return None
