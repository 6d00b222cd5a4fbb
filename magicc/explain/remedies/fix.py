"""`magicc fix`: try remedies, verify each on the real backend, and rank them."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.codec import digest
from magicc.config.edit import write_changes
from magicc.config.records import Config, Point
from magicc.explain.guards.assumptions import Assumption, assumptions_of, explain, witness_of
from magicc.explain.records import FixReport, Remedy
from magicc.explain.remedies.candidates import Candidate, candidates, frame_candidates
from magicc.explain.remedies.carrier import as_diff
from magicc.procs.job import Call
from magicc.prove.binding import format_graph_break
from magicc.prove.cover import Cover
from magicc.prove.holes import mixed_modes_finding
from magicc.prove.outcomes import at
from magicc.prove.pinning import setting_pins, varying_sources
from magicc.prove.planner import Plan, Planner, count_graphs
from magicc.prove.records import Coverage
from magicc.prove.session import Options, Session, open_session
from magicc.prove.survey import choose_pins, equal_size_points, observe, opening, spread_points, with_every_argument
from magicc.prove.witnesses import check_boundaries
from magicc.report.records import Finding
from magicc.shapes.point import format_point, plural
from magicc.trace.pins import Pins
from magicc.trace.records import Trace

TIMED_CALLS = 20
_PROBES = 4  # `warm` tries every class as the first request; for comparing remedies, the oddest will do
_EXPLAINED_GRAPHS = 3  # the rest of a plan's graphs mostly repeat their causes
MAX_BASELINE_GRAPHS = 8  # a config that needs more is only counted, not compiled


@dataclass(frozen=True)
class _Trial:
    graphs: float  # infinite past the budget
    coverage: Coverage
    fault: Finding | None
    plan: Plan
    is_real: bool = False
    seconds: float | None = None


@dataclass(frozen=True)
class _Result:
    candidate: Candidate
    trial: _Trial
    assumed: list[Finding]

    @property
    def cost(self) -> tuple[bool, float, int]:
        return self.trial.fault is not None, self.trial.graphs, len(self.assumed)

    @property
    def needs_remedy(self) -> bool:
        return bool(self.trial.fault or self.assumed or any(served.guards for served in self.trial.plan.cover.served))


def fix(config: Config, write_to: Path | None, options: Options, quick: bool = False) -> FixReport:
    """`quick` stops at the first remedy that is verified, and compiles the config as it is only if it must."""
    with open_session(config, options) as session:
        if mixed := mixed_modes_finding(config):
            return FixReport(
                command="fix",
                findings=(mixed,),
                graphs_before=None,
                graphs_after=None,
                remedies=(),
                best=None,
                needed=True,
            )
        judge = _Judge(session, quick)
        before = judge.baseline()
        needed = before.needs_remedy
        remedies = judge.candidates(before) if needed else []
        results: list[_Result] = []
        for candidate in sorted(remedies, key=_promise) if quick else remedies:
            results.append(judge.judge(candidate, before))
            if quick and _verdict(results[-1], before, config) == "verified":
                break
        verified = [each for each in results if _verdict(each, before, config) == "verified"]
        best = min(verified, key=lambda each: (each.cost, _risk(each.candidate)), default=None)
        log = str(session.launcher.log)
    rows = tuple(_row(each, before, config) for each in (before, *results))
    written = _write(best.candidate, write_to) if best and write_to else None
    after = best or before
    remaining = [*filter(None, [after.trial.fault]), *after.assumed]
    notes = [f"with the remedy, {finding.message}; for that, {_advice(finding)}" for finding in remaining]
    if not before.trial.is_real:
        notes.append("the graphs of the config as it is were counted without the backend, which may add more")
    if untried := len(remedies) - len(results):
        notes.append(f"--quick left {untried} of {len(remedies)} remedies untried; one may be smaller or better")
    return FixReport(
        command="fix",
        findings=() if best else tuple(replace(finding, fix=_advice(finding)) for finding in remaining),
        coverage=after.trial.coverage,
        notes=tuple(notes if best else notes[len(remaining) :]),
        log=log,
        graphs_before=_count(before),
        graphs_after=_count(after),
        remedies=rows,
        best=best.candidate.name if best else None,
        needed=needed,
        written=written,
    )


def _write(remedy: Candidate, config_file: Path) -> str:
    if remedy.changes:
        write_changes(config_file, remedy.changes)
    for file, text in remedy.edits.items():
        Path(file).write_bytes(text.encode())
    return ", ".join([*([str(config_file)] if remedy.changes else []), *remedy.edits])


class _Judge:
    def __init__(self, session: Session, quick: bool) -> None:
        self._session = session
        self._quick = quick
        self._counted: dict[str, _Trial] = {}
        self._verified: dict[str, _Trial] = {}
        self._pins: dict[str, Pins] = {}
        self._unpinned: dict[str, list[Trace]] = {}
        self._seen: list[Trace] = []

    def baseline(self) -> _Result:
        config = self._session.config
        trial = self._count(config)
        unchanged = Candidate("as it is", {})
        if self._quick and not trial.fault:
            counted = _Result(unchanged, trial, self._assumed(config, trial))
            if counted.needs_remedy:
                return counted
        if trial.graphs <= MAX_BASELINE_GRAPHS:
            trial = self._verify(config)
            return _Result(unchanged, trial, self._assumed(config, trial))
        session = self._on_real_backend(config)
        with session.pool(replace(session.setup(), pins=trial.plan.pins)) as pool:
            with ThreadPoolExecutor(1) as thread:  # it compiles while the solver works, and is timed afterwards
                thread.submit(pool.call, replace(self._timed_call(), repeats=0))
                assumed = self._assumed(config, trial)
            return _Result(unchanged, replace(trial, seconds=pool.call(self._timed_call()).steady_seconds), assumed)

    def candidates(self, before: _Result) -> list[Candidate]:
        session = self._session
        if session.config.is_program:
            self._seen += session.survey.traces
        elif not self._seen or any(
            frame.graph_break or not frame.is_entry for trace in self._seen for frame in trace.frames
        ):
            self._seen += observe(session, spread_points(session, 2), None)
        if session.config.first is not None and (others := with_every_argument(session, [session.config.first])[1:]):
            self._seen += observe(session, others, None)
        by_frame = varying_sources(session.signature, self._seen)
        first = session.search.nearest(session.range.typical(), *(f"{each} > 1" for each in session.signature.varying))
        config, takes_dims, own_files = session.config, session.built.sources_take_dims, session.built.code.sources
        found = candidates(config, itertools.chain(*by_frame.values()), takes_dims, first or session.typical)
        # The frame that has no guards is the one that needs a remedy. Otherwise any may.
        frames = [frame for trace in before.trial.plan.traces for frame in trace.frames if frame.has_graph]
        inner = [frame for frame in frames if not frame.guarded] or frames
        for frame in {frame.name: frame for frame in inner if not frame.is_entry}.values():
            found += frame_candidates(config, frame, by_frame.get(frame.name, ()), takes_dims, own_files)
        return list({digest([each.settings, each.first, each.edits]): each for each in found}.values())

    def judge(self, candidate: Candidate, before: _Result) -> _Result:
        """The real backend is slow, so it gets only the remedies that look better without it."""
        config = candidate.applied(self._session.config)
        self._session.progress.stage(f"Trying {candidate.name}")
        # A count that has passed the config's own is lost already.
        most = before.trial.graphs if self._quick and not before.trial.fault else math.inf
        trial = self._count(replace(config, max_graphs=max(1, int(min(most, config.max_graphs)))))
        if not candidate.edits:  # a carrier breaks the graph on purpose
            trial = replace(trial, fault=trial.fault or _new_graph_break(trial.plan, before.trial))
        result = _Result(candidate, trial, self._assumed(config, trial))
        if trial.fault or result.cost >= before.cost or (config.guards == "dropped" and result.assumed):
            return result
        if trial.graphs > MAX_BASELINE_GRAPHS and trial.graphs >= before.trial.graphs:
            return result
        trial = self._verify(config)
        return _Result(candidate, trial, self._assumed(config, trial))

    def _count(self, config: Config) -> _Trial:
        key = _plan_key(config)
        if key not in self._counted:
            self._pins[key] = choose_pins(self._session.variant(replace(config, guards="kept")))
            self._counted[key] = _trial(count_graphs(self._session, config, "eager", pins=self._pins[key]))
        return self._counted[key]

    def _verify(self, config: Config) -> _Trial:
        """Plan on the real backend and device, and compare the boundaries with eager."""
        key = _plan_key(config)
        if key not in self._verified:
            session = self._on_real_backend(config)
            setup = replace(session.setup(), pins=self._pins[key], diagnose=True)
            trial = _trial(Planner(session, setup).run(opening(session), _PROBES))
            if not trial.fault and trial.graphs < math.inf:
                with session.pool(setup) as pool:
                    graphs = [each for each in trial.plan.cover.served if each.is_new]
                    fault = next(iter(check_boundaries(session, pool, graphs)[0]), None)
                    seconds = None if fault else pool.call(self._timed_call()).steady_seconds
                trial = replace(trial, fault=fault, seconds=seconds)
            self._verified[key] = replace(trial, is_real=True)
        return self._verified[key]

    def _on_real_backend(self, config: Config) -> Session:
        """torch leaves backed_size_oblivious out of its keys, so one remedy would get another's graphs and guards."""
        settings = config.settings | {"torch.compiler.config.cache_key_tag": _plan_key(config)}
        return self._session.variant(replace(config, guards="kept", settings=settings))

    def _timed_call(self) -> Call:
        session = self._session
        return Call(
            session.range.local_sizes(session.typical), session.config.modes[0], first=True, repeats=TIMED_CALLS
        )

    def _assumed(self, config: Config, trial: _Trial) -> list[Finding]:
        """What the range violates: in the plan's graphs, and in those that a process without pins compiles first."""
        if trial.fault:
            return []
        session = self._session.variant(replace(config, guards="kept"))
        firsts = [config.first] if config.first is not None else _usual_firsts(session)
        key = digest([config.settings, config.first, config.edits])
        if key not in self._unpinned:
            self._unpinned[key] = [trace for trace in observe(session, firsts, None) if trace.frames]
            self._seen += self._unpinned[key]
        unpinned = Cover(session.search, session.signature, session.survey.attached(self._unpinned[key])).served
        # With a first request and no guards, the graphs of other first requests never exist.
        only_first = config.first is not None and config.guards == "dropped"
        planned = trial.plan.cover.served if not only_first else trial.plan.cover.served[:1] * (trial.graphs > 1)
        causes: dict[object, Finding] = {}
        for served in [*unpinned, *(each for each in planned if each.is_new)][: len(unpinned) + _EXPLAINED_GRAPHS]:
            group = assumptions_of(served.search, served)
            for each in group:
                if each.cause not in causes:
                    causes[each.cause] = _finding(session, each, group)
        return list(causes.values())


