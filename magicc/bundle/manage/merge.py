"""`magicc cache merge`: join bundles of one fingerprint, and prove the cover of the result."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePosixPath

from magicc.bundle.environment import Environment
from magicc.bundle.files import CACHE, SOURCES, TRACES, listing, read_checked
from magicc.bundle.fingerprint import ENVIRONMENT, THREADS, config_digest, differences
from magicc.bundle.fit import needs_of, relevant
from magicc.bundle.leases import Lease
from magicc.bundle.manage.records import ShipReport
from magicc.bundle.manifest import MANIFEST, read_manifest, write_manifest
from magicc.bundle.recorded import require_range
from magicc.bundle.records import Manifest
from magicc.bundle.remote.ship import ship_report
from magicc.bundle.staging import SIGNATURE, read_traces, receiving
from magicc.bundle.torch_cache.backends import BACKEND_CACHE, backend_files
from magicc.bundle.torch_cache.entries import entry_identity
from magicc.cluster.gpu_indices import index_findings
from magicc.codec import encode
from magicc.config.dump import to_document
from magicc.config.load import from_document
from magicc.config.records import Config, Reference
from magicc.errors import InputError
from magicc.prove.cover import Cover
from magicc.prove.holes import assert_findings, missing_findings, unchecked_finding
from magicc.prove.planner import UNPINNED_DOUBT
from magicc.prove.records import Cell, Coverage, Region
from magicc.prove.resume import still_declared
from magicc.prove.session import searchable
from magicc.prove.signature import Signature, declared_signature, dump_signature, stored_signature
from magicc.report.records import Finding
from magicc.shapes.point import plural
from magicc.shapes.search import Search
from magicc.trace.pins import Pins
from magicc.trace.records import Trace, Traces

_UNPROVED = "no part has the `inputs` function's signature for this range; `magicc validate` proves the cover"
_MAX_NAMED = 8


def merge(bundles: Sequence[Path], out: Path, overrides: Sequence[str]) -> ShipReport:
    """Join the bundles into `out`, under the first one's config with `overrides` applied."""
    with receiving(out) as folder, ExitStack() as leases:
        for bundle in bundles:
            leases.enter_context(Lease(bundle))
        parts = [(bundle, read_manifest(bundle)) for bundle in bundles]
        for part in parts:
            require_range(*part)
        # A GPU bundle without CPU code says nothing of the host that the whole will need.
        strictest = next((part for part in parts if _depends_on_cpu(part[1])), parts[0])
        for part in parts:
            _require_alike(strictest, part)
        config = _config(*parts[0], overrides)
        search = searchable(config)
        traces, notes = _traces(parts, config, search)
        duplicates, more_notes = _join_files(parts, folder)
        (folder / TRACES).write_text(json.dumps(encode(Traces(tuple(traces)))))
        manifest = _joined([manifest for _, manifest in parts], config, strictest[1].fingerprint.environment)
        if not isinstance(config.inputs, Reference):
            signature: Signature | None = declared_signature(config.inputs)
        elif signature := stored_signature(parts, manifest.config):
            (folder / SIGNATURE).write_bytes(dump_signature(signature))
        manifest, findings = (
            _proved(manifest, config, Cover(search, signature, traces)) if signature else (manifest, [])
        )
        if gaps := [*_shard_findings(parts, manifest.coverage), *index_findings(config, manifest)]:
            manifest = replace(manifest, coverage=replace(manifest.coverage, complete=False))
        manifest = listing(manifest, folder)
        write_manifest(folder, manifest)
    report = ship_report("merge", str(out), manifest, notes=notes + more_notes)
    return replace(report, findings=(*gaps, *findings), duplicates=duplicates)


def _require_alike(first: tuple[Path, Manifest], other: tuple[Path, Manifest]) -> None:
    # The result needs the newest glibc that any part does, so the parts may differ in that.
    needs = replace(needs_of(other[1]), symbol_versions=())
    if found := differences(first[1].fingerprint, other[1].fingerprint, needs):
        hint = "`magicc cache diff` shows how; to ship both, push them to one URL"
        if found == [THREADS]:
            hint = "set `threads` in the config, so that it does not follow each machine's cores"
        hosts = [vars(relevant(each[1].fingerprint.environment, needs)) for each in (first, other)]
        fields = [name for name in hosts[0] if hosts[0][name] != hosts[1][name] and name != "symbol_versions"]
        named = [", ".join(fields) if each == ENVIRONMENT else each for each in found]
        raise InputError("other-fingerprint", f"{first[0]} and {other[0]} differ in {', '.join(named)}", hint=hint)


