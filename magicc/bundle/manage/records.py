"""The reports of `magicc cache`, and the index of a remote."""

from dataclasses import dataclass, field

from magicc.bundle.environment import Environment, Needs
from magicc.prove.records import Coverage, Region
from magicc.report.records import Report
from magicc.shapes.point import Point


@dataclass(frozen=True)
class ListedBundle:
    path: str
    bytes: int
    last_used: float  # seconds since 1970
    model: str | None = None  # this and the rest are None if the manifest is damaged
    digest: str | None = None
    environment: Environment | None = None
    threads: int | None = None
    coverage: Coverage | None = None
    native: int | None = None  # packages


@dataclass(frozen=True)
class ListedGraph:
    """An entry of Inductor's cache."""

    key: str
    file: str
    role: str  # inference, forward or backward
    guards: tuple[str, ...]
    shapes: tuple[str, ...]
    kernels: tuple[str, ...]
    targets: tuple[str, ...]  # cpu, sm_90, gfx942
    bytes: int
    compile_seconds: float


@dataclass(frozen=True)
class ListedKernel:
    name: str
    file: str
    target: str
    bytes: int


@dataclass(frozen=True)
class ListedPackage:
    """A native graph of a bundle."""

    file: str
    point: Point  # the request that it was exported at
    guards: tuple[str, ...]
    bytes: int
    interface: str  # a digest of the arguments, output, weights and attributes that it was built for


@dataclass(frozen=True)
class Tuning:
    file: str
    choice: str
    seconds: float | None


@dataclass(frozen=True, kw_only=True)
class ListReport(Report):
    path: str
    bundles: tuple[ListedBundle, ...]
    graphs: tuple[ListedGraph, ...]
    kernels: tuple[ListedKernel, ...]
    autotuning: tuple[Tuning, ...]
    bytes: int
    seconds_saved: float  # the compile and autotuning time that the entries recorded
    native: tuple[ListedPackage, ...] = ()
    regions: tuple[Region, ...] = ()  # of a bundle, from `show`
    details: dict[str, str] = field(default_factory=dict)  # likewise


@dataclass(frozen=True)
class Difference:
    subject: str
    a: str | None
    b: str | None


@dataclass(frozen=True, kw_only=True)
class DiffReport(Report):
    a: str
    b: str
    same: bool
    differences: tuple[Difference, ...]
    shared: int  # graphs with one key and equal guards
    only_a: int
    only_b: int


@dataclass(frozen=True, kw_only=True)
class VerifyReport(Report):
    path: str
    by_checksum: int  # files
    by_structure: int  # a flipped bit in these may go unseen
    unchecked: int
    damaged: tuple[str, ...]  # missing and foreign files too
    quarantined: tuple[str, ...]


@dataclass(frozen=True)
class Collected:
    path: str
    bytes: int
    last_used: float
    why: str


@dataclass(frozen=True, kw_only=True)
class CollectReport(Report):
    path: str
    dry_run: bool
    removed: tuple[Collected, ...]
    spared: tuple[Collected, ...]  # past a limit, but in use or not only a cache
    freed_bytes: int
    kept_bytes: int


@dataclass(frozen=True, kw_only=True)
class ShipReport(Report):
    """The report of `merge`, `pack`, `unpack`, `push` and `pull`."""

    target: str
    digest: str
    environment: Environment
    files: int
    bytes: int  # of what was written: the archive or the bundle
    duplicates: int | None = None  # files that `merge` dropped


@dataclass(frozen=True, kw_only=True)
class KeyReport(Report):
    key: str
    environment: Environment


@dataclass(frozen=True)
class Offer:
    """The latest bundle that a remote holds for one environment."""

    digest: str
    needs: Needs
    threads: int
    pushed: float


@dataclass(frozen=True)
class RemoteIndex:
    offers: tuple[Offer, ...]
    format: int = 1
