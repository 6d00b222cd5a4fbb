"""Lay a program's compiles out in time, and group them by frame."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from magicc.explain.compiles.records import CompilesReport, CompileSummary

MAX_LANES, MAX_BARS, MAX_FRAMES, MAX_TRACES = 24, 200, 100, 12
_IDLE_SHARE = 0.12  # of the compile time; a longer pause is drawn this wide


@dataclass(frozen=True)
class Bar:
    compile: CompileSummary
    left: float  # in percent
    width: float
    at: float  # seconds since the start


@dataclass(frozen=True)
class Lane:
    label: str
    bars: list[Bar]
    seconds: float
    undrawn: int


@dataclass(frozen=True)
class Pause:
    left: float
    width: float
    seconds: float


@dataclass(frozen=True)
class FrameCompiles:
    name: str
    compiles: list[CompileSummary]

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.compiles)


class Timeline:
    """A service may compile hours after its start, so long pauses are shortened."""

    def __init__(self, report: CompilesReport) -> None:
        timed = sorted((each for each in report.compiles if each.started), key=lambda each: each.started)
        self.origin = min(report.started or timed[0].started, timed[0].started) if timed else 0.0
        spans = list(_busy(timed))
        self.seconds = spans[-1][1] - self.origin if spans else 0.0
        longest_pause = _IDLE_SHARE * sum(end - start for start, end in spans)
        self._shifts: list[tuple[float, float]] = []  # from this time on, so much is left out
        cuts, reached, left_out = [], self.origin, 0.0
        for start, end in spans:
            if start - reached > longest_pause:
                cuts.append((reached - self.origin - left_out, start - reached))
                left_out += start - reached - longest_pause
                self._shifts.append((start, left_out))
            reached = end
        self._scale = 100 / max(self.seconds - left_out, 1e-6)
        self.pauses = [Pause(at * self._scale, longest_pause * self._scale, seconds) for at, seconds in cuts[:MAX_BARS]]
        processes = defaultdict(list)
        for each in timed:
            processes[-1 if each.rank is None else each.rank, each.pid].append(each)
        lanes = [
            self._lane(f"rank {rank}" if rank >= 0 else f"process {pid}", compiles)
            for (rank, pid), compiles in sorted(processes.items())
        ]
        self.processes = lanes if len(lanes) > 1 else []
        self.slowest = max(lanes, key=lambda lane: lane.seconds).label if self.processes else None
        slowest = max(processes.values(), key=lambda compiles: sum(each.seconds for each in compiles), default=[])
        self.frames = [self._lane(frame.name, frame.compiles) for frame in _by_frame(slowest)]

    def _lane(self, label: str, compiles: Sequence[CompileSummary]) -> Lane:
        bars = []
        for each in compiles[:MAX_BARS]:
            left_out = max((shift for since, shift in self._shifts if since <= each.started), default=0.0)
            at = each.started - self.origin
            bars.append(Bar(each, (at - left_out) * self._scale, each.seconds * self._scale, at))
        return Lane(label, bars, sum(each.seconds for each in compiles), len(compiles) - len(bars))


def frames_of(report: CompilesReport) -> list[FrameCompiles]:
    """The costliest first. A compile that several processes made is listed once."""
    distinct: dict[tuple[object, ...], CompileSummary] = {}
    for each in report.compiles:
        distinct.setdefault((each.frame, each.id, each.backward, each.served, each.retraced), each)
    return sorted(_by_frame(list(distinct.values())), key=lambda frame: -frame.seconds)


def _by_frame(compiles: Sequence[CompileSummary]) -> list[FrameCompiles]:
    frames = defaultdict(list)
    for each in compiles:
        frames[each.frame].append(each)
    return [FrameCompiles(name, each) for name, each in frames.items()]


def _busy(compiles: Sequence[CompileSummary]) -> Iterator[tuple[float, float]]:
    """The spans in which any process compiled."""
    span = None
    for each in compiles:
        if span and each.started > span[1]:
            yield span
            span = None
        end = each.started + each.seconds
        span = (span[0], max(span[1], end)) if span else (each.started, end)
    if span:
        yield span