def _advice(finding: Finding) -> str | None:
    """The usual advice may be a setting that this very command has just rejected."""
    return "keep guards and warm each graph" if "`magicc fix`" in (finding.fix or "") else finding.fix


def _usual_firsts(session: Session) -> list[Point]:
    return with_every_argument(session, [session.modest, *equal_size_points(session)[:2]])


def _finding(session: Session, assumption: Assumption, group: list[Assumption]) -> Finding:
    witness = witness_of(assumption.search, assumption, group)
    finding = explain(assumption, session.config.settings)
    finding = finding if assumption.lead.frame.guarded else replace(finding, effect="unguarded")
    return at(finding, session.range, witness, assumption.trace.mode)


def _plan_key(config: Config) -> str:
    """Remedies that the pins apply anyway, or that only choose the first request, have the same plan."""
    return digest([config.settings | (setting_pins(config).settings if config.pins == "auto" else {}), config.edits])


def _trial(plan: Plan) -> _Trial:
    over_budget = any(finding.code == "graph-budget" for finding in plan.findings)
    faults = [finding for finding in plan.findings if finding.code not in ("graph-budget", "recompile-limit")]
    return _Trial(math.inf if over_budget else plan.coverage.graphs, plan.coverage, next(iter(faults), None), plan)


def _new_graph_break(plan: Plan, before: _Trial) -> Finding | None:
    """Code that is left to eager has no guards, so a remedy that gives up on it would look like a gain."""
    known = {frame.graph_break for trace in before.plan.traces for frame in trace.frames}
    for trace in plan.traces if before.fault is None else ():
        for frame in trace.frames:
            if frame.graph_break and frame.graph_break not in known:
                return Finding("data-dependent", format_graph_break(frame), witness=trace.point)
    return None


