"""Compile points until the solver finds none that no graph covers. `plan`, `warm` and `fix` share this loop."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from magicc.config.records import GRAPHS_PER_RANK, Config, Mode, Reference
from magicc.errors import InputError
from magicc.procs.job import Call, Setup
from magicc.procs.pool import Pool
from magicc.prove import schedule
from magicc.prove.cover import Cover
from magicc.prove.head_start import head_start
from magicc.prove.holes import assert_findings, budget_findings, hole_finding, limit_finding, unchecked_finding
from magicc.prove.outcomes import at, fault_finding, one_per_cause
from magicc.prove.records import Coverage
from magicc.prove.sampling import settle
from magicc.prove.session import Session
from magicc.prove.survey import (
    Request,
    branch_points,
    choose_pins,
    kernel_points,
    opening,
    spread_points,
    trace_of,
    uncacheable,
)
from magicc.report.records import Finding
from magicc.shapes.classes import class_of
from magicc.shapes.expr import all_of, negate
from magicc.shapes.point import Point, format_point
from magicc.trace.outcome import Counts, Outcome
from magicc.trace.pins import Pins
from magicc.trace.records import Trace

SAMPLES = 8  # further points for each mode, when the cover cannot be proved
_OUT_OF_TIME = "--budget ran out before every check was made"
UNPINNED_DOUBT = "with `pins: off`, a disk hit depends on the order of the requests"


@dataclass(frozen=True)
class Plan:
    cover: Cover
    traces: list[Trace]
    coverage: Coverage
    findings: list[Finding]
    pins: Pins | None  # what serving must apply
    counts: Counts
    sources: dict[str, str]  # the user's files that only a call imported


class Planner:
    def __init__(
        self,
        session: Session,
        setup: Setup,
        known: Sequence[Trace] = (),
        on_trace: Callable[[Trace], None] = lambda trace: None,
        modest: bool = False,
        within: Mapping[Mode, str] | None = None,
        confirmed: bool = False,
    ) -> None:
        """`known` traces have their graphs in the setup's cache. `modest` points suit graphs that nobody keeps.

        `within` is the part of the range to cover. A hole outside it makes the cover incomplete, but is no finding.
        `confirmed` says that the known traces come from a run that ended, so that it has tried other points on them.
        """
        self._within = within or dict.fromkeys(session.config.modes, "True")
        self._confirmed = len(known) if confirmed else 0
        self._near = session.modest if modest else None
        self._session = session
        self._config = session.config
        self._pins = setup.pins or Pins()
        self._setup = setup
        self._on_trace = on_trace
        self._traces = list(known)
        self._tried: list[Request] = [(trace.mode, trace.point) for trace in known]
        self._failed: list[Request] = []
        self._reused: list[Request] = []  # seen to pass the guards of the graph that should serve them
        self._findings: list[Finding] = []
        self._counts = Counts()
        self._sources: dict[str, str] = {}
        session.survey.adopt(known)
        self._update_cover()

    def run(self, first_wave: Sequence[Request], probes: int = schedule.MAX_PROBES, title: str = "Compiling") -> Plan:
        """Up to `probes` covered classes are also tried as the first request. With none, it only counts graphs."""
        stop = None
        with self._session.spread_pool(self._setup) as pool:
            self._visit(pool, self._uncovered(first_wave), title)
            confirmations = partial(self._confirmations, pool)
            extras: list[Callable[[], list[Request]]] = []
            if probes:
                extras = [partial(self._probes, probes), confirmations, confirmations, self._after_rare]
            while not (stop := self._reason_to_stop()):
                if self._is_out_of_time:
                    return self._conclude(None, is_cut_short=True)
                if probes or self._config.is_program:
                    self._survey()
                if not self._visit(pool, self._holes() or self._unsettled(), title):
                    if not extras:
                        break
                    self._visit(pool, extras.pop(0)(), "Checking other first requests")
        return self._conclude(stop)

    @property
    def _is_out_of_time(self) -> bool:
        return bool(self._tried) and time.monotonic() > self._session.options.deadline

    def _update_cover(self) -> None:
        self._traces = self._session.survey.attached(self._traces)
        self._cover = Cover(self._session.search, self._session.signature, self._traces)

    def _survey(self, rare: Sequence[Request] = ()) -> None:
        """Settle the relations of the frames that do not take the request's own arguments."""
        session = self._session
        if self._config.pins == "off" or not any(trace.rounds for trace in self._traces):
            return
        settle(session, self._setup, self._pins, spread_points(session, 2), self._traces, rare)
        if session.survey.attached(self._traces) != self._traces:
            self._update_cover()

    def _after_rare(self) -> list[Request]:
        """Survey the requests whose graphs no surveyed one needs, since they may leave state that no other does."""
        tried, satisfies = self._session.survey.tried, self._session.range.satisfies
        rare = [
            (mode, served.trace.point)
            for mode in self._cover.programs
            for served in self._cover.parts(mode)
            if not any(point == served.trace.point or satisfies(point, served.condition) for point in tried(mode))
        ]
        if rare:
            self._survey(rare)
        return []

    def _unsettled(self) -> list[Request]:
        """Requests that failed in the survey, and those that may give a free number a value that no graph accepts."""
        wanted = [(mode, point) for mode, point, fault in self._session.survey.failed if not fault.is_lack_of_memory]
        wanted += [(mode, hole.point) for mode, each in self._cover.programs.items() for hole in each.free_holes]
        allowed = [each for each in wanted if self._session.range.satisfies(each[1], self._avoid(each[0]))]
        return [each for each in allowed if each not in self._tried][: max(0, self._spare)]

    def _uncovered(self, requests: Sequence[Request]) -> list[Request]:
        return [(mode, point) for mode, point in requests if not self._cover.serving(point, mode)]

    def _avoid(self, mode: Mode) -> str:
        """Points like one that failed would fail too, and its finding speaks for them."""
        varying, declared = self._session.signature.varying, self._session.range
        failed = [class_of(declared.local_sizes(point), varying) for each, point in self._failed if each == mode]
        return all_of([self._within[mode], *map(negate, failed)])

    @property
    def _spare(self) -> int:
        config = self._config
        left = config.max_graphs - self._cover.graph_count
        # The default is so many for each rank, and a size that one rank fixes must not use up those of the others.
        return min(left, GRAPHS_PER_RANK) if config.max_graphs == config.default_max_graphs else left

    def _holes(self) -> list[Request]:
        cover, limit = self._cover, max(1, self._spare)
        waves = {
            mode: schedule.uncovered_points(cover, mode, self._avoid(mode), limit, self._near)
            for mode in self._config.modes
        }
        return [(mode, point) for mode, points in waves.items() for point in points][:limit]

    def _probes(self, most: int) -> list[Request]:
        waves = {
            mode: schedule.unvisited_classes(self._cover, mode, self._avoid(mode), self._near)
            for mode in self._config.modes
        }
        # The last classes have the most 0s and 1s.
        return [
            (mode, point)
            for mode, points in waves.items()
            for point in list(points)[-most * len(self._session.range.rank_conditions) :]
        ]

    def _confirmations(self, pool: Pool) -> list[Request]:
        """More points, where a guard may depend on the sizes in a way that one trace cannot show."""
        session = self._session
        points: Sequence[Point | None] = []
        surprises: list[Request] = []
        if self._cover.doubts():
            points = [
                *spread_points(session, 3),
                *session.search.random_points(SAMPLES, 0),
                session.search.smallest(),
                *kernel_points(session, self._traces),
            ]
        elif len(self._traces) > self._confirmed and (
            isinstance(self._config.inputs, Reference) or _reads_model_state(self._traces)
        ):
            surprises = [
                each for each in self._in_every_mode(spread_points(session, 2)) if not self._reuses(pool, each)
            ]
        return surprises + self._in_every_mode([*points, *branch_points(session)])

    def _reuses(self, pool: Pool, request: Request) -> bool:
        """Whether Dynamo's own guards accept the request where they were predicted to. That takes no trace to see."""
        mode, point = request
        if request in (*self._tried, *self._reused):
            return True
        served = self._cover.serving(point, mode)
        if served is None or not all(frame.guarded for frame in served.trace.frames):
            return False
        outcome = pool.call(Call(self._session.range.local_sizes(point), mode, history=(served.trace.local_sizes,)))
        self._counts += outcome.counts
        self._sources |= outcome.sources
        if outcome.fault or outcome.counts.traces:
            return False
        self._reused.append(request)
        return True

    def _in_every_mode(self, points: Sequence[Point | None]) -> list[Request]:
        session = self._session
        return [
            (mode, point)
            for mode, point in itertools.product(self._config.modes, points)
            if point is not None and session.range.satisfies(point, self._avoid(mode))
        ]

    def _reason_to_stop(self) -> Finding | None:
        cover = self._cover
        if finding := unchecked_finding(cover, self._config):
            return finding
        for mode in self._config.modes:
            hole = cover.search.smallest(cover.outside(mode), self._avoid(mode))
            specialization = hole and schedule.endless_specialization(cover, mode, self._avoid(mode), self._spare)
            if hole is not None and (specialization or self._spare <= 0):
                return hole_finding(cover, mode, self._avoid(mode), specialization or None, self._config.max_graphs)
        return None

    def _visit(self, pool: Pool, wave: Sequence[Request], title: str) -> bool:
        """Compile the requests that were never tried. Returns whether there were any."""
        requests = [request for at, request in enumerate(wave) if request not in (*self._tried, *wave[:at])]
        if not requests:
            return False
        session = self._session
        self._tried += requests
        calls = [
            Call(session.range.local_sizes(point), mode, first=True, read_frames=True, repeats=1)
            for mode, point in requests
        ]
        session.progress.stage(title, len(calls))
        # In later waves most graphs are in the cache already.
        with head_start(session, self._setup, [] if self._traces else calls) as helped:
            outcomes = self._compile(pool, requests, calls)
        self._counts = sum(helped, self._counts)
        for index in sorted(outcomes):
            self._absorb(pool, requests[index], calls[index], outcomes[index])
        self._update_cover()
        return True

    def _compile(self, pool: Pool, requests: Sequence[Request], calls: Sequence[Call]) -> dict[int, Outcome]:
        session, outcomes = self._session, {}
        for index, outcome in pool.run(calls, session.options.deadline):
            outcomes[index] = outcome
            if not (outcome.fault or uncacheable(session, outcome)):
                trace = trace_of(session, *requests[index], outcome)
                self._on_trace(trace)
                # The search remembers its answers, so ask about this graph while the others still compile.
                if not trace.rounds:
                    Cover(session.search, session.signature, [trace]).cells()
            verdict = outcome.fault.kind if outcome.fault else f"{outcome.seconds:.1f} s"
            session.progress.step(f"{format_point(requests[index][1])}: {verdict}")
        return outcomes

    def _absorb(self, pool: Pool, request: Request, call: Call, outcome: Outcome) -> None:
        mode, point = request
        self._counts += outcome.counts
        self._sources |= outcome.sources
        fault = outcome.fault
        if fault and fault.kind in ("crash", "compile-error"):
            eager = pool.call(replace(call, run="eager")).fault
            fault = eager if eager and eager.kind == "model-error" else fault
        if finding := fault_finding(fault) if fault else uncacheable(self._session, outcome):
            self._failed.append(request)
            self._findings.append(at(finding, self._session.range, point, mode))
        else:
            self._traces.append(trace_of(self._session, mode, point, outcome))

    def _conclude(self, stop: Finding | None, is_cut_short: bool = False) -> Plan:
        config, cover, within = self._config, self._cover, self._within
        if not self._traces and self._findings and all(finding.code == "model-error" for finding in self._findings):
            raise model_never_runs(self._session, self._findings[0])
        findings = [*one_per_cause(self._findings), *([stop] if stop else []), *assert_findings(cover)]
        # A point that was compiled and still is not covered: its guards were misread, or change with each call.
        with_holes = [mode for mode in config.modes if cover.search.any(cover.outside(mode)) is not None]
        unexplained = [mode for mode in with_holes if cover.search.any(cover.outside(mode), within[mode]) is not None]
        if is_cut_short:
            findings += [finding for mode in unexplained for finding in budget_findings(cover, mode)]
        elif unexplained and not findings:
            findings.append(hole_finding(cover, unexplained[0], within[unexplained[0]], None, None))
        pinned = config.pins == "auto"
        doubts = [doubt for doubt, holds in ((UNPINNED_DOUBT, not pinned), (_OUT_OF_TIME, is_cut_short)) if holds]
        coverage = cover.coverage(bool(findings or with_holes), doubts)
        if not pinned and (warning := limit_finding(cover, self._session.built.recompile_limit)):
            findings.append(warning)
        return Plan(
            cover,
            self._traces,
            coverage,
            findings,
            self._served_pins() if pinned else None,
            self._counts,
            self._sources,
        )

    def _served_pins(self) -> Pins:
        frames = {frame.name: () for trace in self._traces for frame in trace.frames}
        busiest = self._cover.busiest_frame()
        # The room that torch gives by default stays free for requests outside the range.
        limit = (busiest[1] if busiest else 0) + Pins().recompile_limit
        return replace(self._pins, dynamic=frames | self._pins.dynamic, recompile_limit=limit)


