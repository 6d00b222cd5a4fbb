"""`magicc cache ls` and `show`."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

from magicc.bundle.files import CACHE, INDEX, NATIVE
from magicc.bundle.home import default_store
from magicc.bundle.layout import Contents, File, files_in, folder_bytes, require_cache, survey
from magicc.bundle.leases import last_use
from magicc.bundle.manage.records import ListedBundle, ListedGraph, ListedPackage, ListReport
from magicc.bundle.manifest import bundle_digest, read_manifest
from magicc.bundle.native import WARM_AGAIN, advice_on_native
from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.contents import listed_graph, listed_kernel, listed_packages, listed_tuning
from magicc.bundle.torch_cache.entries import EntryError, key_fields, key_lines, read_fields
from magicc.bundle.torch_cache.mega_cache import is_mega_cache, through_folder
from magicc.errors import MagiccError
from magicc.report.records import Finding
from magicc.shapes.point import plural

# The other fields of a key are hundreds of settings.
_TELLING = ("gm", "example_inputs", "cache_key_tag", "default_dtype", "cpp_runtime_thread_count", "system_info")


def look_at(path: Path | None) -> tuple[Path, Contents]:
    """Survey the path, or else the default store, which need not exist yet."""
    if path is None and not default_store().exists():
        return default_store(), Contents()
    contents = survey(path or default_store())
    if path:
        require_cache(path, contents)
    return path or default_store(), contents


def list_cache(path: Path | None, detailed: bool) -> ListReport:
    if path and is_mega_cache(path):
        return through_folder(lambda folder: list_cache(folder, detailed), path)
    path, contents = look_at(path)
    findings: list[Finding] = []
    notes = list(_notes(contents))
    bundles, manifests, packages = [], [], []
    alone = contents.bundles == [path.resolve()]
    for bundle in contents.bundles:
        try:
            manifests.append(read_manifest(bundle))
            bundles.append(_listed_bundle(bundle, manifests[-1]))
        except MagiccError as error:
            findings.append(Finding(error.code, error.message, fix=error.hint))
            bundles.append(ListedBundle(str(bundle), folder_bytes(bundle), last_use(bundle)))
        else:
            packages += _packages(bundle, manifests[-1], findings, notes) if alone or detailed else []
    files = [file for file in contents.files if file.kind]
    size = sum(file.bytes for file in files) + sum(bundle.bytes for bundle in bundles)
    if alone or detailed:
        files += (file for bundle in contents.bundles for file in files_in(bundle / CACHE))
    graphs = _graphs(files, findings)
    tunings = tuple(filter(None, map(listed_tuning, files)))
    report = ListReport(
        command="cache show" if detailed else "cache ls",
        path=str(path),
        findings=tuple(findings),
        notes=tuple(notes),
        bundles=tuple(bundles),
        graphs=graphs,
        kernels=tuple(filter(None, map(listed_kernel, files))),
        autotuning=tunings,
        native=tuple(packages),
        bytes=size,
        seconds_saved=round(_once_each(graphs) + sum(each.seconds or 0 for each in tunings), 2),
    )
    if detailed and alone and manifests:
        return replace(report, regions=manifests[0].regions, details=facts_of(manifests[0]))
    if detailed and path.is_file() and graphs:
        found = key_fields(key_lines(read_fields(path)))
        return replace(report, details={name: text for name, (_, text) in found.items() if name.startswith(_TELLING)})
    return report


def facts_of(manifest: Manifest) -> dict[str, str]:
    """All that a bundle was built from, flat, for showing and comparing."""
    fingerprint, serving = manifest.fingerprint, manifest.serving
    facts = {name: _text(value) for name, value in vars(fingerprint.environment).items() if value}
    facts.pop("symbol_versions", None)  # the host's own: what counts is what the libraries ask for
    if manifest.symbol_versions:
        facts["needs"] = _text(manifest.symbol_versions)
    facts["threads"] = str(fingerprint.threads)
    for key, value in manifest.config.items():
        parts = {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
        facts |= {f"config {name}": _text(item) for name, item in parts.items()}
    facts |= {f"source {name}": sha256[:16] for name, sha256 in fingerprint.code.sources.items()}
    facts |= {f"data {name}": sha256[:16] for name, sha256 in (fingerprint.code.data or {}).items()}
    facts |= {f"library {name}": version for name, version in fingerprint.code.libraries.items()}
    if serving.pins:
        facts |= {f"pin {name}": _text(value) for name, value in serving.pins.settings.items()}
        facts |= {f"dynamic in {frame}": _text(names) for frame, names in serving.pins.dynamic.items() if names}
    return facts | ({"withheld": _text(serving.withheld)} if serving.withheld else {})


def _text(value: object) -> str:
    return value if isinstance(value, str) else " ".join(value) if isinstance(value, tuple) else json.dumps(value)


def _listed_bundle(bundle: Path, manifest: Manifest) -> ListedBundle:
    return ListedBundle(
        path=str(bundle),
        bytes=sum(artifact.size for artifact in manifest.files.values()),
        last_used=last_use(bundle),
        model=shlex.join(manifest.command) or str(manifest.config.get("model") or manifest.config.get("program")),
        digest=bundle_digest(manifest),
        environment=manifest.fingerprint.environment,
        threads=manifest.serving.threads,
        coverage=manifest.coverage,
        native=sum(name.startswith(f"{NATIVE}/") and name != f"{NATIVE}/{INDEX}" for name in manifest.files),
    )


def _packages(bundle: Path, manifest: Manifest, findings: list[Finding], notes: list[str]) -> list[ListedPackage]:
    try:
        packages = listed_packages(bundle, manifest)
        if advice := advice_on_native(bundle, manifest):
            notes.append(f"{bundle}: {advice}; {WARM_AGAIN}")
        return packages
    except MagiccError as error:
        findings.append(Finding(error.code, error.message, fix="run `magicc warm --native` on it, or fetch it again"))
        return []


def _graphs(files: list[File], findings: list[Finding]) -> tuple[ListedGraph, ...]:
    graphs = []
    for file in files:
        if file.kind == "graph-entry":
            try:
                graphs.append(listed_graph(file))
            except EntryError as error:
                findings.append(Finding("damaged", f"{file.path}: {error}", fix="run `magicc cache verify --repair`"))
    return tuple(graphs)


def _once_each(graphs: tuple[ListedGraph, ...]) -> float:
    """The total compile time, counting duplicate graphs once."""
    return sum({(graph.key, graph.guards): graph.compile_seconds for graph in graphs}.values())


def _notes(contents: Contents) -> tuple[str, ...]:
    notes = []
    if contents.leftovers:
        notes.append(f"not listed: {plural(len(contents.leftovers), 'folder')} of unfinished work or quarantine")
    if others := unknown_files(contents):
        notes.append(f"not listed: {plural(len(others), 'file')} of no known kind, such as {others[0].path}")
    return tuple(notes)


def unknown_files(contents: Contents) -> list[File]:
    """The files of no known kind, apart from the lock that magicc keeps beside a bundle."""
    return [file for file in contents.files if not file.kind and not Path(file.path).match(".*.lock")]
