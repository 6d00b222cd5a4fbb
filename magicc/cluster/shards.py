"""Cut the range into parts that machines can compile without talking to each other.

Each machine traces the range without a backend, which finds the same cells in the same order anywhere, and the cells
are dealt out in turn. A shard owns its cells' regions, and so any hole that the real backend's guards open in them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from magicc.bundle.records import Shard
from magicc.codec import digest
from magicc.config.records import Mode, Point
from magicc.prove.cover import Cover
from magicc.prove.planner import Planner
from magicc.prove.session import Session
from magicc.prove.survey import Request, opening
from magicc.report.records import Finding
from magicc.shapes.expr import all_of, any_of, negate
from magicc.shapes.point import plural
from magicc.trace.pins import Pins
from magicc.trace.records import Trace


@dataclass(frozen=True)
class ShardPart:
    shard: Shard
    first_wave: list[Request]
    within: dict[Mode, str]
    findings: list[Finding]
    notes: list[str]


@dataclass(frozen=True)
class _Cell:
    mode: Mode
    region: str
    point: Point


def part_of(session: Session, shard: Shard, pins: Pins, known: Sequence[Trace]) -> ShardPart:
    """This shard's part of the range. `known` traces can save tracing, but never change how the range is split."""
    modes, search = session.config.modes, session.search
    covered = Cover(search, session.signature, known)
    if all(search.any(covered.outside(mode)) is None for mode in modes):
        return ShardPart(shard, [], dict.fromkeys(modes, "False"), [], [])
    setup = replace(session.setup(), pins=pins, backend="eager")
    traced = Planner(session, setup).run(opening(session), probes=0, title="Tracing, to split the work")
    # No shard could tell this from its own graphs.
    over_budget = [finding for finding in traced.findings if finding.code == "graph-budget"]
    cells = [] if over_budget else [cell for mode in modes for cell in _cells(session, traced.cover, mode)]
    own = cells[shard.index - 1 :: shard.count]
    idle = [f"the range has {plural(len(cells), 'cell')} for {shard.count} shards, and this one gets none"]
    return ShardPart(
        replace(shard, split=digest([(cell.mode, cell.point) for cell in cells])[:16]),
        [(cell.mode, cell.point) for cell in own],
        {mode: any_of(cell.region for cell in own if cell.mode == mode) for mode in modes},
        over_budget,
        [] if own or over_budget else idle,
    )


def _cells(session: Session, cover: Cover, mode: Mode) -> list[_Cell]:
    """Regions that do not overlap and leave nothing out. The last is whatever failed to trace."""
    traced = [(served.condition, served.trace.point) for served in cover.parts(mode)]
    cells: list[_Cell] = []
    earlier: list[str] = []
    for condition, point in [*traced, ("True", session.typical)]:
        search = session.search
        overlapping = [other for other in earlier if search.any(condition, other) is not None]
        region = all_of([condition, *map(negate, overlapping)])
        inside = point if session.range.satisfies(point, region) else search.nearest(point, region)
        cells += [] if inside is None else [_Cell(mode, region, inside)]
        earlier.append(condition)
    return cells
