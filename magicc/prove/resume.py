"""Begin a `warm` from whatever is still good, and describe what it has built."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import magicc
from magicc.bundle.environment import STRUCTURE
from magicc.bundle.files import SOURCES, copy_cache, find_damage, read_checked, sound_part
from magicc.bundle.fingerprint import (
    changes,
    fingerprint_of,
    portable,
    read_sources,
    relative_sources,
    source_root,
    without_secrets,
)
from magicc.bundle.fit import needs_of
from magicc.bundle.manifest import read_manifest
from magicc.bundle.recorded import is_recorded
from magicc.bundle.records import Fingerprint, Manifest, ServingConfig
from magicc.bundle.staging import SavedSurvey, Staging, read_traces
from magicc.bundle.torch_cache.unused import mark_unused, records_reads
from magicc.config.dump import to_document
from magicc.config.records import Config
from magicc.errors import CannotRunError, MagiccError
from magicc.prove.planner import Plan
from magicc.prove.session import Session
from magicc.shapes.point import Mode, plural
from magicc.shapes.range import Range
from magicc.trace.pins import Pins
from magicc.trace.records import Trace, survey_in

# Such code can change a graph's result and leave its key alone.
_EXTENDS_THE_COMPILER = re.compile(
    rb"torch\.library|import library|custom_op|custom_\w*pass|_inductor|_functorch|_decomp|register_backend"
    rb"|allow_in_graph|cpp_extension|load_library|triton"
)

_RANGE = ("sizes", "where", "context_parallel", "modes")

Part = tuple[Path, Manifest]


@dataclass(frozen=True)
class Found:
    """What is at a bundle's place."""

    manifest: Manifest | None
    damaged: set[str]

    @property
    def sound(self) -> Manifest | None:
        return None if self.damaged else self.manifest


@dataclass(frozen=True)
class Start:
    traces: list[Trace] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warm_on: list[tuple[str, ...]] = field(default_factory=list)  # each trace's devices, where that is known
    is_published: bool = False  # all of it comes from the bundle that is in place
    is_confirmed: bool = False  # the runs that made the traces also tried other points on them


def examine(bundle: Path) -> Found:
    with suppress(MagiccError):
        manifest = read_manifest(bundle)
        return Found(manifest, set(find_damage(bundle, manifest)))
    return Found(None, set())


def bundle_changes(session: Session, manifest: Manifest, pins: Pins) -> list[str]:
    """Why its graphs cannot be reused now."""
    old = manifest.fingerprint
    if old.code.data is None:  # the first release did not record data files, so any of them may have changed
        structure = {name: sha256 for name, sha256 in (session.built.code.data or {}).items() if name == STRUCTURE}
        old = replace(old, code=replace(old.code, data=structure))
    return changes(session, old, pins, needs_of(manifest))


def earlier_pins(session: Session, staging: Staging, found: Found, seeds: Sequence[Part]) -> Pins | None:
    """Those of an earlier run of the same code and range, whose survey the session takes over as well."""
    earlier = [*filter(None, [staging.saved_survey()])]
    for bundle, manifest in [*([(staging.out, found.sound)] if found.sound else []), *seeds]:
        if not bundle_changes(session, manifest, manifest.fingerprint.pins):
            earlier.append(SavedSurvey(manifest.fingerprint, manifest.config, survey_in(read_traces(bundle, manifest))))
    now = stored_document(session.config)
    for each in earlier:
        pins = each.fingerprint.pins
        if all(each.config.get(key) == now.get(key) for key in _RANGE) and not changes(session, each.fingerprint, pins):
            session.survey.runs = [list(run) for run in each.runs]
            return pins
    return None


def keeping_keys(session: Session, found: Found, pins: Pins) -> Pins:
    """A bundle from before these two pins goes on without them, for as long as nothing else changes."""
    earlier = replace(pins, portable_hosts=False, portable_groups=False)
    if found.manifest and found.manifest.fingerprint.pins == earlier:
        return pins if bundle_changes(session, found.manifest, earlier) else earlier
    return pins


def adopt(session: Session, staging: Staging, found: Found, seeds: Sequence[Part], pins: Pins) -> Found:
    """Put the first seed at the bundle's place if it is good and what is there is not. It may then need no change."""
    if found.sound and not bundle_changes(session, found.sound, pins):
        return found
    if not seeds or seeds[0][1].shard or bundle_changes(session, seeds[0][1], pins):
        return found
    staging.adopt(seeds[0][0])
    return examine(staging.out)


