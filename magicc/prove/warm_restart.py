"""End a `warm` with a start from the bundle, and keep what that start had to build.

Loading a cached graph takes other paths through Inductor and Triton than compiling it, and some of them build kernels.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from magicc.bundle.files import CACHE
from magicc.bundle.staging import Staging
from magicc.config.records import Config
from magicc.procs.job import Call, Setup
from magicc.prove.outcomes import at, fault_finding, format_misses, one_per_cause
from magicc.prove.session import Session
from magicc.prove.survey import Request
from magicc.report.records import Finding
from magicc.shapes.words import format_point
from magicc.trace.outcome import Counts, Outcome

MAX_STARTS = 3


def restart_until_warm(
    session: Session, config: Config, staging: Staging, seal: Callable[[Path], object], requests: Sequence[Request]
) -> tuple[Counts, list[Finding]]:
    """Send each request first in a process, until none builds anything. `seal` writes the bundle as it then stands."""
    counts, findings = Counts(), []
    for attempt in range(1, MAX_STARTS + 1):
        if not requests:
            break
        with tempfile.TemporaryDirectory(dir=session.scratch, ignore_cleanup_errors=True) as name:
            seal(bundle := Path(name, "bundle"))
            outcomes = _start(session, Setup(config, bundle=str(bundle), temporary=name), requests)
            if any(outcome.counts.missed for outcome in outcomes):
                for cache in Path(name).glob(f"magicc-*/{CACHE}"):
                    staging.add_to_cache(cache)
        again = []
        for (mode, point), outcome in zip(requests, outcomes, strict=True):
            counts += outcome.counts
            if outcome.fault or (outcome.counts.missed and attempt == MAX_STARTS):
                findings.append(at(_finding(outcome), session.range, point, mode))
            elif outcome.counts.missed:
                again.append((mode, point))
        requests = again
    return counts, one_per_cause(findings)


def _start(session: Session, setup: Setup, requests: Sequence[Request]) -> list[Outcome]:
    repeats = 2 if session.config.is_program else 0  # its later requests may have graphs of their own
    calls = [Call(session.range.local_sizes(point), mode, first=True, repeats=repeats) for mode, point in requests]
    session.progress.stage("Starting from the bundle", len(calls))
    outcomes = {}
    with session.pool(setup) as pool:
        for index, outcome in pool.run(calls):
            outcomes[index] = outcome
            verdict = outcome.fault.kind if outcome.fault else format_misses(outcome.counts) or "nothing built"
            session.progress.step(f"{format_point(requests[index][1])}: {verdict}")
    return [outcomes[index] for index in range(len(calls))]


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
