"""`magicc warm`: compile the plan into a bundle."""

import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import magicc
from magicc.config import to_document
from magicc.errors import MagiccError
from magicc.records.codec import digest
from magicc.records.config import Config
from magicc.records.job import Call
from magicc.records.manifest import Manifest, Recipe, Serving
from magicc.records.pins import Pins
from magicc.records.report import WarmReport
from magicc.records.trace import Trace
from magicc.records.words import plural
from magicc.store.files import NATIVE, copy_cache, find_damage, has_native
from magicc.store.home import default_store
from magicc.store.leases import stamp_use
from magicc.store.manifest import read_manifest
from magicc.store.native import copy_native
from magicc.store.salvage import sound_part
from magicc.store.staging import Staging, read_traces, staging_for
from magicc.workflows.keep_cases import keep_cases
from magicc.workflows.native import NativeBuild, summarize
from magicc.workflows.plan import plan_fields
from magicc.workflows.planner import Plan, Planner
from magicc.workflows.recipe import (
    changes,
    portable,
    read_sources,
    recipe_of,
    relative_sources,
    source_root,
    without_secrets,
)
from magicc.workflows.session import Options, Session, open_session
from magicc.workflows.survey import choose_pins, opening


@dataclass(frozen=True)
class _Start:
    """What earlier runs left that is still good."""

    traces: list[Trace]
    sources: dict[str, str]
    notes: list[str]


def default_place(config: Config) -> Path:
    """A folder in the default store that is the same for each run of one config file."""
    place = config.place("")
    file = Path(config.folder, Path(place.file).name if place else "magicc.yaml")
    return default_store() / f"{file.stem}-{digest(str(file))[:8]}"


def warm(config: Config, out: Path | None, options: Options, *, native: bool = False) -> WarmReport:
    started, out = time.monotonic(), out or default_place(config)
    with (
        staging_for(out, lambda: options.progress.stage(f"Waiting for another warm of {out}")) as staging,
        open_session(config, options) as session,
    ):
        first_wave = opening(session)
        pins = choose_pins(session)
        found, damaged = _examine(staging.out)
        earlier = None if damaged else found
        start = _resume(session, staging, found, damaged, pins)
        staging.begin(start.traces, lambda: _recipe(session, pins, start.sources))
        shutil.rmtree(staging.native, ignore_errors=True)
        # Packages are kept to the declared range, so any change of config builds them again.
        had_native = found is not None and has_native(found)
        keeps_native = (
            found is not None
            and had_native
            and not any(name.startswith(f"{NATIVE}/") for name in damaged)
            and found.config == _document(config)
            and not changes(session, found.recipe, pins)
        )
        building = NativeBuild(session) if native and not keeps_native else None
        setup = replace(session.setup(), cache=str(staging.cache), pins=pins)
        plan = Planner(session, setup, start.traces, staging.record).run(first_wave)
        if config.pins == "off" and not plan.findings and len(plan.traces) > len(start.traces):
            _add_first_call(session, staging)
        manifest = _manifest(
            session, plan, _recipe(session, pins, start.sources | relative_sources(config, plan.sources))
        )
        notes, published = list(start.notes), earlier
        summary = building.finish(plan.traces, staging.native) if building else None
        if found and keeps_native:
            summary = summarize(session, copy_native(staging.out, found, staging.native).packages)
        elif had_native and not native:
            notes.append(
                "the native graphs were damaged or no longer fit, and were left out; --native builds them again"
            )
        gains_native = bool(building and summary and summary.packages)
        unchanged = earlier is not None and not plan.counts.traces and _same(earlier, manifest) and not gains_native
        if unchanged:
            staging.clear()
        elif not plan.traces or (
            plan.coverage.complete is False and earlier and earlier.coverage.complete is not False
        ):
            published = None
            notes.append(f"nothing was written to {out}; a rerun resumes from the points that did compile")
        else:
            session.progress.stage("Sealing the bundle")
            published = staging.publish(manifest, plan.traces, read_sources(config, manifest.recipe.code.sources))
        if published:
            stamp_use(staging.out)
            if withheld := manifest.serving.withheld:
                notes.append(f"left out of the bundle as secret: {', '.join(withheld)}; supply that where it is used")
        fields = plan_fields(session, plan, started)
        fields["notes"] = (*notes, *fields["notes"])
        report = WarmReport(
            command="warm",
            **fields,
            bundle=str(out) if published else None,
            unchanged=unchanged,
            native=summary,
            reused=len(start.traces),
            bundle_bytes=sum(artifact.size for artifact in published.files.values()) if published else 0,
        )
        return keep_cases(session, report, plan.pins, plan.sources)


