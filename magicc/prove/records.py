"""The graphs that a range needs, and how sure that is."""

from dataclasses import dataclass, field
from typing import Literal

from magicc.codec import STORED_AS
from magicc.location import Location
from magicc.shapes.point import Mode, Point

Evidence = Literal["proved", "enumerated", "sampled"]


@dataclass(frozen=True)
class Coverage:
    evidence: Evidence
    complete: bool | None  # None: no hole was found, but one may exist
    graphs: int
    samples: int | None = None  # the points that `sampled` rests on
    reason: str | None = None  # why no more than sampling was possible


@dataclass(frozen=True)
class Graph:
    id: int
    mode: Mode
    point: Point  # the request that compiled it
    conditions: tuple[str, ...]  # over the sizes (a rank's local sizes under CP)
    guards: tuple[str, ...]  # the same, over the frame's inputs
    key: str | None = None


@dataclass(frozen=True)
class Region:
    """A compiled frame with all its graphs."""

    name: str
    location: Location
    graphs: tuple[Graph, ...]


@dataclass(frozen=True)
class Cell:
    """The part of the range that one planned request covers."""

    mode: Mode
    point: Point
    local_sizes: Point = field(metadata={STORED_AS: "shares"})
    conditions: tuple[str, ...]
    graphs: tuple[int, ...]
    frames: tuple[str, ...]  # those that must run a graph
