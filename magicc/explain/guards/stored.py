"""`magicc inspect-guards` on a bundle or a cache folder: list what is stored, and run nothing."""

from pathlib import Path

from magicc.bundle.files import CACHE
from magicc.bundle.manifest import MANIFEST, is_bundle, read_manifest
from magicc.bundle.torch_cache.entries import EntryError, graph_entries, read_graph
from magicc.errors import InputError
from magicc.explain.records import InspectReport
from magicc.report.records import Finding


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
