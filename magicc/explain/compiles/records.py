"""What `run` and `explain` say of a program's compiles."""

from dataclasses import dataclass, field
from typing import Literal

from magicc.location import Location
from magicc.report.records import Finding, Report
from magicc.trace.outcome import Counts

UNTRACED = "a graph that Dynamo did not trace"  # in place of a frame, if the program calls Inductor itself


@dataclass(frozen=True)
class Cause:
    reason: str  # a name from `magicc.explain.misses.reasons`
    because: str
    location: Location | None = None


@dataclass(frozen=True)
class Changed:
    """The value whose guard failed."""

    expression: str  # in the user's names
    was: str | None  # None: torch did not say
    now: str | None
    kind: str  # a name from `magicc.explain.compiles.fixes`


@dataclass(frozen=True, kw_only=True)
class Miss:
    """Work that a warm cache, or a graph that the process already had, would have spared."""

    reason: str
    because: str
    fix: str
    changed: Changed | None = None  # if it is a recompile
    also: tuple[Cause, ...] = ()  # further differences from the nearest entry or graph
    frame: str | None = None
    location: Location | None = None
    backward: bool = False
    region: str | None = None
    call: int | None = None  # counts the region's calls in that process, from 1
    pid: int
    rank: int | None = None
    seconds: float | None = None  # None: the process ended first, or another one did the work
    counts: Counts
    nearest: str | None = None  # the key of the entry that it was compared with
    compile_id: str | None = None  # torch's, as in its logs
    cause: int | None = None  # the `id` of its entry in `causes`

    @property
    def is_bypass(self) -> bool:
        return "uncacheable" in (self.reason, *(cause.reason for cause in self.also))


@dataclass(frozen=True, kw_only=True)
class CauseSummary:
    """One thing to mend, with all that it cost."""

    id: int
    level: Literal["miss", "warning", "info"]  # info: it is intended, or the price of a hit
    code: str  # a miss's reason, or a finding's code
    message: str
    because: str
    fix: str
    location: Location | None = None
    changed: Changed | None = None
    also: tuple[str, ...] = ()
    count: int = 1  # this and `seconds` are those of the process that has most
    seconds: float = 0.0
    ranks: tuple[int, ...] = ()


Served = Literal["hit", "miss", "bypass", "no cache", "eager", "runtime"]


@dataclass(frozen=True, kw_only=True)
class CompileSummary:
    """One trace of a frame, or later work on its graph."""

    id: str
    frame: str
    location: Location | None = None
    backward: bool = False
    pid: int
    rank: int | None = None
    started: float  # seconds since the epoch
    seconds: float
    phases: dict[str, float] = field(default_factory=dict)
    served: Served
    retraced: str | None = None  # why, if the frame had been traced before
    # Of several ranks that compile alike, only the first has the following.
    guards: tuple[str, ...] = ()
    more_guards: int = 0
    source: tuple[Location, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CompilesReport(Report):
    strict: bool = False
    counts: Counts
    hits: int  # graphs that were found on disk
    misses: tuple[Miss, ...]
    causes: tuple[CauseSummary, ...] = ()  # the costliest first
    compiles: tuple[CompileSummary, ...] = ()
    started: float | None = None  # the command, in seconds since the epoch

    @property
    def unranked_findings(self) -> list[Finding]:
        """Those that are not among the causes too."""
        ranked = {cause.code for cause in self.causes if cause.level == "warning"}
        return [finding for finding in self.findings if finding.code not in ranked]

    @property
    def has_repeated_work(self) -> bool:
        """Whether `--strict` fails for a compile."""
        return self.counts.missed or any(miss.is_bypass for miss in self.misses)

    @property
    def is_clean(self) -> bool:
        """Whether magicc has nothing against the run. A miss counts only under `--strict`."""
        has_errors = any(finding.severity == "error" for finding in self.findings)
        return not has_errors and not (self.strict and self.has_repeated_work)


@dataclass(frozen=True, kw_only=True)
class ExplainReport(CompilesReport):
    path: str
    earlier: str | None = None  # what it was compared with
    processes: int = 0
    has_lookups: bool = True  # whether the file says what the caches answered
    differences: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()  # of a recording: the requests that compiled
    unknown: tuple[str, ...] = ()  # what such a file never holds

    @property
    def has_repeated_work(self) -> bool:
        """A recording without its report cannot tell a hit from a compile, so a call that was traced counts."""
        return super().has_repeated_work or (bool(self.calls) and not self.has_lookups)
