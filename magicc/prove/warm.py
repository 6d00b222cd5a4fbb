"""`magicc warm`: compile the plan into a bundle."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from pathlib import Path

from magicc.bundle.files import NATIVE, has_native
from magicc.bundle.fingerprint import read_sources, relative_sources
from magicc.bundle.home import default_store
from magicc.bundle.leases import stamp_use
from magicc.bundle.manifest import bundle_digest, read_manifest
from magicc.bundle.native import advice_on_native, copy_native
from magicc.bundle.precompiled import FrameFiles
from magicc.bundle.records import Manifest, Shard
from magicc.bundle.staging import SavedSurvey, Staging, read_traces, staging_for
from magicc.bundle.torch_cache.backends import backend_files
from magicc.bundle.torch_cache.unused import drop_unused
from magicc.cluster.gpu_indices import on_first_gpu, on_gpu, repeat_on_others, require_gpus
from magicc.cluster.records import FleetReport
from magicc.cluster.shards import part_of
from magicc.codec import digest
from magicc.config.records import Config, Reference
from magicc.errors import InputError
from magicc.procs.job import Call
from magicc.prove.native import NativeBuild, build_regions, not_native_finding, summarize, with_packages
from magicc.prove.plan import plan_fields
from magicc.prove.planner import Plan, Planner
from magicc.prove.records import Coverage
from magicc.prove.restart import Restart, restart_until_warm, restarts_for
from magicc.prove.resume import (
    Found,
    Part,
    Start,
    adopt,
    bundle_changes,
    earlier_pins,
    examine,
    full_fingerprint,
    keeping_keys,
    manifest_of,
    resume,
    says_the_same,
    stored_document,
)
from magicc.prove.session import Options, Session, open_session
from magicc.prove.signature import dump_signature
from magicc.prove.survey import Request, choose_pins, opening
from magicc.report.accept import apply_ignores_to_warm
from magicc.report.records import Finding
from magicc.repro.save_case import keep_cases
from magicc.shapes.point import Point
from magicc.trace.pins import Pins
from magicc.trace.records import Trace

NOT_WRITTEN = "nothing was written"


@dataclass(frozen=True)
class Reuse:
    """What a run may build on, besides the bundle that it replaces."""

    seeds: Callable[[Session], Sequence[Path]] = lambda session: ()  # sound bundles; a whole one comes first
    across_edits: bool = False  # only for a bundle that will be validated


def default_place(config: Config, shard: Shard | None = None) -> Path:
    """A folder in the default store that is the same for each run of one config file."""
    place = config.place("")
    file = Path(config.folder, Path(place.file).name if place else "magicc.yaml")
    ending = f"-shard-{shard.index}-of-{shard.count}" if shard else ""
    return default_store() / f"{file.stem}-{digest(str(file))[:8]}{ending}"


def warm(
    config: Config,
    out: Path | None,
    options: Options,
    *,
    native: bool = False,
    shard: Shard | None = None,
    reuse: Reuse | None = Reuse(),
) -> FleetReport:
    """With `reuse=None`, everything is built anew."""
    started, out = time.monotonic(), out or default_place(config, shard)
    with (
        staging_for(out, lambda: options.progress.stage(f"Waiting for another warm of {out}")) as staging,
        open_session(on_first_gpu(config), options, share_weights=True) as session,
    ):
        found = examine(staging.out)
        if shard and found.sound and not found.sound.shard and found.sound.coverage.complete is not False:
            raise InputError("usage", f"a shard would replace the whole bundle at {out}", hint="name another folder")
        require_gpus(session)
        seeds = [(seed, read_manifest(seed)) for seed in reuse.seeds(session)] if reuse else []
        # Every shard must split the range from the same survey, whatever it could pull.
        pins = choose_pins(session, earlier_pins(session, staging, found, [] if shard else seeds) if reuse else None)
        pins = keeping_keys(session, found, pins) if reuse and not shard else pins
        first_wave = opening(session)
        found, start = _begin(session, staging, found, seeds, pins, reuse, adopts=not shard)
        notes, earlier = list(start.notes), found.sound
        keeps_native = reuse is not None and _has_good_native(session, found, pins)
        if keeps_native and native and found.manifest and advice_on_native(staging.out, found.manifest):
            keeps_native = False
        if native and shard and shard.index < shard.count:  # the last has the fewest cells
            notes.append(f"shard {shard.count}/{shard.count} builds the native packages")
            native = False
        building = NativeBuild(session) if native and not keeps_native and config.compile is not None else None
        plan, manifest, more_notes = _compile_missing(session, staging, start, pins, first_wave, shard)
        summary = building.finish(plan.traces, staging.native) if building else None
        tried_regions = False
        if native and config.compile is None:
            summary, tried_regions = build_regions(session, staging.cache, pins, plan.traces)
        elif found.manifest and keeps_native:
            summary = summarize(session, copy_native(staging.out, found.manifest, staging.native).packages)
        elif found.manifest and has_native(found.manifest) and not native:
            notes.append(
                "the native graphs were damaged or no longer fit, and were left out; --native builds them again"
            )
        frames = with_packages(FrameFiles(staging.cache).tiers(manifest.regions), summary)
        worked = plan.counts.traces or tried_regions or (building and summary and summary.packages)
        unchanged = earlier is not None and start.is_published and not worked and says_the_same(earlier, manifest)
        if unchanged:
            staging.clear()
        published = earlier if unchanged else _publish(session, staging, plan, manifest, earlier)
        if published is None:
            notes.append(f"{NOT_WRITTEN} to {out}; a rerun resumes from the points that did compile")
        else:
            stamp_use(staging.out)
            if withheld := manifest.serving.withheld:
                notes.append(f"left out of the bundle as secret: {', '.join(withheld)}; supply that where it is used")
        fields = plan_fields(session, plan, started)
        if native and summary and not summary.packages:
            fields["findings"] += (not_native_finding(summary),)
        fields["notes"] = (*notes, *more_notes, *fields["notes"])
        report = FleetReport(
            command="warm",
            **fields,
            bundle=str(out) if published else None,
            unchanged=unchanged,
            native=summary,
            frames=frames,
            reused=len(start.traces),
            bundle_bytes=sum(artifact.size for artifact in published.files.values()) if published else 0,
            digest=bundle_digest(published) if published else None,
            shard=manifest.shard,
        )
        return apply_ignores_to_warm(keep_cases(session, report, plan.pins, plan.sources), config)


def would_lose_cover(earlier: Manifest | None, later: Coverage | None) -> bool:
    had_no_hole = earlier is not None and earlier.coverage.complete is not False
    return had_no_hole and (later is None or later.complete is False)


def _begin(
    session: Session,
    staging: Staging,
    found: Found,
    seeds: Sequence[Part],
    pins: Pins,
    reuse: Reuse | None,
    adopts: bool,
) -> tuple[Found, Start]:
    if reuse is None:
        staging.clear()
        return found, Start()
    found = adopt(session, staging, found, seeds, pins) if adopts else found
    start = resume(session, staging, found, seeds, pins, reuse.across_edits)
    is_whole = start.is_published and found.sound and len(start.traces) == len(read_traces(staging.out, found.sound))
    if backend_files(staging.cache) and not is_whole:
        # A backend's slot holds the graph of whichever request came first, and that request may be gone.
        staging.clear()
        start = Start(notes=["built again, because a part of another backend's cache cannot be reused"])
    shutil.rmtree(staging.native, ignore_errors=True)
    return found, start


def _has_good_native(session: Session, found: Found, pins: Pins) -> bool:
    # Packages are kept to the declared range, so any change of config but `ignore` builds them again.
    return (
        found.manifest is not None
        and has_native(found.manifest)
        and not any(name.startswith(f"{NATIVE}/") for name in found.damaged)
        and found.manifest.config | {"ignore": None} == stored_document(session.config) | {"ignore": None}
        and not bundle_changes(session, found.manifest, pins)
    )


def _publish(
    session: Session, staging: Staging, plan: Plan, manifest: Manifest, earlier: Manifest | None
) -> Manifest | None:
    # A shard that was dealt nothing is written all the same, since the step that merges expects it.
    is_built_shard = manifest.shard is not None and manifest.shard.built
    if not is_built_shard and (not plan.traces or would_lose_cover(earlier, manifest.coverage)):
        return None
    session.progress.stage("Sealing the bundle")
    config = session.config
    signature = dump_signature(session.signature) if isinstance(config.inputs, Reference) else None
    return staging.publish(manifest, plan.traces, read_sources(config, manifest.fingerprint.code.sources), signature)


def _compile_missing(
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
        confirmed=start.is_confirmed,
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
    has_saved_frames = any(frame.tier != "cached" for frame in FrameFiles(staging.cache).tiers(manifest.regions))
    for placed in [on_gpu(config, index) for index in manifest.serving.gpu_indices] or [config]:
        traced = [
            served
            for served, devices in zip_longest(plan.cover.served, start.warm_on)
            if devices is None or (config.gpu_indices and placed.device not in devices)
        ]
        new = restarts_for(traced, with_fallback=has_saved_frames and session.built.device != "cpu")
        if new and config.pins == "off":  # only the first request is sure to hit
            new = [] if plan.findings else [Restart(*each) for each in product(config.modes, _first_points(session))]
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
