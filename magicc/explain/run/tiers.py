"""The tier that served each frame of a command, and where its start went."""

from collections.abc import Iterable, Sequence

from magicc.explain.compiles.records import CompileSummary
from magicc.trace.events import Startup
from magicc.trace.tiers import TIERS, FrameStart, FrameTier

_PHASES = ("program", "bundle", "saved graphs", "tracing", "compiler", "first calls")


def frames_of(starts: Sequence[tuple[int, FrameStart]], compiles: Sequence[CompileSummary]) -> tuple[FrameTier, ...]:
    """`starts` come with their process. `graphs` is the most that one process used."""
    reasons = {start.frame: start.why for _, start in starts if start.tier == "cached"}
    uses = [(pid, start) for pid, start in starts if start.has_graph]
    for each in compiles:
        if not each.backward and each.served not in ("eager", "runtime"):
            why = reasons.get(each.frame, "no bundle served it")
            uses.append((each.pid, FrameStart(each.frame, each.location, "cached", why, True, 0.0)))
    frames = []
    for name in dict.fromkeys(start.frame for _, start in uses):
        pids = [pid for pid, start in uses if start.frame == name]
        lowest = min((start for _, start in uses if start.frame == name), key=lambda start: TIERS.index(start.tier))
        frames.append(FrameTier(name, lowest.location, max(map(pids.count, pids)), lowest.tier, lowest.why))
    return tuple(frames)


def startup_of(processes: Iterable[Startup], started: float) -> dict[str, float]:
    """Seconds by phase, in the process that was ready last. `started` is when the command was."""
    slowest = max(processes, key=lambda each: each.imported + sum(each.phases.values()), default=None)
    if slowest is None:
        return {}
    phases = {"import torch": slowest.imported - started} | {name: slowest.phases.get(name, 0.0) for name in _PHASES}
    return {name: round(seconds, 3) for name, seconds in phases.items()}
