"""Survey a program: send it requests on a stand-in backend until the relations of its frames are settled."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from magicc.procs.job import Call, Setup
from magicc.procs.pool import Pool
from magicc.prove.entries import HELD
from magicc.prove.program import ProgramCover, corners
from magicc.prove.session import Session
from magicc.shapes.classes import class_of
from magicc.shapes.point import Mode, Point, format_point
from magicc.trace.outcome import Outcome
from magicc.trace.pins import Pins
from magicc.trace.records import Sample, Trace

MAX_SAMPLES = 160  # for each mode
_RANDOM_POINTS = 12
_MAX_PROCESSES = 4
_ROOM = 256  # graphs for each frame, since a frame that falls back to eager gives no samples

Requests = Sequence[tuple[Mode, Point]]


def stand_in(session: Session, pins: Pins) -> Setup:
    return replace(session.setup(), pins=replace(pins, recompile_limit=_ROOM), backend="eager", surveys=True)


def survey_program(
    session: Session, setup: Setup, openers: Sequence[Point], traces: Sequence[Trace] = (), rare: Requests = ()
) -> None:
    """Add to the session's survey what it lacks.

    `openers` are typical points that differ in every size, from which torch learns at once what is dynamic.
    `rare` requests are sent to see what they leave behind for the next.
    """
    with ExitStack() as stack:
        sender = _Sender(session, setup, stack)
        for mode in session.config.modes:
            sender.send(mode, _opening(session, mode, openers), then=openers[0])
            sender.send(mode, [point for each, point in rare if each == mode], then=openers[0])
            while points := _wanted(session, mode, [trace for trace in traces if trace.mode == mode]):
                sender.send(mode, points)


def settle(
    session: Session, setup: Setup, pins: Pins, openers: Sequence[Point], traces: Sequence[Trace], rare: Requests = ()
) -> None:
    """Survey until the relations that the traces' guards depend on are settled. `setup` compiled the traces.

    A backend may hand later frames other strides or views than its stand-in. The survey then starts over on it.
    """
    survey = session.survey
    if not survey.runs:
        survey_program(session, stand_in(session, pins), openers)
    if not setup.backend and any(sample.is_on_backend for run in survey.runs for sample in run):
        session.real_survey = survey  # an earlier run's
    for mode in () if session.real_survey or setup.backend else session.config.modes:
        own, runs = [trace for trace in traces if trace.mode == mode], survey.runs_of(mode)
        if runs and ProgramCover(session.search, session.signature, own, runs).is_surprised():
            session.real_survey = replace(survey, runs=[], failed=[])
    watching = stand_in(session, pins)
    if session.real_survey:
        watching = replace(watching, backend=None, cache=setup.cache, keeps_backend=setup.keeps_backend)
    survey_program(session, watching, openers, traces, rare)


def _opening(session: Session, mode: Mode, openers: Sequence[Point]) -> list[Point]:
    search, tried = session.search, session.survey.tried(mode)
    missing = [point for point in corners(search) if point not in tried]
    if not missing:
        return []
    small = [search.nearest(session.modest, f"{name} == {value}") for name in search.range.names for value in (0, 1, 2)]
    drawn = search.random_points(_RANDOM_POINTS + HELD, seed=1)
    # Rising sizes, so that a cache which only grows shows what each request needs by itself.
    rising = sorted([*missing, *filter(None, small), *drawn[:_RANDOM_POINTS]], key=lambda point: sum(point.values()))
    # The first is not one that gets compiled, so that whatever a first request fixes for good is seen to vary.
    points = [*openers[::-1], *rising, *drawn[_RANDOM_POINTS:]]
    distinct = [point for at, point in enumerate(points) if point not in points[:at] and point not in tried]
    # The same sizes again, with other data and after larger requests, show what the sizes do not decide.
    return [*distinct[: len(distinct) - HELD], *openers, *distinct[len(distinct) - HELD :]]


def _wanted(session: Session, mode: Mode, traces: Sequence[Trace]) -> list[Point]:
    survey, names = session.survey, session.typical.keys()
    tried, runs = survey.tried(mode), survey.runs_of(mode)
    if not runs or len(tried) >= MAX_SAMPLES:
        return []
    gaps = ProgramCover(session.search, session.signature, traces, runs).gaps(read_only=bool(traces))
    distinct = {(id(gap.search), gap.condition): gap for gap in gaps}.values()
    # Thresholds first: a request that moves one would spoil the check of the whole.
    chosen = [gap for gap in distinct if gap.count < HELD] or list(distinct)[:2]
    found = [
        {name: point[name] for name in names}
        for gap in chosen
        for point in gap.search.random_points(gap.count, len(tried), gap.condition)
    ]
    return [point for at, point in enumerate(found) if point not in found[:at] and point not in tried]


class _Sender:
    """Requests that are likely to share their graphs go to one process, in order."""

    def __init__(self, session: Session, setup: Setup, stack: ExitStack) -> None:
        self._session = session
        count = min(session.jobs, _MAX_PROCESSES)
        self._pools = [stack.enter_context(session.pool(setup, at_most=1)) for _ in range(count)]
        self._runs: dict[Pool, list[Sample]] = {}
        self._lanes: dict[str, int] = {}

    def send(self, mode: Mode, points: Sequence[Point], then: Point | None = None) -> None:
        """`then` is an ordinary request for each process to end with, which shows any state that the others left."""
        session, survey = self._session, self._session.survey
        if not points:
            return
        lanes: dict[int, list[tuple[int, Point]]] = defaultdict(list)
        for number, point in enumerate(points, survey.attempts):
            lanes[self._lane(point)].append((number, point))
        for each in lanes.values():
            if then and (last := session.search.nearest(then, session.range.rank_condition(each[-1][1]))):
                each.append((0, last))  # by this number it is not taken for a request that was held out of a fit
        session.progress.stage("Watching what each frame is given", sum(map(len, lanes.values())))
        threads = ThreadPoolExecutor(len(lanes))
        try:
            sent = [threads.submit(self._send_each, self._pools[at], mode, each) for at, each in lanes.items()]
            for lane, outcomes in zip(lanes, sent, strict=True):
                for number, point, outcome in outcomes.result():
                    self._keep(self._pools[lane], mode, number, point, outcome)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _lane(self, point: Point) -> int:
        declared = self._session.range
        kind = declared.rank_condition(point) + class_of(declared.local_sizes(point), declared.names)
        lane = self._lanes.setdefault(kind, len(self._lanes))
        # The first class has the most requests, so it keeps a process to itself.
        return lane and (lane - 1) % max(1, len(self._pools) - 1) + (len(self._pools) > 1)

    def _send_each(self, pool: Pool, mode: Mode, points: list[tuple[int, Point]]) -> list[tuple[int, Point, Outcome]]:
        session, outcomes = self._session, []
        for number, point in sorted(points, key=lambda pair: session.range.rank_condition(pair[1])):
            call = Call(session.range.local_sizes(point), mode, read_frames=True, seed=number)
            outcome = pool.call(call)
            if outcome.fault and not outcome.was_first:  # a graph with no guards may have taken it
                outcome = pool.call(call)
            outcomes.append((number, point, outcome))
            session.progress.step(f"{format_point(point)}: {outcome.fault.kind if outcome.fault else 'ran'}")
        return outcomes

    def _keep(self, pool: Pool, mode: Mode, number: int, point: Point, outcome: Outcome) -> None:
        survey, local_sizes = self._session.survey, self._session.range.local_sizes(point)
        if outcome.fault:
            survey.failed.append((mode, point, outcome.fault))
            return
        if outcome.was_first or pool not in self._runs or self._runs[pool][0].mode != mode:
            self._runs[pool] = []
            survey.runs.append(self._runs[pool])
        visits, is_on_backend = outcome.rounds[0], self._session.real_survey is not None
        self._runs[pool].append(
            Sample(mode, point, local_sizes, outcome.was_first, visits, number, outcome.states, is_on_backend)
        )
        survey.keeps_guards = survey.keeps_guards is not False and not outcome.has_unguarded
        if outcome.frames:
            survey.traces.append(Trace(mode, point, local_sizes, outcome.frames))