def _depends_on_cpu(manifest: Manifest) -> bool:
    return manifest.fingerprint.environment.gpu is None or needs_of(manifest).same_cpu


def _config(bundle: Path, manifest: Manifest, overrides: Sequence[str]) -> Config:
    for name in manifest.files:
        if name.startswith(f"{SOURCES}/"):
            read_checked(bundle, manifest, name)  # so that a lost model file reads as damage
    folder, origin = bundle / SOURCES / manifest.config_folder, str(bundle / MANIFEST)
    stored, config = (from_document(manifest.config, folder, origin, each) for each in ((), overrides))
    if (config_digest(config), config.device, config.threads) != (config_digest(stored), stored.device, stored.threads):
        raise InputError("usage", "that --set would need other graphs", hint="set only `sizes`, `where` or `modes`")
    return config


def _traces(parts: Sequence[tuple[Path, Manifest]], config: Config, search: Search) -> tuple[list[Trace], list[str]]:
    every = [trace for part in parts for trace in read_traces(*part)]
    distinct = {(trace.mode, *sorted(trace.point.items())): trace for trace in every[::-1]}
    kept = still_declared(search.range, config.modes, reversed(distinct.values()))
    if outside := len(distinct) - len(kept):
        return kept, [f"outside the first bundle's range, which --set widens: {plural(outside, 'warmed request')}"]
    return kept, []


def _joined(manifests: list[Manifest], config: Config, environment: Environment) -> Manifest:
    """One manifest with the graphs of all. Its coverage is unproved."""
    first = manifests[0]
    sources = {name: sha256 for each in manifests for name, sha256 in each.fingerprint.code.sources.items()}
    cells: list[Cell] = []
    regions: dict[tuple[str, int | None], Region] = {}
    known: dict[object, int] = {}
    for manifest in manifests:
        ids = {}
        for region in manifest.regions:
            place = (region.name, region.location.line)
            for graph in region.graphs:
                if (identity := (place, graph.mode, graph.key, graph.conditions)) not in known:
                    known[identity] = len(known) + 1
                    joined = regions.get(place, replace(region, graphs=()))
                    regions[place] = replace(joined, graphs=(*joined.graphs, replace(graph, id=known[identity])))
                ids[graph.id] = known[identity]
        renumbered = (replace(cell, graphs=tuple(ids[each] for each in cell.graphs)) for cell in manifest.plan)
        cells += [cell for cell in renumbered if cell.graphs not in [earlier.graphs for earlier in cells]]
    pins = first.serving.pins
    if pins:
        served = [manifest.serving.pins or pins for manifest in manifests]
        dynamic = {frame: names for each in served for frame, names in each.dynamic.items()}
        pins = replace(pins, dynamic=dynamic, recompile_limit=sum(each.recompile_limit for each in served))
    # An index is served only if each part's graphs were warmed on it.
    indices = tuple(i for i in first.serving.gpu_indices if all(f"cuda:{i}" in each.devices for each in manifests))
    return replace(
        first,
        shard=None,
        config=to_document(config),
        fingerprint=replace(
            first.fingerprint, environment=environment, code=replace(first.fingerprint.code, sources=sources)
        ),
        serving=replace(first.serving, pins=pins, gpu_indices=indices),
        coverage=Coverage("sampled", None, len(known), len(cells), _UNPROVED),
        plan=tuple(cells),
        regions=tuple(regions.values()),
    )