def model_never_runs(session: Session, finding: Finding) -> InputError:
    place = finding.location
    return InputError(
        "user-code",
        f"the model fails on these inputs without torch.compile: {finding.seen}",
        location=session.config.place("program" if session.config.is_program else "inputs"),
        context=[f"at {format_point(finding.witness or {})}", *([f"{place}  {place.text}"] if place else [])],
        hint="the function that `program` returns must serve every request in `sizes`, given as keywords"
        if session.config.is_program
        else "make `inputs` match the arguments, shapes and dtypes that the model takes",
    )


def _reads_model_state(traces: Sequence[Trace]) -> bool:
    """Whether a shape guard mixes the request with a number of the model's, which a call may change."""
    return len(traces) == 1 and any(
        guard_input.is_global_state and guard_input.trait == "value"
        for frame in traces[0].frames
        for guard_input in frame.guard_inputs.values()
    )


def count_graphs(
    session: Session, config: Config, backend: str, *, broadcasts: bool = False, pins: Pins | None = None
) -> Plan:
    """The real backend may add guards, and so need more graphs than this, but never fewer."""
    variant = session.variant(replace(config, guards="kept"))
    pins = pins or choose_pins(variant)
    setup = replace(variant.setup(), pins=pins, backend=backend, broadcasts=broadcasts, diagnose=True)
    return Planner(variant, setup, modest=True).run(opening(variant, variant.modest), probes=0)
