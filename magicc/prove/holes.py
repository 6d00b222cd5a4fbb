"""Findings about a cover as a whole."""

from collections.abc import Sequence
from dataclasses import replace

from magicc.config.records import Config, Mode
from magicc.explain.guards.assumptions import float_account
from magicc.prove.binding import Bound
from magicc.prove.cover import Cover
from magicc.prove.outcomes import at, one_per_cause
from magicc.prove.schedule import Specialization
from magicc.report.records import Finding
from magicc.shapes.expr import all_of, negate
from magicc.shapes.point import format_point, plural
from magicc.trace.records import Trace

MAX_MISSING = 8


def hole_finding(
    cover: Cover, mode: Mode, avoid: str, specialization: Specialization | None, budget: int | None
) -> Finding:
    """An uncovered point and the guard that leaves it out. With a `budget`, that is why planning stopped."""
    search = cover.search
    point = search.smallest(cover.outside(mode), avoid, specialization.region if specialization else "True")
    assert point is not None
    guard = specialization.guard if specialization else cover.blocker(point, mode)
    lacking = f"{mode} on this rank" if search.range.has_collectives else mode
    because = f"the nearest graph assumes {guard.text}" if guard else f"the bundle has no graph for {lacking}"
    fix = "warm the bundle again with this config"
    if specialization:
        because = f"each graph fixes {specialization.expression} at one value, as in {specialization.guard.text}"
        fix = f"keep {specialization.expression} symbolic at that line, declare fewer values, or raise `max_graphs`"
    elif budget:
        fix = "raise `max_graphs`, or let `magicc fix` look for settings that need fewer graphs"
    if budget and guard and (account := float_account(guard)):
        because, fix = account
    finding = Finding(
        "graph-budget" if budget else "uncovered",
        f"the range needs more than {plural(budget, 'graph')}" if budget else "no graph covers a part of the range",
        assumes=guard.text if guard else None,
        effect="recompile",
        because=because,
        location=guard.origin.location if guard else None,
        fix=fix,
        warmed=tuple(served.trace.point for served in cover.parts(mode) if guard in served.guards)[:1],
    )
    return at(finding, search.range, point, mode)


def missing_findings(cover: Cover, mode: Mode) -> list[Finding]:
    """What the graphs leave out, with a finding for each guard that is to blame."""
    findings: list[Finding] = []
    explained: list[str] = []
    while len(findings) < MAX_MISSING and cover.search.any(cover.outside(mode), *explained) is not None:
        findings.append(hole_finding(cover, mode, all_of(explained), None, None))
        explained.append(findings[-1].assumes or "False")
    return findings


def budget_findings(cover: Cover, mode: Mode) -> list[Finding]:
    message, fix = "--budget ran out, and no graph covers a part of the range", "the same `warm` goes on from here"
    return [
        replace(finding, code="time-budget", message=message, severity="warning", fix=fix)
        for finding in missing_findings(cover, mode)
    ]


def mixed_modes_finding(config: Config) -> Finding | None:
    """Report a config that drops guards and has several modes, since grad mode is a guard too."""
    if config.guards == "kept" or len(config.modes) == 1:
        return None
    return Finding(
        "grad-mode",
        "guards are dropped, so the graph of whichever mode comes first would serve the other too",
        because="an inference graph records nothing for backward",
        location=config.place("modes"),
        fix="keep guards, or give each mode its own process and config",
    )


def unchecked_finding(cover: Cover, config: Config) -> Finding | None:
    """Where guards are dropped, the first graph serves everything, so each graph must cover the whole range."""
    if mixed := mixed_modes_finding(config):
        return mixed
    for served in cover.served:
        unchecked = [guard for guard in served.guards if config.guards == "dropped" or not guard.frame.guarded]
        if unchecked:
            guard = min(unchecked, key=lambda each: each.origin.reason != "traced")
            finding = Finding(
                "uncovered",
                "guards are dropped, and one graph does not cover the range",
                assumes=guard.text,
                because=f"the graph of {format_point(served.trace.point)} assumes {guard.text}",
                location=guard.origin.location,
                fix="`magicc inspect-guards` shows what then happens, and `magicc fix` looks for a remedy",
                history=(served.trace.point,),
            )
            return _with_witness(finding, cover, served.trace.mode, *served.rank_condition, negate(guard.text))
    return None


def assert_findings(cover: Cover) -> list[Finding]:
    """Requests that pass a graph's guards and then fail one of its runtime asserts."""
    checks: list[tuple[Bound, str, Mode]] = [
        (check, served.condition, served.trace.mode)
        for served in cover.served
        for frame in served.frames
        for check in frame.asserts
        if not cover.search.always(check.text, served.condition)
    ]
    findings = [
        _with_witness(
            Finding(
                "runtime-assert",
                f"a graph asserts {check.text}, and raises for a request that breaks it",
                assumes=check.text,
                location=check.origin.location,
                fix="exclude such requests with `where`, or stop marking that size unbacked",
            ),
            cover,
            mode,
            region,
            negate(check.text),
        )
        for check, region, mode in checks
    ]
    return one_per_cause(findings)


def limit_finding(cover: Cover, limit: int, has_more: bool = False) -> Finding | None:
    """`has_more` says that the count stopped before the range was covered."""
    busiest = cover.busiest_frame()
    if busiest is None or (busiest[1] <= limit and not has_more):
        return None
    frame, count = busiest[0].frame, f"more than {limit}" if has_more else busiest[1]
    return Finding(
        "recompile-limit",
        f"{frame.name} needs {count} graphs for this range, and torch stops compiling it after {limit}",
        severity="warning",
        because="past the limit a frame runs in eager without a word, or raises under fullgraph",
        location=frame.location,
        fix="serve through magicc.load, which lifts the limit, or need fewer graphs (`magicc fix`)",
    )


def backend_notes(traces: Sequence[Trace]) -> tuple[str, ...]:
    if traces and not any(frame.key for trace in traces for frame in trace.frames):
        return ("this backend keeps nothing in torch's disk cache, so every process builds its graphs again",)
    return ()


def _with_witness(finding: Finding, cover: Cover, mode: Mode, *conditions: str) -> Finding:
    point = cover.search.smallest(*conditions)
    assert point is not None
    return at(finding, cover.search.range, point, mode)