def _promise(candidate: Candidate) -> tuple[bool, int]:
    """The remedies that remove the most come first."""
    is_unbacked, changes = _risk(candidate)
    return is_unbacked, -changes


def _risk(candidate: Candidate) -> tuple[bool, int]:
    """Unbacked sizes give up the most optimization, and fewer changes are easier to review."""
    return "unbacked" in candidate.name or bool(candidate.edits), len(candidate.changes) + len(candidate.edits)


def _count(result: _Result) -> int | None:
    return int(result.trial.graphs) if 0 < result.trial.graphs < math.inf else None


def _verdict(result: _Result, before: _Result, config: Config) -> str:
    if result is before:
        return "baseline"
    if result.trial.fault:
        return "rejected"
    still_unsafe = any(config.guards == "dropped" or each.effect == "unguarded" for each in result.assumed)
    return "verified" if result.trial.is_real and result.cost < before.cost and not still_unsafe else "no better"


def _row(result: _Result, before: _Result, config: Config) -> Remedy:
    trial, fault, detail = result.trial, result.trial.fault, None
    if fault:
        detail = f"at {format_point(fault.witness or {})}: {fault.seen or fault.message}"
        detail += f", as it assumes {fault.assumes}" if fault.assumes else ""
    elif result.assumed:
        detail = f"assumes {result.assumed[0].assumes}"
        detail += f", and {plural(len(result.assumed) - 1, 'other thing')}" * (len(result.assumed) > 1)
    return Remedy(
        result.candidate.name,
        result.candidate.changes,
        _verdict(result, before, config),  # type: ignore[arg-type]
        _count(result),
        None if fault else len(result.assumed),
        trial.seconds,
        detail,
        as_diff(result.candidate.edits, config.folder) or None,
    )
