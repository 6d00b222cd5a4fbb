"""The files of a bundle: list them, check them and copy them."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from magicc.bundle.compilers import COMPILERS
from magicc.bundle.fit import newest, versions_in
from magicc.bundle.manifest import MANIFEST
from magicc.bundle.records import Artifact, Manifest
from magicc.bundle.torch_cache.tags import TAGS
from magicc.errors import CannotRunError, DamageError

CACHE = "cache"
SOURCES = "sources"
TRACES = "traces.json"
NATIVE = "native"
PRECOMPILED = "precompiled"  # within the cache
INDEX = "index.json"  # of the native packages

_KIND_BY_FOLDER = {
    f"{CACHE}/aotautograd/": "autograd-entry",
    f"{CACHE}/fxgraph/": "graph-entry",
    f"{CACHE}/{PRECOMPILED}/": "precompiled",
    f"{CACHE}/triton/": "triton",
    f"{CACHE}/{TAGS}/": "key-tag",
    f"{CACHE}/{COMPILERS}/": "compiler-cache",
    f"{SOURCES}/": "source",
    f"{NATIVE}/": "native",
    TRACES: "traces",
}
_KIND_BY_SUFFIX = {".so": "kernel", ".cpp": "kernel-source", ".py": "wrapper", ".best_config": "autotuning"}


@dataclass(frozen=True)
class FileDamage:
    text: str  # follows the file's name in a message
    is_missing: bool = False

    def __str__(self) -> str:
        return self.text


def has_native(manifest: Manifest) -> bool:
    return f"{NATIVE}/{INDEX}" in manifest.files


def listing(manifest: Manifest, folder: Path, added: Iterable[str] | None = None) -> Manifest:
    """The manifest with the files in `folder`, or with its own and the `added` ones."""
    new = list_artifacts(folder, added)
    libraries = [name for name in new if name.endswith((".so", ".pt2"))]  # a package stores its library uncompressed
    versions = [each for name in libraries for each in versions_in((folder / name).read_bytes())]
    if added is not None:
        new, versions = manifest.files | new, [*manifest.symbol_versions, *versions]
    return replace(manifest, files=dict(sorted(new.items())), symbol_versions=newest(versions))


def list_artifacts(folder: Path, names: Iterable[str] | None = None) -> dict[str, Artifact]:
    artifacts = {}
    for name in sorted(file_names(folder) if names is None else names):
        with (folder / name).open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            artifacts[name] = Artifact(kind_of(name), file.tell(), sha256)
    return artifacts


def find_damage(bundle: Path, manifest: Manifest) -> dict[str, FileDamage]:
    """What is wrong with each listed file that is not as it was written."""
    checked = ((name, _read(bundle, name, artifact)) for name, artifact in manifest.files.items())
    return {name: result for name, result in checked if isinstance(result, FileDamage)}


def read_checked(bundle: Path, manifest: Manifest, name: str) -> bytes:
    content = _read(bundle, name, manifest.files[name]) if name in manifest.files else "is not in the manifest"
    if not isinstance(content, bytes):
        raise DamageError("damaged", f"{bundle} is damaged: {name} {content}", hint="warm or fetch the bundle again")
    return content


def copy_cache(bundle: Path, manifest: Manifest, target: Path) -> None:
    """Check every file of the bundle, and copy the checked bytes of its cache into `target`."""
    contents = {name: read_checked(bundle, manifest, name) for name in manifest.files}
    cached = {name.removeprefix(f"{CACHE}/"): each for name, each in contents.items() if name.startswith(f"{CACHE}/")}
    for name, content in cached.items():
        if name.startswith(f"{TAGS}/") and (target / name).exists() and (target / name).read_bytes() != content:
            raise CannotRunError(
                "foreign-bundle",
                f"{bundle} has a graph that this process already holds for other custom ops, passes or dtypes",
                hint="load one such bundle in a process, before the first compile",
            )
    # Tags first, so that a copy that is cut short leaves no entry without its tag.
    for name in sorted(cached, key=lambda name: not name.startswith(f"{TAGS}/")):
        file, content = target / name, cached[name]
        if not file.exists():  # another bundle's equal kernel may be mapped into memory
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(f".{file.name}.{os.getpid()}.tmp")
            try:
                # By rename, or the next attempt would take a cut file for whole.
                draft.write_bytes(relocated(content, file.parent) if is_triton_group(file) else content)
                draft.rename(file)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Give a temporary path that becomes `file` if the block succeeds, so that no reader sees half of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".magicc-{os.urandom(8).hex()}.tmp")
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def is_triton_group(file: Path) -> bool:
    return file.name.startswith("__grp__")


def relocated(group: bytes, folder: Path) -> bytes:
    """Point a Triton kernel's list of files at `folder`. Triton rebuilds a kernel whose listed paths are gone."""
    names = json.loads(group)["child_paths"]
    return json.dumps({"child_paths": {name: str(folder / name) for name in names}}).encode()


def open_plain(file: str | Path) -> BinaryIO:
    """Open a regular file. A pipe in its place would otherwise block for ever."""
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "it is not a regular file")
    return os.fdopen(descriptor, "rb")


def file_names(folder: Path) -> Iterator[str]:
    """Every file but the manifest, and every link to a folder."""
    for parent, folders, files in os.walk(folder):
        prefix = f"{parent[len(str(folder)) :]}/".lstrip("/")
        links = [name for name in folders if Path(parent, name).is_symlink()]
        yield from (prefix + name for name in files + links if prefix + name != MANIFEST)


def _read(bundle: Path, name: str, artifact: Artifact) -> bytes | FileDamage:
    """The file's content, or what is wrong with it."""
    try:
        with open_plain(f"{bundle}/{name}") as file:
            size = os.fstat(file.fileno()).st_size
            content = file.read(size) if size == artifact.size else b""
    except FileNotFoundError:
        return FileDamage("is missing", is_missing=True)
    except OSError as error:
        return FileDamage(f"cannot be read ({error.strerror})")
    if size != artifact.size:
        return FileDamage(
            f"is {'shorter' if size < artifact.size else 'longer'} than the {artifact.size} bytes written"
        )
    return content if hashlib.sha256(content).hexdigest() == artifact.sha256 else FileDamage("has changed")


def kind_of(name: str) -> str:
    if name.startswith(f"{CACHE}/{PRECOMPILED}/") and name.endswith(".pt2"):
        return "package"  # of a region; those of a whole model are "native"
    by_folder = (kind for prefix, kind in _KIND_BY_FOLDER.items() if name.startswith(prefix))
    return next(by_folder, _KIND_BY_SUFFIX.get(Path(name).suffix, "other"))


def sound_part(bundle: Path, manifest: Manifest, damaged: set[str]) -> set[str]:
    """The intact cache files that depend on no damaged one. torch rebuilds the rest when it misses them."""
    lost = {PurePosixPath(name): manifest.files[name].kind for name in damaged}
    # An entry without its tag could be served under other facts, and a Triton kernel is a whole folder.
    tags = {path.stem for path, kind in lost.items() if kind == "key-tag"}
    kernels = {path.parent for path, kind in lost.items() if kind == "triton"}
    graphs = tags | {path.parent.name for path, kind in lost.items() if kind == "graph-entry"}

    def is_sound(name: str) -> bool:
        folder = PurePosixPath(name).parent
        if name in damaged or not name.startswith(f"{CACHE}/") or folder.name in tags or folder in kernels:
            return False
        if graphs and manifest.files[name].kind == "autograd-entry":
            content = read_checked(bundle, manifest, name)
            return not any(key.encode() in content for key in graphs)
        return True

    return set(filter(is_sound, manifest.files))
