"""The graphs that a range needs, and how sure that is."""

from dataclasses import dataclass, field
from typing import Literal

from magicc.codec import STORED_AS, added
from magicc.location import Location
from magicc.shapes.point import Mode, Point

Evidence = Literal["proved", "enumerated", "inferred", "sampled", "recorded"]


@dataclass(frozen=True)
class Relation:
    """How a number that a frame is given follows from the sizes. It was fitted to requests, not proved."""

    frame: str
    source: str  # in the frame's own names, or `entered` for whether or how often it is called
    expression: str
    samples: int  # the requests that it holds for
    held: int  # those among them that it was not fitted to


@dataclass(frozen=True)
class Coverage:
    evidence: Evidence
    complete: bool | None  # None: no hole was found, but one may exist
    graphs: int
    samples: int | None = None  # the points that `sampled` or `inferred` rests on
    reason: str | None = None  # why no more than sampling was possible
    relations: tuple[Relation, ...] = added(())  # those that `inferred` rests on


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
