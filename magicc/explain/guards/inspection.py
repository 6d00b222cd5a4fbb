"""`magicc inspect-guards`: what a graph assumes that the declared range violates."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.files import CACHE
from magicc.bundle.manifest import MANIFEST, is_bundle, read_manifest
from magicc.bundle.torch_cache.entries import EntryError, graph_entries, read_graph
from magicc.config.records import Config, Point
from magicc.dynamo.names import DUCK
from magicc.errors import InputError
from magicc.explain.guards.assumptions import Assumption, assumptions_of, explain, witness_of
from magicc.explain.guards.diff import diff_traces
from magicc.explain.guards.strict_shapes import check_strict_shapes
from magicc.explain.records import Diff, InspectReport, Order, StrictShapes
from magicc.procs.job import Call
from magicc.procs.pool import Pool
from magicc.prove import schedule
from magicc.prove.carried import carried_finding
from magicc.prove.cover import Cover, Served
from magicc.prove.holes import limit_finding, mixed_modes_finding
from magicc.prove.outcomes import at, fault_finding, one_per_cause, unjudged_notes
from magicc.prove.pinning import setting_pins
from magicc.prove.planner import count_graphs, model_never_runs
from magicc.prove.records import Coverage
from magicc.prove.sampling import settle
from magicc.prove.session import Options, Session, open_session
from magicc.prove.survey import Request, branch_points, equal_size_points, observe, spread_points, trace_of, uncacheable
from magicc.prove.witnesses import LARGE, check_boundaries, find_uneven_compile, run_trials, with_effect
from magicc.report.records import EFFECTS, Finding, declared_in
from magicc.repro.save_case import keep_cases
from magicc.shapes.classes import zero_one_classes
from magicc.shapes.expr import negate
from magicc.shapes.point import format_point, plural
from magicc.trace.outcome import Outcome
from magicc.trace.records import Trace

MAX_FIRSTS = 48
_NO_DUCK = {DUCK: False}


@dataclass(frozen=True)
class Questions:
    against: Point | None = None
    strict_shapes: bool = False


def inspect_guards(config: Config, questions: Questions, options: Options) -> InspectReport:
    with open_session(config, options) as session:
        return Inspection(session).run(questions)


class Inspection:
    """The model as it runs without magicc, so no pins."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._config = session.config
        self._traces: list[Trace] = []
        self._observed: list[Trace] = []
        self._tried: list[Request] = []
        self._failures: list[Finding] = []
        self._outcomes: list[Outcome] = []
        self._doubts: list[str] = []
        self._firsts: list[tuple[Point, Outcome]] = []

    def run(self, questions: Questions) -> InspectReport:
        session, config = self._session, self._config
        self._failures += filter(None, [mixed_modes_finding(config)])
        firsts = [config.first] if config.first is not None else self._classes()
        firsts = [each for first in firsts for each in session.range.on_every_rank(first)]
        if config.is_program:
            settle(session, session.setup(), setting_pins(config), spread_points(session, 2), [])
        with session.pool(replace(session.setup(), diagnose=True)) as pool:
            self._compile(pool, list(itertools.product(config.modes, firsts)))
            if not self._traces and all(finding.code == "model-error" for finding in self._failures):
                raise model_never_runs(session, self._failures[0])
            cover, assumed = self._assumptions()
            if config.first is None and self._compile(pool, self._other_branches(cover, assumed)):
                cover, assumed = self._assumptions()
            mismatches, outcomes = check_boundaries(session, pool, [served for served, _ in assumed if served.is_new])
            self._outcomes += outcomes
            findings, orders = self._run_witnesses(pool, assumed)
            findings += find_uneven_compile(session, pool, cover)
            diff = self._diff(pool, questions.against)
            strict = None
            if questions.strict_shapes:
                strict, findings = self._strict_shapes(pool, findings)
        findings = [*one_per_cause([*self._failures, *mismatches]), *findings]
        findings += filter(None, [carried_finding(session.search, session.signature, self._firsts)])
        has_hole = bool(self._failures) or any(group for _, group in assumed)
        has_hole |= any(finding.code == "unknown-assumption" for finding in mismatches)
        if any(each.lead.frame.guarded for _, group in assumed for each in group):
            findings += self._recompile_limit()
        report = InspectReport(
            command="inspect-guards",
            findings=tuple(sorted(findings, key=lambda finding: -EFFECTS.index(finding.effect))),
            coverage=self._coverage(cover, has_hole, strict),
            notes=(*self._notes(), *self._graph_breaks()),
            log=str(session.launcher.log),
            declared=declared_in(config),
            cells=cover.cells(every=True),
            orders=tuple(orders),
            requests_run=len(self._outcomes),
            diff=diff,
            strict_shapes=strict,
        )
        sources = {file: sha256 for outcome in self._outcomes for file, sha256 in outcome.sources.items()}
        return keep_cases(session, report, None, sources)

    def _graph_breaks(self) -> list[str]:
        frames = {frame.graph_break: frame for trace in self._traces for frame in trace.frames if frame.break_advice}
        return [
            f"a graph break at {Path(str(place)).name} costs a frame to trace and to call: {frame.break_advice}"
            for place, frame in frames.items()
        ]

    def _classes(self) -> list[Point]:
        session = self._session
        classes = zero_one_classes(session.search, session.signature.varying)
        points = list(schedule.points_in(session.search, classes, MAX_FIRSTS + 1, session.modest))
        if len(points) > MAX_FIRSTS:
            self._doubts.append(f"only {MAX_FIRSTS} classes of first request were tried")
        return [*points[:MAX_FIRSTS], *equal_size_points(session)]

    def _compile(self, pool: Pool, wanted: Sequence[Request]) -> bool:
        """Make each request that was not tried yet the first of a process. Returns whether there was one."""
        session = self._session
        requests = [each for index, each in enumerate(wanted) if each not in (*self._tried, *wanted[:index])]
        self._tried += requests
        if requests:
            session.progress.stage(f"Compiling {plural(len(requests), 'first request')}")
        calls = [
            Call(session.range.local_sizes(point), mode, "both", first=True, read_frames=True, repeats=1)
            for mode, point in requests
        ]
        for (mode, point), outcome in zip(requests, pool.outcomes(calls), strict=True):
            self._outcomes.append(outcome)
            fault = outcome.fault
            if finding := fault_finding(fault) if fault else uncacheable(session, replace(outcome, uncached=None)):
                self._failures.append(at(finding, session.range, point, mode))
            else:
                self._traces.append(trace_of(session, mode, point, outcome))
                self._firsts.append((point, outcome))
        return bool(requests)

    def _assumptions(self) -> tuple[Cover, list[tuple[Served, list[Assumption]]]]:
        session = self._session
        if self._config.is_program:
            settle(session, session.setup(), setting_pins(self._config), spread_points(session, 2), self._traces)
            self._traces = session.survey.attached(self._traces)
        cover = Cover(session.search, session.signature, self._traces, self._observed)
        is_unsure = any(frame.scope.doubts for served in cover.served for frame in served.frames)
        if not (self._observed or cover.programs) and (is_unsure or branch_points(session)):
            session.progress.stage("Watching what else depends on the sizes")
            self._observed = observe(
                session,
                [
                    *branch_points(session),
                    *([*spread_points(session, 4), *self._near_firsts(cover)] if is_unsure else []),
                ],
                None,
            )
            cover = Cover(session.search, session.signature, self._traces, self._observed)
        return cover, [(served, assumptions_of(served.search, served)) for served in cover.served]

    def _near_firsts(self, cover: Cover) -> list[Point]:
        """Points that are likely to reach the same frames as the first request, with other sizes."""
        search, first = self._session.search, cover.served[0].trace.point
        targets = [
            {name: first[name] + step * (index + 1) for index, name in enumerate(search.range.names)}
            for step in (-2, 1, 3)
        ]
        return list(filter(None, map(search.nearest, targets)))

    def _other_branches(self, cover: Cover, assumed: list[tuple[Served, list[Assumption]]]) -> list[Request]:
        """A first request from the other side of each branch on a size."""
        branches = {
            each.cause: each for _, group in assumed for each in group if each.code in ("range", "divisibility")
        }
        points = [
            (each.trace.mode, each.search.nearest(each.trace.point, negate(each.text))) for each in branches.values()
        ]
        return [(mode, point) for mode, point in points if point is not None]

    def _run_witnesses(
        self, pool: Pool, assumed: list[tuple[Served, list[Assumption]]]
    ) -> tuple[list[Finding], list[Order]]:
        """One finding for each cause, from the first request that shows it at its worst and plainest."""
        session = self._session
        candidates = [(each, group) for _, group in assumed for each in group]
        candidates.sort(key=lambda pair: _oddness(pair[0]))
        # A guard that is kept can only recompile, and that is slow, so one witness speaks for its cause.
        plainest = {each.cause: each for each, _ in candidates[::-1]}
        chosen = [(each, group) for each, group in candidates if plainest[each.cause] is each or not _is_guarded(each)]
        chosen.sort(key=lambda pair: self._traces.index(pair[0].trace))
        trials = [(each.trace.mode, each.trace.point, witness_of(each.search, each, group)) for each, group in chosen]
        outcomes = run_trials(session, pool, trials, "Running witnesses")
        self._outcomes += outcomes
        seen: list[tuple[Assumption, Finding]] = []
        for (each, _), (mode, _, witness), outcome in zip(chosen, trials, outcomes, strict=True):
            explained = at(explain(each, self._config.settings), session.range, witness, mode)
            if finding := with_effect(explained, outcome, _is_guarded(each)):
                seen.append((each, finding))
            else:
                self._doubts.append(f"{format_point(witness)} reused the graph, though it seemed to assume {each.text}")
        ranked = sorted(seen, key=lambda pair: (-EFFECTS.index(pair[1].effect), _oddness(pair[0])))
        worst = {(each.cause, finding.code): (each, finding) for each, finding in ranked[::-1]}
        orders = [
            Order(
                served.trace.point,
                served.trace.mode,
                tuple(each.text for each in group),
                next((finding.effect for each, finding in ranked if each in group), None),
            )
            for served, group in assumed
        ]
        return [self._looked_further(pool, *pair) for pair in list(worst.values())[::-1]], orders

    def _looked_further(self, pool: Pool, assumption: Assumption, finding: Finding) -> Finding:
        """The smallest witness may be right by luck, so try a few more before calling it harmless."""
        if finding.effect != "unguarded":
            return finding
        search, trace, broken = assumption.search, assumption.trace, negate(assumption.text)
        other = negate(search.range.is_point(finding.witness or {}))
        points = [search.nearest(trace.point, broken, other), search.smallest(broken, other)]
        trials = [(trace.mode, trace.point, point) for point in points if point is not None]
        for (_, _, point), outcome in zip(
            trials, run_trials(self._session, pool, trials, "Running witnesses"), strict=True
        ):
            self._outcomes.append(outcome)
            if outcome.fault and outcome.fault.kind != "model-error":
                return replace(finding, seen=f"right this time, but at {format_point(point)}: {outcome.fault}")
        return finding

    def _diff(self, pool: Pool, against: Point | None) -> Diff | None:
        if against is None or not self._traces:
            return None
        first = self._traces[0]
        outcome = pool.call(Call(self._session.range.local_sizes(against), first.mode, first=True, read_frames=True))
        if outcome.fault:
            self._failures.append(at(fault_finding(outcome.fault), self._session.range, against, first.mode))
            return None
        return diff_traces(first, trace_of(self._session, first.mode, against, outcome))

    def _strict_shapes(self, pool: Pool, findings: list[Finding]) -> tuple[StrictShapes, list[Finding]]:
        """Trace every graph of the range with no two sizes sharing a symbol, so that each keeps its own meaning."""
        config = self._config
        plan = count_graphs(
            self._session, replace(config, settings=config.settings | _NO_DUCK), "eager", broadcasts=True
        )
        verdict, found = check_strict_shapes(plan.cover, plan.coverage.complete is not False)
        trials = [(finding.mode or "inference", finding.history[0], finding.witness or {}) for finding in found]
        outcomes = run_trials(self._session, pool, trials, "Running witnesses")
        self._outcomes += outcomes
        run = [
            with_effect(finding, outcome, is_guarded=False) for finding, outcome in zip(found, outcomes, strict=True)
        ]
        others = [finding for finding in findings if finding.code != "broadcast" or not found]
        return verdict, [*filter(None, run), *others]

    def _recompile_limit(self) -> list[Finding]:
        session, config = self._session, self._config
        limit = (config.compile or {}).get("recompile_limit") or session.built.recompile_limit
        frames = max(len(trace.frames) for trace in self._traces) * len(config.modes)
        is_eager = (config.compile or {}).get("backend") == "eager"
        plan = count_graphs(
            session, replace(config, max_graphs=limit * frames + 1), "eager" if is_eager else "aot_eager"
        )
        has_more = any(finding.code == "graph-budget" for finding in plan.findings)
        return list(filter(None, [limit_finding(plan.cover, limit, has_more)]))

    def _coverage(self, cover: Cover, has_hole: bool, strict: StrictShapes | None) -> Coverage:
        doubts = [*self._doubts, *([strict.reason] if strict and strict.holds is None and strict.reason else [])]
        return cover.coverage(has_hole, doubts, samples=len(self._outcomes))

    def _notes(self) -> tuple[str, ...]:
        reasons = {outcome.uncompared for outcome in self._outcomes if outcome.uncompared}
        notes = [f"only shapes and dtypes were compared with eager: {reason}" for reason in reasons]
        notes += unjudged_notes(self._outcomes)
        if any(size.high > LARGE for size in self._session.range.sizes):
            notes.append(f"sizes past {LARGE} were judged by their guards only; `validate` runs them")
        return tuple(notes)


