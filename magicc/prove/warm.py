"""`magicc warm`: compile the plan into a bundle."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from magicc.bundle.files import NATIVE, has_native
from magicc.bundle.fingerprint import read_sources
from magicc.bundle.home import default_store
from magicc.bundle.leases import stamp_use
from magicc.bundle.manifest import bundle_digest, read_manifest
from magicc.bundle.native import advice_on_native, copy_native
from magicc.bundle.precompiled import FrameFiles
from magicc.bundle.records import Manifest, Shard
from magicc.bundle.staging import Staging, read_traces, staging_for
from magicc.bundle.torch_cache.backends import backend_files
from magicc.cluster.gpu_indices import on_first_gpu, require_gpus
from magicc.cluster.records import FleetReport
from magicc.codec import digest
from magicc.config.records import Config, Reference
from magicc.errors import InputError
from magicc.prove.native import NativeBuild, not_native_finding, summarize, with_packages
from magicc.prove.plan import plan_fields
from magicc.prove.planner import Plan
from magicc.prove.records import Coverage
from magicc.prove.resume import Found, Start, adopt, bundle_changes, earlier_pins, examine, keeping_keys, resume
from magicc.prove.session import Options, Session, open_session
from magicc.prove.stored_signature import dump_signature
from magicc.prove.survey import choose_pins, opening
from magicc.prove.warm_compile import compile_missing
from magicc.prove.warm_manifest import says_the_same, stored_document
from magicc.report.accept import apply_ignores_to_warm
from magicc.repro.save_case import keep_cases
from magicc.trace.pins import Pins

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
        pins = choose_pins(session, earlier_pins(session, staging, found) if reuse else None)
        pins = keeping_keys(session, found, pins) if reuse and not shard else pins
        first_wave = opening(session)
        found, start = _begin(session, staging, found, pins, reuse, adopts=not shard)
        notes, earlier = list(start.notes), found.sound
        keeps_native = reuse is not None and _has_good_native(session, found, pins)
        if keeps_native and native and found.manifest and advice_on_native(staging.out, found.manifest):
            keeps_native = False
        if native and shard and shard.index < shard.count:  # the last has the fewest cells
            notes.append(f"shard {shard.count}/{shard.count} builds the native packages")
            native = False
        building = NativeBuild(session) if native and not keeps_native else None
        plan, manifest, more_notes = compile_missing(session, staging, start, pins, first_wave, shard)
        summary = building.finish(plan.traces, staging.native) if building else None
        if found.manifest and keeps_native:
            summary = summarize(session, copy_native(staging.out, found.manifest, staging.native).packages)
        elif found.manifest and has_native(found.manifest) and not native:
            notes.append(
                "the native graphs were damaged or no longer fit, and were left out; --native builds them again"
            )
        frames = with_packages(FrameFiles(staging.cache).tiers(manifest.regions), summary)
        worked = plan.counts.traces or (building and summary and summary.packages)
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
    session: Session, staging: Staging, found: Found, pins: Pins, reuse: Reuse | None, adopts: bool
) -> tuple[Found, Start]:
    if reuse is None:
        staging.clear()
        return found, Start()
    seeds = [(seed, read_manifest(seed)) for seed in reuse.seeds(session)]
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
