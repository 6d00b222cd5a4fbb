"""Compile into a staging folder what it lacks: the whole range or a shard's part, on each GPU index."""

from collections.abc import Sequence
from dataclasses import replace

from magicc.records.job import Call
from magicc.records.manifest import Manifest, Shard
from magicc.records.pins import Pins
from magicc.store.staging import Staging
from magicc.workflows.gpu_indices import on_gpu, repeat_on_others
from magicc.workflows.planner import Plan, Planner
from magicc.workflows.recipe import relative_sources
from magicc.workflows.session import Session
from magicc.workflows.sharding import share_of
from magicc.workflows.survey import Request
from magicc.workflows.warm_manifest import full_recipe, manifest_of
from magicc.workflows.warm_start import Start


def compile_missing(
    session: Session, staging: Staging, start: Start, pins: Pins, first_wave: Sequence[Request], shard: Shard | None
) -> tuple[Plan, Manifest, list[str]]:
    """The plan, the manifest that the bundle would have, and notes."""
    config = session.config
    staging.begin(start.traces, lambda: full_recipe(session, pins, start.sources))
    setup = replace(session.setup(), cache=str(staging.cache), pins=pins, keeps_stack=True)
    share = share_of(session, shard, pins, start.traces) if shard else None
    planner = Planner(session, setup, start.traces, staging.record, within=share.within if share else None)
    plan = planner.run(share.first_wave if share else first_wave)
    repeated = repeat_on_others(session, setup, plan.traces, start.warm_on)
    plan = replace(plan, counts=plan.counts + repeated.counts)
    if more := [*(share.findings if share else []), *repeated.findings]:
        plan = replace(plan, findings=[*plan.findings, *more], coverage=replace(plan.coverage, complete=False))
    if config.pins == "off" and not plan.findings and plan.counts.traces:
        _add_first_call(session, staging)
    recipe = full_recipe(session, pins, start.sources | relative_sources(config, plan.sources))
    manifest = manifest_of(session, plan, recipe, repeated.indices)
    if share is None:
        return plan, manifest, []
    built = not any(finding.severity == "error" for finding in plan.findings)
    notes = list(share.notes)
    if config.threads is None:
        notes.append(f"built for this machine's {recipe.threads} threads; set `threads` if other shards' may differ")
    return plan, replace(manifest, shard=replace(share.shard, built=built)), notes


def _add_first_call(session: Session, staging: Staging) -> None:
    """Without pins a process may compile its first request static, so the bundle needs that graph as well."""
    config = session.config
    firsts = [session.range.shares(point) for point in session.range.on_every_seat(config.first or session.typical)]
    for placed in [on_gpu(config, index) for index in config.gpu_indices] or [config]:
        with session.pool(replace(session.setup(), config=placed, cache=str(staging.cache))) as pool:
            pool.outcomes([Call(shares, mode, first=True) for shares in firsts for mode in config.modes])
