"""Run the points that findings name, and report what was seen rather than what was predicted."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from magicc.config.records import Mode, Point
from magicc.procs.job import Call
from magicc.procs.pool import Pool
from magicc.prove.boundaries import boundary_points
from magicc.prove.cover import Cover, Served
from magicc.prove.outcomes import at, effect_of, fault_finding
from magicc.prove.ranks import uneven_after_first, uneven_finding
from magicc.prove.session import Session
from magicc.prove.survey import branch_points
from magicc.report.records import Finding
from magicc.shapes.expr import all_of
from magicc.shapes.point import format_point
from magicc.trace.outcome import Outcome

# From mildest to worst. A wrong result outranks a crash, because nobody notices it.
LARGE = 4096  # each size in turn is run up to here, so that the time does not grow with the range
_UNEVEN_TRIES = 3
Trial = tuple[Mode, Point, Point]  # the mode, the first request and the one that follows it


def run_trials(session: Session, pool: Pool, trials: Sequence[Trial], title: str) -> list[Outcome]:
    local_sizes = session.range.local_sizes
    calls = [Call(local_sizes(point), mode, "both", history=(local_sizes(first),)) for mode, first, point in trials]
    if calls:
        session.progress.stage(title, len(calls))
    outcomes = {}
    for index, outcome in pool.run(calls):
        outcomes[index] = outcome
        session.progress.step(f"{format_point(trials[index][2])}: {outcome.fault.kind if outcome.fault else 'ran'}")
    return [outcomes[index] for index in range(len(calls))]


def with_effect(finding: Finding, outcome: Outcome, is_guarded: bool) -> Finding | None:
    """The finding with what its witness did, or None if that shows that the graph makes no such assumption."""
    fault = outcome.fault
    if fault and fault.kind in ("model-error", "out-of-memory"):
        whose = {"witness": finding.witness, "local_sizes": finding.local_sizes, "mode": finding.mode}
        return replace(fault_finding(fault), **whose)  # type: ignore[arg-type]
    if fault:
        return replace(finding, effect=effect_of(fault), seen=str(fault), fault=fault)
    if outcome.counts.traces:
        return replace(finding, effect="recompile", severity="warning")
    return None if is_guarded else replace(finding, effect="unguarded")


def find_uneven_compile(session: Session, pool: Pool, cover: Cover) -> list[Finding]:
    """Send a request that the guards of only some ranks reject to all of them, and see which compile."""
    for uneven in itertools.islice(uneven_after_first(cover), _UNEVEN_TRIES):
        assert uneven.first is not None
        ranks = range(uneven.request["cp"])
        trials = [(uneven.mode, uneven.first | {"rank": rank}, uneven.request | {"rank": rank}) for rank in ranks]
        outcomes = run_trials(session, pool, trials, "Sending a request to every rank")
        compiling = [rank for rank in ranks if outcomes[rank].counts.traces]
        if uneven.request["rank"] in compiling and len(compiling) < len(ranks):
            return [uneven_finding(session.range, uneven, compiling)]
    return []


def check_boundaries(session: Session, pool: Pool, parts: Sequence[Served]) -> tuple[list[Finding], list[Outcome]]:
    """Compare with eager at the edges of what each graph serves: no guard fails there, and it can still be wrong."""
    trials = []
    large = [{size.name: min(size.high, LARGE)} for size in session.range.sizes]
    for served in parts:
        trace, search = served.trace, served.search
        conditions = [bound.text for bound in (*served.guards, *(a for f in served.frames for a in f.asserts))]
        points = [point for point, _ in boundary_points(search, conditions, session.signature.varying, far=False)]
        points += filter(None, [search.nearest(session.modest, *conditions)])
        points += filter(None, (search.nearest(session.modest | size, *conditions) for size in large))
        points += [
            each
            for each in branch_points(session)
            if session.range.satisfies(each, all_of([*served.rank_condition, *conditions]))
        ]
        distinct = {tuple(session.range.local_sizes(point).values()): point for point in points if point != trace.point}
        trials += [(trace.mode, trace.point, point) for point in distinct.values()]
    outcomes = run_trials(session, pool, trials, "Comparing boundaries with eager")
    findings = []
    for (mode, first, point), outcome in zip(trials, outcomes, strict=True):
        if outcome.fault:
            finding = fault_finding(outcome.fault)
            if finding.code == "mismatch":
                entry = next(served for served in parts if served.trace.point == first).trace.frames[0]
                because = f"no guard keeps this request from the graph that {format_point(first)} compiled"
                finding = replace(finding, because=because, location=finding.location or entry.result or entry.location)
        elif outcome.counts.traces:
            finding = Finding(
                "unknown-assumption",
                "a request is traced again although no condition that magicc could read excludes it",
                "warning",
                effect="recompile",
                fix="run both requests with TORCH_LOGS=recompiles to see the guard",
            )
        else:
            continue
        findings.append(at(replace(finding, history=(first,)), session.range, point, mode))
    return findings, outcomes
