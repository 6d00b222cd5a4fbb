"""What `magicc run` found."""

from dataclasses import dataclass, field

from magicc.bundle.update import Update
from magicc.explain.compiles.records import CompilesReport
from magicc.location import Location
from magicc.record.records import RecordingSummary
from magicc.trace.tiers import FrameTier


@dataclass(frozen=True)
class RegionSeen:
    name: str
    location: Location | None
    processes: int


@dataclass(frozen=True, kw_only=True)
class RunReport(CompilesReport):
    argv: tuple[str, ...]
    status: int  # the command's own; -N if signal N ended it
    bundle: str | None
    cache: str | None
    regions: tuple[RegionSeen, ...]
    unguarded: tuple[str, ...] = ()  # the frames whose requests were checked, because their guards are dropped
    frames: tuple[FrameTier, ...] = ()
    startup: dict[str, float] = field(default_factory=dict)  # seconds by phase
    recording: RecordingSummary | None = None
    bundles: tuple[str, ...] = ()  # all of them; `bundle` is the first
    stopped: bool = False  # by SIGINT, SIGTERM or SIGHUP, whatever its status then was
    unfinished: tuple[str, ...] = ()  # the regions that were compiling when their process was stopped
    update: Update | None = None
