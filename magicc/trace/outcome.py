"""What happened when a request was run."""

from __future__ import annotations

from dataclasses import astuple, dataclass, field
from enum import StrEnum
from typing import Literal

from magicc.location import Location
from magicc.trace.records import Frame, GraphState, Visit
from magicc.trace.tiers import FrameStart

FaultKind = Literal[
    "crash",  # the compiled call raised
    "compile-error",
    "wrong-result",
    "model-error",  # the model fails without torch.compile too
    "out-of-memory",
    "died",  # the process ended without an answer
    "timeout",
]


class Wrong(StrEnum):
    """The names of a wrong result. Cases store them."""

    STRUCTURE = "wrong structure"
    SHAPE = "wrong shape"
    DTYPE = "wrong dtype"
    VALUE = "wrong value"
    GRADIENT = "wrong gradient"


WRONG_NUMBERS = (Wrong.VALUE, Wrong.GRADIENT)


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    name: str  # the exception's class, the signal, or what differs from eager
    message: str
    location: Location | None = None
    evidence: str | None = None  # why a wrong value is more than rounding
    enough_atol: float | None = None  # a tolerance that would accept it, if it is a near miss
    is_stray_write: bool = False  # only the compiled model changes this argument

    @property
    def is_lack_of_memory(self) -> bool:
        return self.kind == "out-of-memory" or self.name == "SIGKILL"

    def __str__(self) -> str:
        return f"{self.name}: {self.message}" if self.message else self.name


@dataclass(frozen=True)
class Counts:
    traces: int = 0
    graph_compiles: int = 0
    kernel_builds: int = 0
    autotunes: int = 0

    def __add__(self, other: Counts) -> Counts:
        return Counts(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: Counts) -> Counts:
        return self + Counts(*(-count for count in astuple(other)))

    @property
    def missed(self) -> bool:
        """Whether anything was built. A trace is the price of every hit, so it does not count."""
        return bool(self.graph_compiles or self.kernel_builds or self.autotunes)


@dataclass(frozen=True)
class Layout:
    path: str  # in the arguments
    sizes: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Outcome:
    fault: Fault | None = None
    counts: Counts = Counts()
    frames: tuple[Frame, ...] = ()  # those compiled by this call, if asked for
    ran: tuple[str, ...] = ()  # the frames whose graphs ran
    retraced: bool = False  # the same request traced again when repeated
    uncached: str | None = None  # why a compiled graph was not saved
    uncompared: str | None = None  # why values were not compared with eager
    ignored_backward_guards: int = 0
    sources: dict[str, str] = field(default_factory=dict)  # files first imported during the call
    seconds: float = 0.0
    steady_seconds: float | None = None  # the fastest repeat
    kind: Literal["outcome"] = "outcome"
    left: tuple[Layout, ...] = ()  # the tensors that the call changed or put in its arguments
    unjudged: tuple[str, ...] = ()  # each single value that was not compared with eager, and why
    rounds: tuple[tuple[Visit, ...], ...] = ()  # with `read_frames`: the frames entered by the call and each repeat
    states: tuple[GraphState, ...] = ()  # with `read_frames`: of the graphs that it compiled
    has_unguarded: bool = False  # some graph of the process has run without its guards
    was_first: bool = False  # its process had no graph before it
    starts: tuple[FrameStart, ...] = ()  # from a bundle: what served each frame that had no graph yet
