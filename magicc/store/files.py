"""The files of a bundle: list them, check them and copy them."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from magicc.errors import DamageError
from magicc.records.manifest import Artifact, Manifest
from magicc.store.manifest import MANIFEST

CACHE = "cache"
SOURCES = "sources"
TRACES = "traces.json"

_KIND_BY_FOLDER = {
    f"{CACHE}/aotautograd/": "autograd-entry",
    f"{CACHE}/fxgraph/": "graph-entry",
    f"{CACHE}/triton/": "triton",
    f"{SOURCES}/": "source",
    TRACES: "traces",
}
_KIND_BY_SUFFIX = {".so": "kernel", ".cpp": "kernel-source", ".py": "wrapper", ".best_config": "autotuning"}


def list_artifacts(folder: Path) -> dict[str, Artifact]:
    artifacts = {}
    for name in sorted(_names(folder)):
        content = (folder / name).read_bytes()
        artifacts[name] = Artifact(_kind(name), len(content), hashlib.sha256(content).hexdigest())
    return artifacts


def find_damage(bundle: Path, manifest: Manifest) -> dict[str, str]:
    """What is wrong with each listed file that is not as it was written."""
    checked = {name: _read(bundle, name, artifact) for name, artifact in manifest.files.items()}
    return {name: result for name, result in checked.items() if isinstance(result, str)}


def read_checked(bundle: Path, manifest: Manifest, name: str) -> bytes:
    content = _read(bundle, name, manifest.files[name]) if name in manifest.files else "is not in the manifest"
    if isinstance(content, str):
        raise DamageError("damaged", f"{bundle} is damaged: {name} {content}", hint="warm or fetch the bundle again")
    return content


def copy_cache(bundle: Path, manifest: Manifest, target: Path) -> None:
    """Copy the bundle's cache into `target`, after checking the very bytes that are written, and the rest."""
    contents = {name: read_checked(bundle, manifest, name) for name in manifest.files}
    for name, content in contents.items():
        if name.startswith(f"{CACHE}/"):
            file = target / name.removeprefix(f"{CACHE}/")
            if not file.exists():  # another bundle's equal kernel may be mapped into memory
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(relocated(content, file.parent) if is_triton_group(file) else content)


def is_triton_group(file: Path) -> bool:
    return file.name.startswith("__grp__")


def relocated(group: bytes, folder: Path) -> bytes:
    """Triton lists a kernel's files by absolute path, and builds it again if they are not there."""
    names = json.loads(group)["child_paths"]
    return json.dumps({"child_paths": {name: str(folder / name) for name in names}}).encode()


def _read(bundle: Path, name: str, artifact: Artifact) -> bytes | str:
    """The file's content, or what is wrong with it."""
    try:
        with (bundle / name).open("rb") as file:
            content = file.read(artifact.size + 1)
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if len(content) != artifact.size:
        return f"is {'shorter' if len(content) < artifact.size else 'longer'} than the {artifact.size} bytes written"
    return content if hashlib.sha256(content).hexdigest() == artifact.sha256 else "has changed"


def _names(folder: Path) -> Iterator[str]:
    for parent, _, files in os.walk(folder):
        for file in files:
            if (name := (Path(parent) / file).relative_to(folder).as_posix()) != MANIFEST:
                yield name


def _kind(name: str) -> str:
    by_folder = (kind for prefix, kind in _KIND_BY_FOLDER.items() if name.startswith(prefix))
    return next(by_folder, _KIND_BY_SUFFIX.get(Path(name).suffix, "other"))