def _is_guarded(assumption: Assumption) -> bool:
    return assumption.lead.frame.guarded and not assumption.is_assert


def _oddness(assumption: Assumption) -> tuple[int, int]:
    """Of several first requests with one cause, prefer one whose sizes are not 1, and then the shortest telling."""
    local_sizes = assumption.trace.local_sizes
    ones = sum(value == 1 for name, value in local_sizes.items() if name not in ("cp", "rank"))
    return ones, len(assumption.lead.origin.text) + 100 * (assumption.trace.point.get("cp", 1) > 1)


def inspect_stored(folder: Path) -> InspectReport:
    bundled = is_bundle(folder) or (folder / MANIFEST).is_file()
    if bundled:
        read_manifest(folder)
    elif not (folder / "fxgraph").is_dir():
        raise InputError(
            "not-a-cache",
            f"{folder} has no magicc.yaml, no {MANIFEST} and no fxgraph folder",
            hint="name a config, a bundle, or the folder that TORCHINDUCTOR_CACHE_DIR names",
        )
    entries, findings = [], []
    for file in graph_entries(folder / CACHE if bundled else folder):
        try:
            entries.append(read_graph(file))
        except EntryError as error:
            findings.append(Finding("damaged", f"{file} cannot be read: {error}", fix="delete it, or warm again"))
    return InspectReport(
        command="inspect-guards",
        findings=tuple(findings),
        entries=tuple(entries),
        notes=("listed, not checked: an entry lacks Dynamo's own guards, so inspect a config to judge a range",),
    )