def _proved(manifest: Manifest, config: Config, cover: Cover) -> tuple[Manifest, list[Finding]]:
    pins = manifest.serving.pins
    if unchecked := unchecked_finding(cover, config):
        findings = [unchecked]
    else:
        findings = [*(each for mode in config.modes for each in missing_findings(cover, mode)), *assert_findings(cover)]
    if pins and (busiest := cover.busiest_frame()):
        pins = replace(pins, recompile_limit=busiest[1] + Pins().recompile_limit)
    proved = replace(
        manifest,
        serving=replace(manifest.serving, pins=pins),
        coverage=cover.coverage(bool(findings), [] if pins else [UNPINNED_DOUBT]),
        plan=cover.cells(),
        regions=cover.regions(),
    )
    return proved, findings


def _shard_findings(parts: Sequence[tuple[Path, Manifest]], coverage: Coverage) -> list[Finding]:
    """Report the shards that failed. Unless the cover is proved, also report missing or mismatched shards."""
    shards = [(bundle, manifest.shard) for bundle, manifest in parts if manifest.shard]
    built = [(shard.index, shard.count) for _, shard in shards if shard.built]
    findings = [
        Finding("uncovered", f"shard {shard} did not build all of its part", fix=f"warm {bundle} again")
        for bundle, shard in shards
        if (shard.index, shard.count) not in built
    ]
    has_whole_part = any(not manifest.shard and manifest.coverage.complete is not False for _, manifest in parts)
    if not shards or coverage.complete or (coverage.complete is None and has_whole_part):
        return findings
    count, given = shards[0][1].count, {shard.index for _, shard in shards}
    if len({shard.count for _, shard in shards}) > 1 or len({shard.split for _, shard in shards} - {None}) > 1:
        because = "they differ in their number or their range, or a request failed to trace on some machine"
        fix = "`magicc warm` the merged bundle, which compiles only the holes"
        findings.append(Finding("uncovered", "the shards did not split the work alike", because=because, fix=fix))
    elif len(given) < count:
        missing = [f"{index}/{count}" for index in range(1, len(given) + _MAX_NAMED + 1) if index not in given]
        named = ", ".join(missing[: count - len(given)]) + (" and more" if count - len(given) > _MAX_NAMED else "")
        findings.append(Finding("uncovered", f"shards are missing: {named}", fix=f"merge all {count}"))
    return findings


def _join_files(parts: Sequence[tuple[Path, Manifest]], folder: Path) -> tuple[int, list[str]]:
    """Copy the files, preferring the earliest bundle's. Return the number of duplicates dropped, and notes."""
    owners: dict[object, int] = {}
    written: dict[str, str] = {}
    duplicates, notes = 0, []
    for at, (bundle, manifest) in enumerate(parts):
        of_backend = {Path(file).relative_to(bundle).as_posix() for file in backend_files(bundle / CACHE)}
        for name, artifact in manifest.files.items():
            content = read_checked(bundle, manifest, name)
            if artifact.kind == "key-tag" and written.get(name, artifact.sha256) != artifact.sha256:
                raise InputError(
                    "other-fingerprint",
                    f"{bundle} has a graph that an earlier bundle built with other custom ops, passes or dtypes",
                    hint="`magicc cache diff` shows which",
                )
            if (
                name in of_backend
                and owners.setdefault(BACKEND_CACHE, at) != at
                and written.get(name) != artifact.sha256
            ):
                raise InputError(
                    "other-fingerprint",
                    f"{bundle} and an earlier bundle each have another compile backend's cache, which cannot be joined",
                    hint="warm this model without --shard",
                )
            if name in (TRACES, SIGNATURE):
                continue
            identity = _identity(bundle, name, artifact.kind)
            is_entry = artifact.kind.endswith("-entry")
            if name in written or (identity in owners and (is_entry or owners[identity] != at)):
                duplicates += 1
                if artifact.kind == "native":
                    notes.append(f"the native packages of {bundle} were left out")
                continue
            owners[identity], written[name] = at, artifact.sha256
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
    for name in (CACHE, f"{SOURCES}/{parts[0][1].config_folder}"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return duplicates, list(dict.fromkeys(notes))


def _identity(bundle: Path, name: str, kind: str) -> object:
    """A key that is equal for duplicate files, and for the files of a set that must all come from one bundle."""
    if kind == "native":
        return kind
    if kind == "triton":
        return PurePosixPath(name).parent
    return entry_identity(bundle, name) if kind.endswith("-entry") else name
