"""Add to a bundle what a command has compiled.

Files are only ever added, under the bundle's lock, and the result takes its place by one exchange. So several writers
lose nothing, and a process that has read the earlier manifest still finds each of its files.
"""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.compilers import may_be_rewritten
from magicc.bundle.environment import gpu_index
from magicc.bundle.files import CACHE, SOURCES, TRACES, find_damage, kind_of, listing
from magicc.bundle.fit import misfits, needs_of
from magicc.bundle.manifest import MANIFEST, bundle_digest, is_bundle, read_manifest, write_manifest
from magicc.bundle.recorded import Host, empty_manifest, is_recorded, read_hosts
from magicc.bundle.records import Manifest
from magicc.bundle.staging import finished_files, link_file, receiving
from magicc.bundle.torch_cache.entries import entry_identity
from magicc.bundle.torch_cache.tags import TAGS
from magicc.codec import encode
from magicc.errors import DamageError
from magicc.trace.records import Traces


@dataclass(frozen=True)
class Update:
    files: int = 0  # that were added
    graphs: int = 0
    digest: str | None = None  # of the bundle as it now is
    replaced: str | None = None  # why the earlier bundle could not be kept
    refused: str | None = None  # why nothing could be added


class _NoChange(Exception):
    def __init__(self, update: Update) -> None:
        self.update = update


def add_compiled(
    shared: Path,
    out: Path,
    command: Sequence[str],
    replaces: Callable[[Manifest], bool] = lambda manifest: False,
    on_wait: Callable[[], None] = lambda: None,
    has_ended: bool = True,
    needs_graph: bool = False,
) -> Update:
    """`replaces` says whether a bundle that this command was not served from may give way.

    With `needs_graph` a compile may have been cut short, and its leavings alone begin no bundle and replace none.
    """
    if not (hosts := read_hosts(shared)):
        return Update()
    try:
        with receiving(out, on_wait) as folder:
            base, replaced = _base(out, hosts, replaces)
            names = _new_files(shared / CACHE, out, base)
            names = [name for name in names if has_ended or not may_be_rewritten(name)]
            kinds = [kind_of(name) for name in names]
            if not names or (needs_graph and not base and "graph-entry" not in kinds):
                raise _NoChange(Update(digest=bundle_digest(base) if base else None))
            manifest = base or empty_manifest(hosts[0].environment, hosts[0].threads)
            manifest = _for_hosts(manifest, hosts, has_cpu_code="kernel" in kinds)
            names += _fill(folder, out if base else None, shared, names)
            manifest = listing(manifest, folder, names)
            if is_recorded(manifest):
                graphs = sum(artifact.kind == "graph-entry" for artifact in manifest.files.values())
                manifest = replace(manifest, coverage=replace(manifest.coverage, graphs=graphs), command=tuple(command))
            write_manifest(folder, manifest)
    except _NoChange as unchanged:
        return unchanged.update
    return Update(len(kinds), kinds.count("graph-entry"), bundle_digest(manifest), replaced)


def _base(out: Path, hosts: list[Host], replaces: Callable[[Manifest], bool]) -> tuple[Manifest | None, str | None]:
    """The bundle to add to, as it is now that the lock is held. Without one, also why the earlier one gives way."""
    if not is_bundle(out):
        return None, None
    try:
        manifest = read_manifest(out)
    except DamageError:
        return None, "it was damaged"
    is_served = all(host.is_served for host in hosts)
    why = "; ".join(misfits(manifest, hosts[0].environment))
    if not is_served and find_damage(out, manifest):
        why = "it was damaged"
        if is_recorded(manifest):
            return None, why
    if not is_served and replaces(manifest):
        return None, why or "it was not to be reused"
    if not is_served and not is_recorded(manifest):
        why = why or "the command ran without it"
    if why:
        raise _NoChange(Update(refused=why))
    return manifest, None


def _new_files(cache: Path, out: Path, base: Manifest | None) -> list[str]:
    """Their names in the bundle."""
    known = base.files if base else {}
    # A process may be compiling still. It writes a key's tag before its entry, so the tags are listed last.
    found = {f"{CACHE}/{name}" for name in finished_files(cache)}
    tags = {f"{CACHE}/{TAGS}/{name}" for name in finished_files(cache / TAGS)}
    # Another writer has given these keys to other custom ops, passes or dtypes.
    taken = [
        Path(name).stem
        for name in tags & known.keys()
        if (out / name).read_bytes() != (cache.parent / name).read_bytes()
    ]
    names = [name for name in sorted((found | tags) - known.keys()) if not any(key in name for key in taken)]
    keys = {Path(name).parent for name in names if kind_of(name).endswith("-entry")}
    identities = {entry_identity(out, name) for name in known if Path(name).parent in keys}
    kept = []
    for name in names:
        if kind_of(name).endswith("-entry"):
            if (identity := entry_identity(cache.parent, name)) in identities:
                continue
            identities.add(identity)
        kept.append(name)
    return kept


def _for_hosts(manifest: Manifest, hosts: list[Host], has_cpu_code: bool) -> Manifest:
    fingerprint, serving, here = manifest.fingerprint, manifest.serving, hosts[0].environment
    built = fingerprint.environment
    if has_cpu_code and not needs_of(manifest).same_cpu:
        built = replace(built, cpu=here.cpu, cpu_features=here.cpu_features)
        fingerprint = replace(fingerprint, environment=built, threads=hosts[0].threads)
        serving = replace(serving, threads=hosts[0].threads)
    if has_cpu_code and (extra := sorted(set(here.cpu_features) - set(built.cpu_features))):
        raise _NoChange(Update(refused=f"kernels built here may use {', '.join(extra)}, which the bundle's CPU lacks"))
    if is_recorded(manifest) and built.gpu:
        devices = {*manifest.devices, *(host.environment.device for host in hosts if host.environment.gpu)}
        serving = replace(serving, gpu_indices=tuple(sorted(map(gpu_index, devices))))
    return replace(manifest, fingerprint=fingerprint, serving=serving)


def _fill(folder: Path, base: Path | None, shared: Path, names: Sequence[str]) -> list[str]:
    """Put the files of the new bundle into `folder`. Returns those that it has besides `base`'s and the named ones."""
    if base:
        shutil.copytree(base, folder, copy_function=link_file, dirs_exist_ok=True)
        (folder / MANIFEST).unlink()  # or writing the new one would write through the link
    else:
        (folder / SOURCES).mkdir()
        (folder / TRACES).write_text(json.dumps(encode(Traces(()))))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        link_file(str(shared / name), str(folder / name), copies=True)
    return [] if base else [TRACES]
