"""`magicc cache merge`: join bundles of one fingerprint, and prove the cover of the result."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from magicc.bundle.environment import Environment
from magicc.bundle.files import SOURCES, TRACES, listing, read_checked
from magicc.bundle.fingerprint import ENVIRONMENT, config_digest, differences
from magicc.bundle.fit import needs_of, relevant
from magicc.bundle.leases import Lease
from magicc.bundle.manage.joining import join_files
from magicc.bundle.manage.merge_gaps import shard_findings
from magicc.bundle.manage.records import ShipReport
from magicc.bundle.manifest import MANIFEST, read_manifest, write_manifest
from magicc.bundle.receiving import receiving
from magicc.bundle.records import Manifest
from magicc.bundle.remote.ship import ship_report
from magicc.bundle.staging import SIGNATURE, read_traces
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
from magicc.prove.signature import Signature, declared_signature
from magicc.prove.stored_signature import dump_signature, stored_signature
from magicc.report.records import Finding
from magicc.shapes.search import Search
from magicc.shapes.words import plural
from magicc.trace.pins import Pins
from magicc.trace.records import Trace, Traces

_UNPROVED = "no part has the `inputs` function's signature for this range; `magicc validate` proves the cover"


def merge(bundles: Sequence[Path], out: Path, overrides: Sequence[str]) -> ShipReport:
    """Join the bundles into `out`, under the first one's config with `overrides` applied."""
    with receiving(out) as folder, ExitStack() as leases:
        for bundle in bundles:
            leases.enter_context(Lease(bundle))
        parts = [(bundle, read_manifest(bundle)) for bundle in bundles]
        # A GPU bundle without CPU code says nothing of the host that the whole will need.
        strictest = next((part for part in parts if _depends_on_cpu(part[1])), parts[0])
        for part in parts:
            _require_alike(strictest, part)
        config = _config(*parts[0], overrides)
        search = searchable(config)
        traces, notes = _traces(parts, config, search)
        duplicates, more_notes = join_files(parts, folder)
        (folder / TRACES).write_text(json.dumps(encode(Traces(tuple(traces)))))
        manifest = _joined([manifest for _, manifest in parts], config, strictest[1].fingerprint.environment)
        if not isinstance(config.inputs, Reference):
            signature: Signature | None = declared_signature(config.inputs)
        elif signature := stored_signature(parts, manifest.config):
            (folder / SIGNATURE).write_bytes(dump_signature(signature))
        manifest, findings = (
            _proved(manifest, config, Cover(search, signature, traces)) if signature else (manifest, [])
        )
        if gaps := [*shard_findings(parts, manifest.coverage), *index_findings(config, manifest)]:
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
        if found == ["the thread count"]:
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
