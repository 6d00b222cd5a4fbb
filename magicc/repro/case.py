"""A case: a model, its settings and an ordered list of calls, with the failure that they lead to."""

from dataclasses import dataclass, field
from typing import Literal

from magicc.config.records import Config, Mode, Point
from magicc.trace.outcome import FaultKind
from magicc.trace.pins import Pins

# Beyond faults: what the last call does although it gives the right result.
FailureKind = Literal[FaultKind, "recompile", "cache-miss", "eager-fallback", "too-slow"]
Verdict = Literal["reproduced", "different", "passes", "cannot-run"]


@dataclass(frozen=True)
class FailureSignature:
    """What stays the same about a failure when its sizes or its device change."""

    kind: FailureKind
    name: str = ""
    message: str = ""  # with N for every number
    at: str | None = None  # the text of the user's line
    assumes: str | None = None  # of a recompile: true at an earlier call, and false at the last

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.name or self.kind, self.message]))


@dataclass(frozen=True)
class CaseCall:
    """One call of a case."""

    sizes: Point
    mode: Mode = "inference"
    seed: int = 0
    saved: str | None = None  # a file of arguments in the case's folder, used instead of `sizes`
    restart: bool = False  # it is the first call of a new process, over the same cache


@dataclass(frozen=True)
class RankInput:
    """What one rank of a recorded program was given for the request that failed."""

    rank: int
    arguments: str  # in words
    sizes: Point = field(default_factory=dict)
    saved: str | None = None


@dataclass(frozen=True)
class TimeLimits:
    """How fast the last call must be once it is compiled."""

    limits: dict[str, float] = field(default_factory=dict)  # seconds, by GPU model
    parity: float = 1.5  # on any other device: at most this many times eager's time
    repeats: int = 20


@dataclass(frozen=True)
class Case:
    config: Config  # its `folder` is the case's
    calls: tuple[CaseCall, ...]
    failure: FailureSignature | None = None
    about: str = ""
    pins: Pins | None = None
    timing: TimeLimits | None = None
    needs_gpu: bool = False
    seen_in: dict[str, str] = field(default_factory=dict)
    # By host, such as "H100 torch 2.11". A signature stands for a failure other than the case's own.
    expect: dict[str, Verdict | FailureSignature] = field(default_factory=dict)
    files: tuple[str, ...] = ()  # sources and saved arguments, relative to the folder
    requires: tuple[str, ...] = ()  # what a replay needs that the folder does not hold
    ranks: tuple[RankInput, ...] = ()
    # Never stored. False once a replay has passed in eager, so that shrinking cannot drift to invalid arguments.
    eager_may_fail: bool = True
