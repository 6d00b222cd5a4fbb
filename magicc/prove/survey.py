"""What can be learned about a model before its real graphs are compiled."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from magicc.config.records import Input, ListInput, MappingInput, Mode, Point, Reference, TensorInput
from magicc.procs.job import Call
from magicc.prove import schedule
from magicc.prove.outcomes import uncacheable_finding
from magicc.prove.pinning import (
    float_inputs,
    learns_dynamism,
    setting_pins,
    varying_floats,
    varying_integers,
    varying_sources,
    with_sources,
)
from magicc.prove.sampling import stand_in, survey_program
from magicc.prove.session import Session
from magicc.report.records import Finding
from magicc.shapes.classes import zero_one_classes
from magicc.shapes.expr import all_of
from magicc.trace.outcome import Outcome
from magicc.trace.pins import Pins
from magicc.trace.records import Sample, Trace

_MAX_PAIRS = 15
_MAX_KERNEL_POINTS = 81
Request = tuple[Mode, Point]


def trace_of(session: Session, mode: Mode, point: Point, outcome: Outcome) -> Trace:
    local_sizes = session.range.local_sizes(point)
    visits = outcome.rounds if session.config.is_program or any(outcome.rounds) else ()
    rounds = tuple(
        Sample(mode, point, local_sizes, outcome.was_first and not at, each, states=() if at else outcome.states)
        for at, each in enumerate(visits)
    )
    return Trace(mode, point, local_sizes, outcome.frames, outcome.ignored_backward_guards, rounds)


def uncacheable(session: Session, outcome: Outcome) -> Finding | None:
    """A program may have requests that need no compiled code, as `generate` does for a single token."""
    has_frames = any(sample.visits for run in session.survey.runs for sample in run)
    return None if session.config.is_program and has_frames and not outcome.frames else uncacheable_finding(outcome)


def observe(session: Session, points: Sequence[Point], pins: Pins | None, backend: str = "eager") -> list[Trace]:
    """Trace each point as a first call, on a stand-in backend. Enough to see which frames run and what they get."""
    requests = list(itertools.product(session.config.modes, points))
    calls = [Call(session.range.local_sizes(point), mode, first=True, read_frames=True) for mode, point in requests]
    with session.pool(replace(session.setup(), pins=pins, backend=backend)) as pool:
        outcomes = pool.outcomes(calls)
    return [trace_of(session, *request, outcome) for request, outcome in zip(requests, outcomes, strict=True)]


def spread_points(session: Session, count: int) -> list[Point]:
    """Small, typical points in which every size differs from the other points' and from the other sizes."""
    search, points = session.search, [session.modest]
    varying = [size for size in session.range.sizes if len(size.values) > 1]
    for step in range(1, count):
        target = {
            size.name: size.values[min(3 + 2 * step * (at + 1) + step * step, len(size.values) - 1)]
            for at, size in enumerate(session.range.sizes)
        }
        wishes = [
            f"{size.name} != {session.range.local_sizes(point)[size.name]}" for size in varying for point in points
        ]
        wishes += [f"{name} > 1" for name in session.range.names]
        point = search.nearest(target, prefer=[f"0 if {wish} else 1" for wish in wishes])
        points += [point] if point is not None and point not in points else []
    return points


def branch_points(session: Session) -> list[Point]:
    """A point on each path through the `inputs` function, if it has several."""
    branches = session.signature.branches
    points = (session.search.nearest(session.modest, branch) for branch in branches if len(branches) > 1)
    return [point for point in points if point is not None]


def with_every_argument(session: Session, given: Sequence[Point]) -> list[Point]:
    """The points, and more for arguments that exist on another branch only, such as the tensors of a cache."""
    points = list(given)
    for piece in session.signature.pieces:
        seen = (session.signature.piece_at(session.range.local_sizes(point)) for point in points)
        if not any(other and piece.values.keys() <= other.values.keys() for other in seen):
            points += filter(None, [session.search.nearest(session.modest, piece.when)])
    return points


