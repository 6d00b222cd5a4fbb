"""What Dynamo assumed when it compiled a call. Bundles store these records."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from magicc.codec import STORED_AS, added
from magicc.config.records import Mode, Point
from magicc.location import Location

# `form` stands for all that is not a number (type, dtype, device, rank, keys), reduced to a checksum.
Trait = Literal["size", "stride", "offset", "length", "value", "form"]

# Ends a `GuardInput.argument` that is 1 if the request has the part before it, and otherwise 0.
PRESENCE = ".present"


@dataclass(frozen=True)
class GuardInput:
    """An integer that a guard reads."""

    source: str  # as Dynamo names it: L['x'].size()[0]
    trait: Trait
    value: int
    argument: str | None = None  # the same in terms of the request: args[0].size[0]
    # it belongs to the model or a global, not to the request
    is_global_state: bool = field(default=False, metadata={STORED_AS: "ambient"})
    symbol: str | None = None  # its symbolic value in the graph; None if static
    # For what a request holds and no signature measures, such as a set's members: where else an `inputs` function
    # can make it differ. On another of its branches, or at any size.
    unmeasured: Literal["branch", "size"] | None = added(None)


@dataclass(frozen=True)
class Condition:
    text: str  # an expression over the names of its frame's guard inputs
    # guard: on symbols. static: a number that was never a symbol, or stopped being one.
    # assert: checked inside the graph, so breaking it raises instead of recompiling.
    kind: Literal["guard", "static", "assert"]
    reason: Literal["duck", "zero-one", "traced", "default"] = "traced"
    location: Location | None = None


@dataclass(frozen=True)
class Broadcast:
    """An operation that stretches its first size, a dynamic one, to the second if the first is 1."""

    operation: str
    sizes: tuple[str | None, ...]  # over the frame's guard inputs; None if it depends on tensor values
    location: Location | None = None


@dataclass(frozen=True)
class Frame:
    """One compile of one Python frame."""

    name: str
    location: Location
    guard_inputs: dict[str, GuardInput] = field(metadata={STORED_AS: "quantities"})
    conditions: tuple[Condition, ...]
    has_graph: bool = True
    is_entry: bool = True  # its parameters are the request's arguments
    guarded: bool = True  # False if its guards were dropped
    key: str | None = None  # torch's cache key, where the backend has a disk cache
    result: Location | None = None  # the line of its graph's last operation
    graph_break: str | None = None
    outputs: tuple[str, ...] = ()  # symbolic sizes that it returns, over its guard inputs
    unread: tuple[str, ...] = ()  # guards that could not be turned into conditions
    ranges: dict[str, str] = field(default_factory=dict)  # of each symbol
    broadcasts: tuple[Broadcast, ...] | None = None  # None: not looked for
    kernels: tuple[str, ...] = ()  # Triton kernels that the call launched itself, not through Inductor's code
    code: str | None = added(None)  # what Dynamo converted, such as a decorator's wrapper. None: `name` is that.
    # The model's own state that its guards read, and that it changes. Each goes by its last name, such as `scale`,
    # since one object may be reached in several ways.
    reads: tuple[str, ...] = added(())
    writes: tuple[str, ...] = added(())
    callers: tuple[Location, ...] = added(())  # the user's nearest lines on the stack, unless it is the entry
    break_advice: str | None = added(None)  # the cause of `graph_break`, and its cure

    @property
    def identity(self) -> tuple[str, int | None, str | None]:
        """After a graph break, a function and its decorator are two frames with one name."""
        return self.name, self.location.line, self.code


@dataclass(frozen=True)
class Stretch:
    """Consecutive entries of a frame that were given the same numbers and ran the same graph."""

    start: int  # how often the site had been entered before
    steps: int
    values: dict[str, int]  # by source
    graph: int  # its place among the frames that the process has compiled


@dataclass(frozen=True)
class Visit:
    """What one request did at some sites. A site is a frame, with the stack and the module that it is called from."""

    frame: str
    sites: tuple[str, ...]  # several where they were all alike, as repeated blocks are
    stretches: tuple[Stretch, ...]  # a long loop's are thinned out


@dataclass(frozen=True)
class GraphState:
    """What a graph assumes of the program's own objects and of torch's modes, besides its guard inputs."""

    graph: int  # as in `Stretch`
    frame: str
    is_entry: bool
    values: dict[str, int]  # checksums, by label


@dataclass(frozen=True)
class Sample:
    """One request, as the frames saw it that do not take the request's own arguments."""

    mode: Mode
    point: Point
    local_sizes: Point
    is_first: bool  # of its process
    visits: tuple[Visit, ...]
    number: int = 0  # its turn in the survey, over all processes
    states: tuple[GraphState, ...] = added(())  # of the graphs that it compiled
    is_on_backend: bool = added(False)  # surveyed on the program's own backend, and not on a stand-in


@dataclass(frozen=True)
class Trace:
    """The frames that a request compiles when it is the first of a process, and for a program when it is repeated."""

    mode: Mode
    point: Point
    local_sizes: Point = field(metadata={STORED_AS: "shares"})
    frames: tuple[Frame, ...]
    ignored_backward_guards: int = 0
    rounds: tuple[Sample, ...] = added(())  # the request each time that it was sent
    # Other requests, in the order of each process. One trace holds them for all.
    survey: tuple[tuple[Sample, ...], ...] = added(())


def survey_in(traces: Iterable[Trace]) -> tuple[tuple[Sample, ...], ...]:
    """Bundles that were merged have one each, of which the longest is the most settled."""
    return max((trace.survey for trace in traces), key=lambda runs: sum(map(len, runs)), default=())


@dataclass(frozen=True)
class Traces:
    traces: tuple[Trace, ...]


@dataclass(frozen=True)
class Piece:
    """The guard inputs of the arguments as expressions over the sizes, wherever `when` holds."""

    when: str
    values: dict[str, str]
