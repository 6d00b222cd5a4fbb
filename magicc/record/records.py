"""A recording: what `magicc run --record` keeps of a program's compiled calls. docs/guides/record.md has the format."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from magicc.bundle.environment import Environment
from magicc.location import Location
from magicc.trace.call import Form
from magicc.trace.outcome import Fault

FORMAT = 1
HEAD_FILE = "recording.json"
RUN_REPORT = "report.json"
LOGS, VALUES, CASES = "logs", "values", "cases"
MAX_AWAITING_BACKWARD = 256  # calls to which a later backward can be tied
WITHHELD = "<withheld>"


@dataclass(frozen=True)
class Head:
    command: tuple[str, ...]
    cwd: str
    exit_status: int | None = None  # None if `magicc run` itself did not finish
    recording: int = FORMAT


@dataclass(frozen=True)
class Process:
    pid: int
    argv: tuple[str, ...]
    cwd: str
    environment: Environment
    rank: int = 0
    world_size: int = 1
    has_group: bool = False  # it has joined a process group
    env: dict[str, str] = field(default_factory=dict)  # only what steers the compiler
    python_path: tuple[str, ...] = ()
    values: bool = False
    kind: Literal["process"] = "process"


@dataclass(frozen=True)
class Importable:
    """A function that an import alone gives, with nothing that the program could have changed."""

    module: str
    name: str
    root: str | None  # the folder to import it from; None if it is installed
    compiled: bool  # the module compiles it itself


@dataclass(frozen=True)
class RecordedRegion:
    name: str
    location: Location | None = None
    options: dict[str, Any] = field(default_factory=dict)  # the keywords of torch.compile that are plain data
    parameters: tuple[str, ...] = ()  # the names of its positional arguments
    importable: Importable | None = None
    kind: Literal["region"] = "region"


@dataclass(frozen=True)
class RecordedState:
    """The process at a region's first call, and after a compile that found it changed."""

    threads: int
    settings: dict[str, Any] = field(default_factory=dict)  # those that are not torch's defaults
    unwritten: tuple[str, ...] = ()  # more of those, whose values are not plain data
    sources: dict[str, str] = field(default_factory=dict)  # the user's files, to their SHA-256
    read: tuple[str, ...] = ()  # the data files that it has opened
    written: tuple[str, ...] = ()  # those that it made itself
    kind: Literal["state"] = "state"


@dataclass(frozen=True)
class Bounds:
    """The elements of an integer or boolean tensor, in brief."""

    low: int
    high: int
    total: int | None = None  # of a vector
    ascending: bool = False  # of a vector


@dataclass(frozen=True)
class Measured:
    call: int
    bounds: tuple[Bounds | None, ...]  # for each tensor of the call
    kind: Literal["measured"] = "measured"


@dataclass(frozen=True)
class CompileBegan:
    call: int
    kind: Literal["compiling"] = "compiling"


@dataclass(frozen=True)
class Differentiable:
    """An output of this form's first result required grad."""

    form: int
    kind: Literal["differentiable"] = "differentiable"


@dataclass(frozen=True)
class BackwardBegan:
    """A call that had ended is open again, until its number ends it once more."""

    call: int
    kind: Literal["backward"] = "backward"


@dataclass(frozen=True)
class Failed:
    call: int
    fault: Fault
    kind: Literal["failed"] = "failed"


@dataclass(frozen=True)
class LogGap:
    """Something that the log lacks from here on."""

    reason: str
    kind: Literal["gap"] = "gap"


Event = (
    Process
    | RecordedRegion
    | Form
    | RecordedState
    | Measured
    | CompileBegan
    | Differentiable
    | BackwardBegan
    | Failed
    | LogGap
)


@dataclass(frozen=True)
class Line:
    event: Event


@dataclass(frozen=True)
class RegionSummary:
    name: str
    calls: int
    shapes: int  # distinct requests
    compiled: int  # calls that were traced
    failed: int
    ranks: tuple[int, ...]


@dataclass(frozen=True)
class SavedCase:
    folder: str
    region: str
    rank: int | None  # None if the program has no ranks
    failure: str
    calls: int
    values: bool  # it has the failing call's tensors
    requires: tuple[str, ...] = ()  # what a replay needs that is not in the folder
    data: tuple[str, ...] = ()  # the data files that are in it


@dataclass(frozen=True)
class RecordingSummary:
    folder: str
    processes: int
    regions: tuple[RegionSummary, ...] = ()
    cases: tuple[SavedCase, ...] = ()
    notes: tuple[str, ...] = ()


class RecordedRequest(NamedTuple):
    """A call's arguments, as a reader counts them."""

    form: int  # its place among the recording's forms
    numbers: tuple[Any, ...]