def resume(session: Session, staging: Staging, found: Found, seeds: Sequence[Part], pins: Pins, carry: bool) -> Start:
    """Fill the staging folder's cache. With `carry`, an edit to the source keeps the entries whose keys it left."""
    if (unfinished := staging.unfinished()) and not changes(session, unfinished[0], pins):
        return Start(_wanted(session, unfinished[1]), unfinished[0].code.sources)
    staging.clear()
    parts = [*([(staging.out, found.sound)] if found.sound else []), *seeds]
    changed = [bundle_changes(session, manifest, pins) for _, manifest in parts]
    if fitting := [part for part, reasons in zip(parts, changed, strict=True) if not reasons]:
        return _joined(session, staging, fitting)
    if found.manifest and found.damaged:
        if reasons := bundle_changes(session, found.manifest, pins):
            changed.append(reasons)
        else:
            sound = {
                name: found.manifest.files[name] for name in sound_part(staging.out, found.manifest, found.damaged)
            }
            copy_cache(staging.out, replace(found.manifest, files=sound), staging.cache)
            # Every point is traced again. What is sound hits, so only the rest is built.
            lost = plural(len(found.damaged), "file")
            return Start(notes=[f"{lost} of the bundle had to be made again; the rest was reused"])
    for part, reasons in zip(parts, changed, strict=False):
        if carry and _only_the_model_changed(session, part, reasons) and records_reads(staging.cache):
            copy_cache(*part, staging.cache)
            mark_unused(staging.cache)
            reused = "so every point was traced again; the graphs that it left alone were reused (--fresh reuses none)"
            return Start(notes=[f"{', '.join(reasons)} changed, {reused}"])
    if found.manifest and is_recorded(found.manifest):
        return Start(notes=["the bundle that was there was recorded from a command, so it is replaced"])
    if changed:
        return Start(notes=[f"built again, because {', '.join(changed[0])} changed"])
    if any(staging.out.glob("*")):
        return Start(notes=["the bundle that was there is damaged, so it is built again"])
    return Start()


def _joined(session: Session, staging: Staging, parts: Sequence[Part]) -> Start:
    start = Start(is_confirmed=True)
    for at, (bundle, manifest) in enumerate(parts):
        known = [(trace.mode, trace.point) for trace in start.traces]
        new = [each for each in _wanted(session, read_traces(bundle, manifest)) if (each.mode, each.point) not in known]
        if at and not new:
            continue
        try:
            copy_cache(bundle, manifest, staging.cache)
        except CannotRunError:  # its key tags disagree with an earlier part's, and nothing of it was copied
            start.notes.append("one bundle was not reused: it was built with other custom ops, passes or dtypes")
            continue
        start.traces.extend(new)
        start.warm_on.extend([manifest.devices] * len(new))
        start.sources.update(manifest.fingerprint.code.sources)
        # A run that --budget stopped before its last checks has left a sampled bundle.
        is_cut = session.config.pins == "auto" and manifest.coverage.evidence == "sampled"
        start = replace(start, is_published=bundle == staging.out, is_confirmed=start.is_confirmed and not is_cut)
    return start


def still_declared(declared: Range, modes: Sequence[Mode], traces: Iterable[Trace]) -> list[Trace]:
    return [
        trace
        for trace in traces
        if trace.mode in modes and trace.point in declared and declared.local_sizes(trace.point) == trace.local_sizes
    ]


def _wanted(session: Session, traces: Sequence[Trace]) -> list[Trace]:
    return still_declared(session.range, session.config.modes, traces)


def _only_the_model_changed(session: Session, part: Part, reasons: Sequence[str]) -> bool:
    """Whether torch's keys can be trusted to tell the graphs that changed from those that did not."""
    config, (bundle, manifest) = session.config, part
    old, new = manifest.fingerprint.code.sources, relative_sources(config, session.built.code.sources)
    if config.compile is None or config.compile.get("backend", "inductor") != "inductor":
        return False
    # A file outside the config's tree is not in the bundle, so what it was cannot be read.
    if not set(reasons) <= {*old, *new} or any(Path(name).is_absolute() for name in reasons):
        return False
    texts = [read_checked(bundle, manifest, name) for name in manifest.files if name.startswith(f"{SOURCES}/")]
    texts += [
        *read_sources(config, new).values(),
        *(Path(name).read_bytes() for name in new if Path(name).is_absolute()),
    ]
    return not any(map(_EXTENDS_THE_COMPILER.search, texts))


def full_fingerprint(session: Session, pins: Pins, more_sources: dict[str, str]) -> Fingerprint:
    """With the sources that only a call imports."""
    fingerprint = fingerprint_of(session, pins)
    known = fingerprint.code.sources
    extra = {name: sha256 for name, sha256 in more_sources.items() if sha256 not in known.values()}
    return replace(fingerprint, code=replace(fingerprint.code, sources=known | extra))


def stored_document(config: Config) -> dict[str, Any]:
    return to_document(portable(without_secrets(config)[0]))


def manifest_of(session: Session, plan: Plan, fingerprint: Fingerprint, gpu_indices: tuple[int, ...]) -> Manifest:
    (config, withheld), root = without_secrets(session.config), source_root(session.config)
    return Manifest(
        magicc=magicc.__version__,
        config=stored_document(session.config),
        config_folder=Path(config.folder).resolve().relative_to(root).as_posix(),
        origin=str(root),
        fingerprint=fingerprint,
        serving=ServingConfig(
            config.compile, fingerprint.threads, config.settings, config.env, plan.pins, withheld, gpu_indices
        ),
        coverage=plan.coverage,
        plan=plan.cover.cells(),
        regions=plan.cover.regions(),
        files={},
    )


def says_the_same(a: Manifest, b: Manifest) -> bool:
    return (a.config, a.coverage, a.plan, a.devices, a.shard) == (b.config, b.coverage, b.plan, b.devices, b.shard)
