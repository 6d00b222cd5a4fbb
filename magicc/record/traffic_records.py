"""How much of a recording a bundle covers."""

from dataclasses import dataclass
from typing import Literal

from magicc.shapes.point import Mode, Point


@dataclass(frozen=True)
class TrafficCount:
    requests: int = 0
    shapes: int = 0  # distinct requests


@dataclass(frozen=True)
class Stray:
    """A recorded request that the bundle is not known to serve."""

    status: Literal["uncovered", "unmatched"]
    requests: int
    arguments: str  # in words
    reason: str
    mode: Mode
    sizes: Point | None = None  # the rank's local sizes, under CP; None if it is unmatched
    rank: int | None = None


@dataclass(frozen=True)
class Traffic:
    recording: str
    region: str
    share: float  # covered requests over all those of the region, from 0 to 1
    recorded: TrafficCount
    covered: TrafficCount  # in the declared range, and some graph's guards hold
    uncovered: TrafficCount
    unmatched: TrafficCount  # no sizes make the config's inputs into these arguments
    strays: tuple[Stray, ...] = ()  # the commonest of each status
    notes: tuple[str, ...] = ()
