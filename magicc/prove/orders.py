"""The requests that `validate` sends, and the orders that it sends them in."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from magicc.config.records import Config, Mode, Point
from magicc.prove.boundaries import EQUAL_SIZES, boundary_points
from magicc.prove.cover import Cover
from magicc.shapes.classes import class_of

MAX_GRID_RANKS = 16


@dataclass(frozen=True)
class Probe:
    point: Point
    mode: Mode
    why: str
    region: str  # the condition of the graphs that should serve it
    frames: tuple[str, ...]  # those that must run a graph
    first: bool = False  # forget the graphs of earlier requests
    is_native: bool = False


def choose_probes(cover: Cover, config: Config, random_points: int, seed: int) -> list[Probe]:
    search = cover.search
    probes: list[Probe] = []
    for mode in config.modes:
        chosen = []
        for served in cover.parts(mode):
            chosen += [(served.trace.point, "planned")] if served.trace.point in search.range else []
            conditions = [guard.text for guard in served.guards]
            chosen += boundary_points(served.search, conditions, cover.signature.varying)
        chosen += [(each, "first") for each in _firsts(cover, config)]
        chosen += [(point, "random") for point in search.random_points(random_points, seed)]
        chosen += [(point, "every rank") for point in _on_every_rank(cover)]
        for point, why in chosen:
            if not any((probe.point, probe.mode) == (point, mode) for probe in probes):
                probes += filter(None, [probe_of(cover, point, mode, why)])
    return probes


def probe_of(cover: Cover, point: Point, mode: Mode, why: str) -> Probe | None:
    """The probe for a request, or None if no graph should serve it."""
    served = cover.serving(point, mode)
    if served is None:
        return None
    return Probe(point, mode, why, served.condition, cover.frames_run(served, point))


def native_probes(cover: Cover, config: Config, random_points: int, seed: int) -> list[Probe]:
    """A package has no memory of earlier requests, so one order is enough."""
    probes = choose_probes(cover, replace(config, modes=("inference",)), random_points, seed)
    return [replace(probe, frames=(), is_native=True) for probe in probes]


def arrange(cover: Cover, config: Config, probes: Sequence[Probe], seed: int) -> dict[str, list[Probe]]:
    """Each order goes to a process of its own, and makes another kind of point the first call of every graph.

    The other points are dealt out among the orders, so each runs once.
    """
    generator = random.Random(seed)
    groups: dict[tuple[Mode, str], list[Probe]] = {}
    for probe in probes:
        groups.setdefault((probe.mode, probe.region), []).append(probe)

    def tokens(probe: Probe) -> int:
        local_sizes = cover.search.range.local_sizes(probe.point)
        return sum(local_sizes[name] for name in cover.search.range.names)

    members = list(groups.values())
    orders = {
        "smallest first": [min(group, key=tokens) for group in members],
        "largest first": [max(group, key=tokens) for group in members[::-1]],
        "equal sizes first, shuffled": [
            max(group, key=lambda probe: (probe.why == EQUAL_SIZES, generator.random()))
            for group in generator.sample(members, len(members))
        ],
    }
    rest = [probe for probe in probes if not any(probe in leaders for leaders in orders.values())]
    generator.shuffle(rest)
    led = {_class(cover, probe) for leaders in orders.values() for probe in leaders}
    followers: list[list[Probe]] = [[] for _ in orders]
    for at, probe in enumerate(rest):
        # One graph may serve sizes of 0 and 1 too, and each of those must find it when it comes first.
        starts_over = config.pins == "auto" and _class(cover, probe) not in led
        led.add(_class(cover, probe))
        followers[at % len(orders)].append(replace(probe, first=starts_over))
    firsts = _firsts(cover, config) if config.pins == "off" else []
    opener = [probe for probe in probes if probe.point in firsts]

    def rank_condition(probe: Probe) -> str:  # each change of it costs a new process
        return cover.search.range.rank_condition(probe.point)

    return {
        name: sorted([*opener, *leaders, *sorted(others, key=lambda probe: probe.first)], key=rank_condition)
        for (name, leaders), others in zip(orders.items(), followers, strict=True)
    }


def _firsts(cover: Cover, config: Config) -> list[Point]:
    return [] if config.first is None else cover.search.range.on_every_rank(config.first)


def _class(cover: Cover, probe: Probe) -> tuple[Mode, str, str]:
    return probe.mode, probe.region, class_of(cover.search.range.local_sizes(probe.point), cover.signature.varying)


def _on_every_rank(cover: Cover) -> list[Point]:
    """A usual request and the smallest one, as each rank of each CP size sees them."""
    search, declared = cover.search, cover.search.range
    requests = [search.nearest(declared.typical()), search.smallest()] if declared.parallel else []
    placed = [request | placement for request in requests if request for placement in declared.placements]
    return [point for point in placed if point["rank"] < MAX_GRID_RANKS and point in declared]
