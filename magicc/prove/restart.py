"""End a `warm` with a start from the bundle, and keep what that start had to build.

Loading a graph takes other paths through Inductor and Triton than compiling it, and some of them build kernels.
"""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.files import CACHE
from magicc.bundle.staging import Staging
from magicc.config.records import Config
from magicc.procs.job import Call, Setup
from magicc.prove.cover import Served
from magicc.prove.outcomes import at, fault_finding, format_misses, one_per_cause
from magicc.prove.session import Session
from magicc.report.records import Finding
from magicc.shapes.point import Mode, Point, format_point
from magicc.trace.outcome import Counts, Outcome
from magicc.trace.tiers import Tier

MAX_STARTS = 3


@dataclass(frozen=True)
class Restart:
    """The first request of a process that starts from the bundle."""

    mode: Mode
    point: Point
    highest_tier: Tier = "native"


def restarts_for(traced: Sequence[Served], with_fallback: bool) -> list[Restart]:
    """`with_fallback` adds the `cached` tier, which can load other Triton kernels than the saved frames do."""
    # Workers tune a model's own kernel side by side and one result is kept, so the others have built for a loser.
    wanted = [each for each in traced if each.is_new or any(frame.kernels for frame in each.trace.frames)]
    fallbacks = [each for each in traced if each.is_new and with_fallback]
    return [
        *(Restart(each.trace.mode, each.trace.point) for each in wanted),
        *(Restart(each.trace.mode, each.trace.point, "cached") for each in fallbacks),
    ]


def restart_until_warm(
    session: Session, config: Config, staging: Staging, seal: Callable[[Path], object], restarts: Sequence[Restart]
) -> tuple[Counts, list[Finding]]:
    """Repeat each until it builds nothing. `seal` writes the bundle as it then stands."""
    counts, findings = Counts(), []
    for attempt in range(1, MAX_STARTS + 1):
        if not restarts:
            break
        with tempfile.TemporaryDirectory(dir=session.scratch, ignore_cleanup_errors=True) as name:
            seal(bundle := Path(name, "bundle"))
            results = _start(session, Setup(config, bundle=str(bundle), temporary=name), restarts)
            if any(outcome.counts.missed for _, outcome in results):
                for cache in Path(name).glob(f"magicc-*/{CACHE}"):
                    staging.add_to_cache(cache)
        again = []
        for restart, outcome in results:
            counts += outcome.counts
            if outcome.fault or (outcome.counts.missed and attempt == MAX_STARTS):
                findings.append(at(_finding(outcome), session.range, restart.point, restart.mode))
            elif outcome.counts.missed:
                again.append(restart)
        restarts = again
    return counts, one_per_cause(findings)


def _start(session: Session, setup: Setup, restarts: Sequence[Restart]) -> list[tuple[Restart, Outcome]]:
    """Each tier has its own workers, since a process keeps the kernels that it has loaded."""
    tiers = list(dict.fromkeys(each.highest_tier for each in restarts))
    repeats = 2 if session.config.is_program else 0  # its later requests may have graphs of their own

    def start_on(tier: Tier) -> list[tuple[Restart, Outcome]]:
        own, outcomes = [each for each in restarts if each.highest_tier == tier], {}
        calls = [Call(session.range.local_sizes(each.point), each.mode, first=True, repeats=repeats) for each in own]
        with session.pool(replace(setup, highest_tier=tier), at_most=max(1, session.jobs // len(tiers))) as pool:
            for index, outcome in pool.run(calls):
                outcomes[index] = outcome
                verdict = outcome.fault.kind if outcome.fault else format_misses(outcome.counts) or "nothing built"
                label = ", cached tier" if tier == "cached" else ""
                session.progress.step(f"{format_point(own[index].point)}{label}: {verdict}")
        return [(each, outcomes[index]) for index, each in enumerate(own)]

    session.progress.stage("Starting from the bundle", len(restarts))
    threads = ThreadPoolExecutor(min(session.jobs, len(tiers)))
    try:
        return [result for results in threads.map(start_on, tiers) for result in results]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _finding(outcome: Outcome) -> Finding:
    if outcome.fault:
        return replace(fault_finding(outcome.fault), because="it worked when compiled, and fails from the bundle")
    return Finding(
        "cache-miss",
        "every start from the bundle compiles again",
        effect="recompile",
        seen=f"{format_misses(outcome.counts)}, after {MAX_STARTS - 1} starts had added what they built",
        because=outcome.uncached or "something in the graph's key or in a kernel differs in each process",
        fix="`magicc run --bundle` on your program names what differs",
    )