def _examine(out: Path) -> tuple[Manifest | None, set[str]]:
    """The manifest of the bundle that is there, and its damaged files."""
    with suppress(MagiccError):
        manifest = read_manifest(out)
        return manifest, set(find_damage(out, manifest))
    return None, set()


def _resume(session: Session, staging: Staging, earlier: Manifest | None, damaged: set[str], pins: Pins) -> _Start:
    """Fill the staging folder's cache from an unfinished run or from the published bundle, if either still fits."""
    notes: list[str] = []
    if (unfinished := staging.unfinished()) and not changes(session, unfinished[0], pins):
        return _Start(_wanted(session, unfinished[1]), unfinished[0].code.sources, notes)
    staging.clear()
    if earlier is None:
        notes += ["the bundle that was there is damaged, so it is built again"] * any(staging.out.glob("*"))
    elif changed := changes(session, earlier.recipe, pins):
        notes.append(f"built again, because {', '.join(changed)} changed")
    elif damaged:
        sound = {name: earlier.files[name] for name in sound_part(staging.out, earlier, damaged)}
        copy_cache(staging.out, replace(earlier, files=sound), staging.cache)
        # Every point is traced again. What is sound hits, so only the rest is built.
        notes.append(f"{plural(len(damaged), 'file')} of the bundle had to be made again; the rest was reused")
    else:
        copy_cache(staging.out, earlier, staging.cache)
        return _Start(_wanted(session, list(read_traces(staging.out, earlier))), earlier.recipe.code.sources, notes)
    return _Start([], {}, notes)


def _wanted(session: Session, traces: list[Trace]) -> list[Trace]:
    """The traces of requests that the config still declares."""
    declared = session.range
    return [
        trace
        for trace in traces
        if trace.mode in session.config.modes
        and trace.point in declared
        and declared.shares(trace.point) == trace.shares
    ]


def _recipe(session: Session, pins: Pins, more_sources: dict[str, str]) -> Recipe:
    recipe = recipe_of(session, pins)
    known = recipe.code.sources
    extra = {name: sha256 for name, sha256 in more_sources.items() if sha256 not in known.values()}
    return replace(recipe, code=replace(recipe.code, sources=known | extra))


def _add_first_call(session: Session, staging: Staging) -> None:
    """Without pins a process may compile its first request static, so the bundle needs that graph as well."""
    shares = session.range.shares(session.config.first or session.typical)
    with session.pool(replace(session.setup(), cache=str(staging.cache))) as pool:
        pool.outcomes([Call(shares, mode, first=True) for mode in session.config.modes])


def _document(config: Config) -> dict[str, Any]:
    return to_document(portable(without_secrets(config)[0]))


def _manifest(session: Session, plan: Plan, recipe: Recipe) -> Manifest:
    (config, withheld), root = without_secrets(session.config), source_root(session.config)
    return Manifest(
        magicc=magicc.__version__,
        config=_document(session.config),
        config_folder=Path(config.folder).resolve().relative_to(root).as_posix(),
        origin=str(root),
        recipe=recipe,
        serving=Serving(config.compile, recipe.threads, config.settings, config.env, plan.pins, withheld),
        coverage=plan.coverage,
        plan=plan.cover.cells(),
        regions=plan.cover.regions(),
        files={},
    )


def _same(earlier: Manifest, manifest: Manifest) -> bool:
    return (earlier.config, earlier.coverage, earlier.plan) == (
        manifest.config,
        manifest.coverage,
        manifest.plan,
    )
