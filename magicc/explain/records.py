"""The reports of `inspect-guards` and `fix`."""

from dataclasses import dataclass
from typing import Any, Literal

from magicc.config.records import Mode, Point
from magicc.report.records import Effect, Report


@dataclass(frozen=True)
class Order:
    """What follows when `first` is the request that compiles first."""

    first: Point
    mode: Mode
    assumes: tuple[str, ...]
    effect: Effect | None  # the worst that was seen; None if nothing went wrong or no witness was run


@dataclass(frozen=True)
class DiffRow:
    frame: str
    subject: str  # an input's size, or "guard"
    first: str
    against: str


@dataclass(frozen=True)
class Diff:
    first: Point
    against: Point
    rows: tuple[DiffRow, ...]
    merged: tuple[str, ...]  # in words, the sizes that are one symbol in only one of the compiles


@dataclass(frozen=True)
class StrictShapes:
    holds: bool | None  # None: no fault was found, but not everything could be checked
    operations: int  # the places at which a dynamic size is lined up with another size
    reason: str | None = None


@dataclass(frozen=True)
class StoredGraph:
    """An entry of Inductor's cache."""

    key: str
    file: str
    guards: tuple[str, ...]
    symbols: tuple[str, ...]  # the independent ones in its generated code
    shapes: tuple[str, ...]  # of the inputs that have a symbol


@dataclass(frozen=True, kw_only=True)
class InspectReport(Report):
    orders: tuple[Order, ...] = ()
    requests_run: int = 0
    diff: Diff | None = None
    strict_shapes: StrictShapes | None = None
    entries: tuple[StoredGraph, ...] | None = None  # for a bundle or a cache folder


@dataclass(frozen=True)
class Remedy:
    name: str
    changes: dict[str, Any]  # as for `--set`
    verdict: Literal["verified", "no better", "rejected", "baseline"]
    graphs: int | None  # None: more than the budget, or it did not compile
    assumptions: int | None = None  # causes that a first request can leave in a graph
    seconds_per_call: float | None = None
    detail: str | None = None
    diff: str | None = None  # of the user's code, for `patch -p1` in the config's folder


@dataclass(frozen=True, kw_only=True)
class FixReport(Report):
    graphs_before: int | None
    graphs_after: int | None
    remedies: tuple[Remedy, ...]
    best: str | None
    needed: bool
    written: str | None = None  # the file that `--write` changed
