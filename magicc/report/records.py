"""What a command found. `--json` prints these records, so a field may be added but never renamed."""

from dataclasses import dataclass, field
from typing import Literal

from magicc.codec import STORED_AS
from magicc.config.records import Config, ContextParallel, Ignore, Mode, Point, Reference, Size
from magicc.location import Location
from magicc.prove.records import Cell, Coverage
from magicc.trace.outcome import Counts, Fault
from magicc.trace.pins import Pins
from magicc.trace.tiers import FrameTier

Effect = Literal["recompile", "crash", "wrong-result", "compile-error", "unguarded"]
# From the mildest to the worst.
EFFECTS: tuple[Effect | None, ...] = (None, "recompile", "unguarded", "compile-error", "crash", "wrong-result")


@dataclass(frozen=True)
class Declared:
    model: str
    file: str | None  # the config's
    folder: str
    sizes: tuple[Size, ...] = ()
    where: tuple[str, ...] = ()
    context_parallel: ContextParallel | None = None
    first: Point | None = None
    modes: tuple[Mode, ...] = ("inference",)
    guards: Literal["kept", "dropped"] = "kept"
    ignore: tuple[Ignore, ...] = ()


def declared_in(config: Config) -> Declared:
    place = config.place("")
    return Declared(
        # A command's arguments may hold a token.
        str(config.model) if isinstance(config.model, Reference) else config.model.region or config.model.argv[0],
        place.file if place else None,
        config.folder,
        config.sizes,
        config.where,
        config.context_parallel,
        config.first,
        config.modes,
        config.guards,
        config.ignore,
    )


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    severity: Literal["error", "warning"] = "error"
    assumes: str | None = None
    witness: Point | None = None
    # the witness's sizes on its rank, under CP
    local_sizes: Point | None = field(default=None, metadata={STORED_AS: "shares"})
    mode: Mode | None = None
    effect: Effect | None = None
    seen: str | None = None  # what happened at the witness, in words
    because: str | None = None
    location: Location | None = None
    fix: str | None = None
    fault: Fault | None = None
    history: tuple[Point, ...] = ()  # the requests that the witness followed in its process
    warmed: tuple[Point, ...] = ()  # those that an earlier process compiled into its cache
    case: str | None = None  # the folder that `--save-case` wrote
    also: tuple[Point, ...] = ()  # other points at which the same was seen


@dataclass(frozen=True)
class Accepted:
    """A finding that does not fail the command."""

    finding: Finding
    by: Literal["ignore", "baseline"]
    reason: str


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


@dataclass(frozen=True, kw_only=True)
class Report:
    command: str
    findings: tuple[Finding, ...] = ()
    coverage: Coverage | None = None
    notes: tuple[str, ...] = ()  # what was skipped or could not be checked
    log: str | None = None  # the file that holds the workers' stderr
    accepted: tuple[Accepted, ...] = ()
    declared: Declared | None = None
    cells: tuple[Cell, ...] = ()  # what the graphs cover


@dataclass(frozen=True, kw_only=True)
class PlanReport(Report):
    points: tuple[Point, ...]
    range_size: int
    pins: Pins | None
    counts: Counts
    jobs: int
    seconds: float
    frames: tuple[FrameTier, ...] = ()


@dataclass(frozen=True)
class NativeSummary:
    packages: int
    coverage: Coverage | None  # of inference requests; None if there is no package, or they are those of regions
    left: tuple[str, ...] = ()  # what stays on the cached tier, and why


@dataclass(frozen=True, kw_only=True)
class WarmReport(PlanReport):
    bundle: str | None  # None if nothing was published
    unchanged: bool
    reused: int  # points taken from an earlier run
    bundle_bytes: int
    native: NativeSummary | None = None


@dataclass(frozen=True)
class Check:
    """One request that `validate` sent."""

    point: Point
    mode: Mode
    why: str
    order: str
    status: Literal["hit", "miss", "failed", "skipped"]
    compared: bool = True  # false if any value could not be compared with eager
    unjudged: tuple[str, ...] = ()  # those values and why, unless it is all of them


@dataclass(frozen=True, kw_only=True)
class ValidateReport(Report):
    bundle: str
    counts: Counts | None = None  # None if nothing could be run
    checks: tuple[Check, ...] = ()
    orders: tuple[str, ...] = ()
    native: NativeSummary | None = None
    seconds: float = 0.0
    traffic: Traffic | None = None
    frames: tuple[FrameTier, ...] = ()
