"""Compile into a staging folder what it lacks: the whole range or a shard's part, on each GPU index."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product, zip_longest

from magicc.bundle.fingerprint import relative_sources
from magicc.bundle.records import Manifest, Shard
from magicc.bundle.staging import SavedSurvey, Staging
from magicc.bundle.torch_cache.backends import backend_files
from magicc.bundle.torch_cache.unused import drop_unused
from magicc.cluster.gpu_indices import on_gpu, repeat_on_others
from magicc.cluster.shards import part_of
from magicc.procs.job import Call
from magicc.prove.planner import Plan, Planner
from magicc.prove.resume import Start
from magicc.prove.session import Session
from magicc.prove.survey import Request
from magicc.prove.warm_manifest import full_fingerprint, manifest_of, stored_document
from magicc.prove.warm_restart import restart_until_warm
from magicc.report.records import Finding
from magicc.shapes.point import Point
from magicc.trace.pins import Pins
from magicc.trace.records import Trace


def compile_missing(
    session: Session, staging: Staging, start: Start, pins: Pins, first_wave: Sequence[Request], shard: Shard | None
) -> tuple[Plan, Manifest, list[str]]:
    """The plan, the manifest that the bundle would have, and notes."""
    config = session.config
    staging.begin(start.traces, lambda: full_fingerprint(session, pins, start.sources))

    def keep_survey() -> None:
        if pins.dynamic or session.survey.runs:
            runs = tuple(map(tuple, session.survey.runs))
            staging.keep_survey(
                SavedSurvey(full_fingerprint(session, pins, start.sources), stored_document(config), runs)
            )

    def record(trace: Trace) -> None:
        staging.record(trace)
        keep_survey()

    keep_survey()
    setup = replace(session.setup(), cache=str(staging.cache), pins=pins, keeps_backend=True)
    part = part_of(session, shard, pins, start.traces) if shard else None
    planner = Planner(
        session,
        setup,
        start.traces,
        record,
        within=part.within if part else None,
        confirmed=bool(start.warm_on),
    )
    plan = planner.run(part.first_wave if part else first_wave)
    repeated = repeat_on_others(session, setup, plan.traces, start.warm_on)
    plan = replace(plan, counts=plan.counts + repeated.counts)
    plan = _with_findings(plan, [*(part.findings if part else []), *repeated.findings])
    if config.pins == "off" and not plan.findings and plan.counts.traces:
        _add_first_call(session, staging)
    fingerprint = full_fingerprint(session, pins, start.sources | relative_sources(config, plan.sources))
    drop_unused(staging.cache)
    plan = _restarted(session, staging, plan, manifest_of(session, plan, fingerprint, repeated.indices), start)
    manifest = manifest_of(session, plan, fingerprint, repeated.indices)
    if part is None:
        return plan, manifest, []
    built = not any(finding.severity == "error" for finding in plan.findings)
    notes = list(part.notes)
    if config.threads is None and session.built.device == "cpu":
        notes.append(
            f"built for this machine's {fingerprint.threads} threads; set `threads` if other shards' may differ"
        )
    return plan, replace(manifest, shard=replace(part.shard, built=built)), notes


def _with_findings(plan: Plan, more: list[Finding]) -> Plan:
    if not more:
        return plan
    return replace(plan, findings=[*plan.findings, *more], coverage=replace(plan.coverage, complete=False))


def _restarted(session: Session, staging: Staging, plan: Plan, manifest: Manifest, start: Start) -> Plan:
    """Start from the bundle with each new graph, on each GPU index."""
    config = session.config
    # Another backend's cache has had its second start from the worker's supervisor.
    if not any(frame.key for trace in plan.traces for frame in trace.frames) or backend_files(staging.cache):
        return plan
    for placed in [on_gpu(config, index) for index in manifest.serving.gpu_indices] or [config]:
        new = [
            (served.trace.mode, served.trace.point)
            for served, devices in zip_longest(plan.cover.served, start.warm_on)
            if served.is_new and (devices is None or (config.gpu_indices and placed.device not in devices))
        ]
        if new and config.pins == "off":  # only the first request is sure to hit
            new = [] if plan.findings else list(product(config.modes, _first_points(session)))
        counts, findings = restart_until_warm(
            session, placed, staging, lambda folder: staging.seal(folder, manifest, [], {}), new
        )
        plan = _with_findings(replace(plan, counts=plan.counts + counts), findings)
    return plan


def _first_points(session: Session) -> list[Point]:
    return session.range.on_every_rank(session.config.first or session.typical)


def _add_first_call(session: Session, staging: Staging) -> None:
    """Without pins a process may compile its first request static, so the bundle needs that graph as well."""
    config = session.config
    firsts = [session.range.local_sizes(point) for point in _first_points(session)]
    for placed in [on_gpu(config, index) for index in config.gpu_indices] or [config]:
        with session.pool(replace(session.setup(), config=placed, cache=str(staging.cache))) as pool:
            pool.outcomes([Call(local_sizes, mode, first=True) for local_sizes in firsts for mode in config.modes])
