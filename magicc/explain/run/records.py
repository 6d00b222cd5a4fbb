"""What `magicc run` found."""

from dataclasses import dataclass

from magicc.location import Location
from magicc.record.records import RecordingSummary
from magicc.report.records import Report
from magicc.trace.outcome import Counts


@dataclass(frozen=True)
class Cause:
    reason: str  # a name from `magicc.explain.misses.reasons`
    because: str
    location: Location | None = None


@dataclass(frozen=True, kw_only=True)
class Miss:
    """Work that a warm cache would have spared."""

    reason: str
    because: str
    fix: str
    also: tuple[Cause, ...] = ()  # further differences from the nearest entry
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


@dataclass(frozen=True)
class RegionSeen:
    name: str
    location: Location | None
    processes: int


@dataclass(frozen=True, kw_only=True)
class RunReport(Report):
    argv: tuple[str, ...]
    status: int  # the command's own; -N if signal N ended it
    strict: bool
    bundle: str | None
    cache: str | None
    counts: Counts
    hits: int  # graphs that were found on disk
    misses: tuple[Miss, ...]
    regions: tuple[RegionSeen, ...]
    unguarded: tuple[str, ...] = ()  # the frames whose requests were checked, because their guards are dropped
    recording: RecordingSummary | None = None

    @property
    def is_clean(self) -> bool:
        """Whether magicc has nothing against the run. A miss counts only under `--strict`."""
        has_errors = any(finding.severity == "error" for finding in self.findings)
        return not has_errors and not (self.strict and self.counts.missed)