def kernel_points(session: Session, traces: Sequence[Trace]) -> list[Point]:
    """Triton builds a kernel apart for each integer argument that is 1, a multiple of 16, or neither."""
    if not any(frame.kernels for trace in traces for frame in trace.frames):
        return []
    cases = [
        (f"({each}) % 2 == 1 and ({each}) > 1", f"({each}) % 16 == 0 and ({each}) > 0", f"({each}) == 1")
        for each in session.signature.varying
    ]
    classes = map(all_of, itertools.product(*cases))
    return list(schedule.points_in(session.search, classes, _MAX_KERNEL_POINTS, session.modest))


def equal_size_points(session: Session) -> list[Point]:
    """For each pair of sizes, a typical point at which they happen to be equal."""
    search, points = session.search, []
    for first, second in itertools.islice(itertools.combinations(session.signature.varying, 2), _MAX_PAIRS):
        ordinary = [f"0 if ({each}) > 1 else 1" for each in session.signature.varying]
        point = search.nearest(session.modest, f"({first}) == ({second}) > 1", prefer=ordinary)
        points += [point] if point is not None and point not in points else []
    return points


def choose_pins(session: Session, earlier: Pins | None = None) -> Pins:
    """The pins to compile with. With `pins: off` they only stand in for what torch would learn from traffic."""
    config = session.config
    pins = setting_pins(config) if config.pins == "auto" else Pins(portable_kernels=False)
    if not learns_dynamism(config):
        return pins
    if earlier:
        return replace(pins, dynamic=earlier.dynamic)
    if config.is_program:
        survey_program(session, stand_in(session, pins), spread_points(session, 2))
        traces, samples = session.survey.traces, itertools.chain(*session.survey.runs)
        dynamic = with_sources(varying_sources(session.signature, traces), varying_integers(traces, samples))
        return replace(pins, dynamic=dynamic)
    session.progress.stage("Finding the dynamic dimensions")
    points = with_every_argument(session, spread_points(session, 2))
    is_declared = not isinstance(config.inputs, Reference)
    traces = observe(session, points[:1] if is_declared else points, pins)
    if is_declared and not all(map(_reads_only_arguments, traces)):
        traces += observe(session, points[1:], pins)
    dynamic = varying_sources(session.signature, traces)
    if floats := varying_floats(traces):
        # Where a float cannot be an input after all, torch starts its compile over, and that never hits on disk.
        hoped = replace(pins, dynamic=with_sources(dynamic, floats))
        dynamic = with_sources(dynamic, floats & float_inputs(observe(session, points, hoped, "aot_eager")))
    return replace(pins, dynamic=dynamic)


def _reads_only_arguments(trace: Trace) -> bool:
    """Then the signature says what varies, and no second trace is needed to see it."""
    return len(trace.frames) == 1 and all(
        frame.is_entry and not frame.graph_break and (guard_input.argument or guard_input.is_global_state)
        for frame in trace.frames
        for guard_input in frame.guard_inputs.values()
    )


def opening(session: Session, near: Point | None = None) -> list[Request]:
    """The first wave, which needs no guards: every class, or one point if one graph may serve them all."""
    config = session.config
    inputs, usual = config.inputs, near or session.typical
    oblivious = any(value and ("oblivious" in name or "unbacked" in name) for name, value in config.settings.items())
    may_drop_guards = config.compile is None and not session.survey.keeps_guards
    if config.guards == "dropped" or may_drop_guards:
        points = [usual if config.first is None else config.first]
    elif oblivious or isinstance(inputs, Reference) or _has_unbacked(inputs):
        points = [usual]
    else:
        classes = zero_one_classes(session.search, session.signature.varying)
        points = list(schedule.points_in(session.search, classes, max(1, config.max_graphs // len(config.modes)), near))
    return list(itertools.product(config.modes, points))


def _has_unbacked(declared: Input) -> bool:
    match declared:
        case ListInput(items):
            return any(map(_has_unbacked, items))
        case MappingInput(named):
            return any(map(_has_unbacked, named.values()))
    return isinstance(declared, TensorInput) and bool(declared.unbacked)
