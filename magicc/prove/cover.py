"""Which part of the range a set of traces covers, and with how many graphs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from magicc.config.records import Mode, Point
from magicc.prove.binding import Binder, Bound, BoundFrame, unseen_code
from magicc.prove.program import ProgramCover
from magicc.prove.records import Cell, Coverage, Graph, Region
from magicc.prove.signature import Signature
from magicc.shapes.expr import all_of, negate
from magicc.shapes.search import Search
from magicc.trace.records import Trace, survey_in


@dataclass(frozen=True)
class Served:
    """The requests that reuse every graph of one trace."""

    trace: Trace
    frames: tuple[BoundFrame, ...]
    guards: tuple[Bound, ...]  # those that some declared point breaks
    graphs: tuple[int, ...]
    is_new: bool  # it has a graph that no earlier trace has, or is the first of its process to need it
    search: Search = field(compare=False)  # over the requests that can reach the process that traced it

    @property
    def rank_condition(self) -> tuple[str, ...]:
        declared = self.search.range
        return (declared.rank_condition(self.trace.point),) if declared.has_collectives else ()

    @property
    def condition(self) -> str:
        return all_of([*self.rank_condition, *(guard.text for guard in self.guards)])


class Cover:
    def __init__(
        self, search: Search, signature: Signature, traces: Sequence[Trace], observed: Sequence[Trace] = ()
    ) -> None:
        """`observed` traces cover nothing; they only help to infer what a graph break passes on."""
        self.search = search
        self.signature = signature
        self.binder = Binder(signature, [*traces, *observed])
        self.programs: dict[Mode, ProgramCover] = {}
        for mode in dict.fromkeys(trace.mode for trace in traces if trace.rounds):
            own = [trace for trace in traces if trace.mode == mode]
            if survey := [run for run in survey_in(traces) if run[0].mode == mode]:
                self.programs[mode] = ProgramCover(search, signature, own, survey)
        self._graphs: list[tuple[Graph, BoundFrame]] = []
        self._on_ranks: set[tuple[str, int]] = set()
        self.served = [self._add(trace) for trace in traces]

    @property
    def graph_count(self) -> int:
        return sum(frame.frame.has_graph for _, frame in self._graphs)

    def busiest_frame(self) -> tuple[BoundFrame, int] | None:
        """The frame that is compiled most often, which is what torch's recompile limit counts."""
        counts = Counter(frame.frame.identity for _, frame in self._graphs)
        for key, count in counts.most_common(1):
            return next(f for _, f in self._graphs if f.frame.identity == key), count
        return None

    def parts(self, mode: Mode) -> list[Served]:
        """The distinct regions that are covered."""
        return list({served.condition: served for served in self.served[::-1] if served.trace.mode == mode}.values())[
            ::-1
        ]

    def outside(self, mode: Mode) -> str:
        return all_of(negate(served.condition) for served in self.parts(mode))

    def serving(self, point: Point, mode: Mode) -> Served | None:
        satisfies = self.search.range.satisfies
        return next((served for served in self.parts(mode) if satisfies(point, served.condition)), None)

    def frames_run(self, served: Served, point: Point) -> tuple[str, ...]:
        """The frames in which a request that `served` accepts must run a graph."""
        program = self.programs.get(served.trace.mode)
        entered = program.frames_at(point) if program else None
        frames = [frame for frame in served.trace.frames if frame.has_graph]
        return tuple(frame.name for frame in frames if entered is None or frame.is_entry or frame.name in entered)

    def blocker(self, point: Point, mode: Mode) -> Bound | None:
        """The guard that keeps an uncovered point from the graphs that come nearest to serving it."""
        broken = [
            [guard for guard in served.guards if not self.search.range.satisfies(point, guard.text)]
            for served in self.parts(mode)
            if self.search.range.satisfies(point, all_of(served.rank_condition))
        ]
        nearest = min(broken, key=len, default=[])
        return min(nearest, key=lambda guard: guard.origin.reason != "traced", default=None)

    def doubts(self) -> list[str]:
        """Every reason why "no uncovered point" would not be a proof."""
        doubts = [self.signature.doubt, *_changing_state([served.trace for served in self.served])]
        doubts += [doubt for served in self.served for frame in served.frames for doubt in frame.doubts]
        doubts += [doubt for program in self.programs.values() for doubt in program.doubts()]
        if any(served.trace.ignored_backward_guards for served in self.served):
            doubts.append("a backward graph was compiled late, and torch did not keep its guards")
        doubts += [
            f"the model launches the Triton kernel {kernel} itself, and no guard says when Triton builds it again"
            for served in self.served
            for frame in served.trace.frames
            for kernel in frame.kernels
        ]
        return list(dict.fromkeys(filter(None, [*doubts, self.search.any_doubt])))

    def coverage(self, has_hole: bool, more_doubts: Sequence[str] = (), samples: int | None = None) -> Coverage:
        if doubts := [*self.doubts(), *more_doubts]:
            samples = len(self.served) if samples is None else samples
            return Coverage("sampled", False if has_hole else None, self.graph_count, samples, doubts[0])
        if self.programs:
            relations = tuple(each for program in self.programs.values() for each in program.relations())
            count = sum(program.samples for program in self.programs.values())
            return Coverage("inferred", not has_hole, self.graph_count, count, relations=relations)
        enumerated = self.search.enumerated or self.signature.enumerated
        return Coverage("enumerated" if enumerated else "proved", not has_hole, self.graph_count)

    def cells(self, every: bool = False) -> tuple[Cell, ...]:
        """`every` adds those that only combine the graphs of others, so need no request of their own."""
        return tuple(
            Cell(
                served.trace.mode,
                served.trace.point,
                served.trace.local_sizes,
                (*served.rank_condition, *served.search.essential([guard.text for guard in served.guards])),
                served.graphs,
                tuple(dict.fromkeys(frame.name for frame in served.trace.frames if frame.has_graph)),
            )
            for served in self.served
            if served.is_new or (every and served in self.parts(served.trace.mode))
        )

    def regions(self) -> tuple[Region, ...]:
        regions: dict[tuple[str, int | None], Region] = {}
        for graph, bound in self._graphs:
            if (frame := bound.frame).has_graph:
                region = regions.get((frame.name, frame.location.line), Region(frame.name, frame.location, ()))
                regions[frame.name, frame.location.line] = replace(region, graphs=(*region.graphs, graph))
        return tuple(regions.values())

    def _add(self, trace: Trace) -> Served:
        frames, before = self.binder.bind(trace), len(self._on_ranks)
        if program := self.programs.get(trace.mode):
            watched = [program.bind(trace, at) for at in range(len(frames))]
            frames = tuple(new or _surveyed(old) for new, old in zip(watched, frames, strict=True))
        rank_condition = self.search.range.rank_condition(trace.point)
        search = self.search.within(rank_condition)
        guards = [[guard for guard in frame.guards if not search.always(guard.text)] for frame in frames]
        ids = [self._graph_id(trace, *pair) for pair in zip(frames, guards, strict=True)]
        graphs = tuple(id_ for id_, frame in zip(ids, frames, strict=True) if frame.frame.has_graph)
        every_guard = tuple(guard for group in guards for guard in group)
        if program:
            own = [guard for new, group in zip(watched, guards, strict=True) if not new for guard in group]
            distinct = {(guard.text, id(guard.origin)): guard for guard in program.guards(trace)}
            every_guard = (*own, *(guard for guard in distinct.values() if not search.always(guard.text)))
        self._on_ranks |= {(rank_condition, id_) for id_ in ids}
        return Served(trace, frames, every_guard, graphs, len(self._on_ranks) > before, search)

    def _graph_id(self, trace: Trace, bound: BoundFrame, guards: list[Bound]) -> int:
        conditions, frame = tuple(dict.fromkeys(guard.text for guard in guards)), bound.frame
        is_loaded = frame.key is None and not frame.guarded  # from the one slot of another backend's cache
        for graph, other in self._graphs:
            if (
                (graph.mode, graph.key) == (trace.mode, graph.key if is_loaded else frame.key)
                and (other.frame.identity, other.untied) == (frame.identity, bound.untied)
                and self._is_same_graph(graph, trace, conditions)
            ):
                return graph.id
        over_inputs = tuple(dict.fromkeys(guard.guard for guard in bound.guards))
        graph = Graph(len(self._graphs) + 1, trace.mode, trace.point, conditions, over_inputs, frame.key)
        self._graphs.append((graph, bound))
        return graph.id

    def _is_same_graph(self, graph: Graph, trace: Trace, conditions: Sequence[str]) -> bool:
        """Given the same frame and key."""
        declared, rank_condition = self.search.range, self.search.range.rank_condition(trace.point)
        if declared.rank_condition(graph.point) != rank_condition:
            return graph.key is not None  # only the key says that two ranks share a graph
        theirs = all_of(graph.conditions)
        return declared.satisfies(trace.point, theirs) and self.search.within(rank_condition).equivalent(
            theirs, all_of(conditions)
        )


def _changing_state(traces: Sequence[Trace]) -> list[str]:
    """Each request is traced in one state of the model, so the cover says nothing of the others."""
    frames = [frame for trace in traces for frame in trace.frames if frame.is_entry]
    read = {name for frame in frames for name in frame.reads}
    return [
        f"{frame.name} changes `{name}`, which a guard reads, so a request's graph depends on earlier requests"
        for frame in frames
        for name in frame.writes
        if name in read
    ]


def _surveyed(bound: BoundFrame) -> BoundFrame:
    """The survey has seen where the code after a frame leads. A frame with no graph has nothing that could miss."""
    settled = unseen_code(bound.frame) if bound.frame.is_entry or bound.frame.has_graph else bound.doubts
    return replace(bound, doubts=tuple(doubt for doubt in bound.doubts if doubt not in settled))
