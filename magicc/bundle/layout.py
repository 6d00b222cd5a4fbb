"""Tell bundles, torch's files and everything else apart, at any depth of a folder.

Files are known by the shape of their paths, so a MagiCompiler root, with an Inductor folder for each rank and
subgraph, needs nothing of its own.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from magicc.bundle.manifest import MANIFEST, is_bundle
from magicc.errors import InputError
from magicc.file_kinds import refuse_known_kind

INCOMING, TRASH, QUARANTINE = ".incoming", ".magicc-trash", ".magicc-quarantine"

_HASH = "[a-z2-7]{51}"
_FOLDER = re.compile(
    r"(?P<root>.*?/)(?:(?P<graph>fxgraph/\w\w/\w+)|(?P<autograd>aotautograd/\w+)|(?P<tags>tags)|(?P<locks>locks)"
    r"|(?P<precompiled>precompiled/[0-9a-f]{32})|(?P<ingredients>ingredients)|(?P<code>\w\w)|(?P<triton>[A-Z2-7]{52}|[0-9a-f]{64}|[\w-]{43}))"
)
_ENTRY = re.compile(_HASH)
_AMONG_ENTRIES = re.compile(rf"/(fxgraph/\w\w/f|aotautograd/a){_HASH}/[^./][^/]*$")
_SAVED_FRAME = re.compile(r"(\d{3}|cached)-[0-9a-f]{32}\.(jsonl|graph|native|pt2)")
_TAG = re.compile(rf"[af]{_HASH}\.json")
_CODE = re.compile(rf"c{_HASH}(\.\w+)+|[0-9a-f]{{64}}\.best_config")
_UNFINISHED = re.compile(r"\.\d+\.\d+\.tmp|.*\.so\.\d+\.tmp")
_OF_TRITON = re.compile(r"__grp__.*\.json|(__triton_launcher|cuda_utils|hip_utils).*\.so|.*\.autotune\.json")
_TRITON_FILE = re.compile(r".*\.(json|so|cubin|hsaco|ptx|amdgcn|llir|ttir|ttgir|source|sass)")
_CODE_KINDS = {"so": "kernel", "cpp": "kernel-source", "py": "wrapper", "best_config": "autotuning"}
_STAGED = re.compile(r"cache|bundle|bundle\.\d+\.old|archive|journal\.(jsonl|tmp)")


class File(NamedTuple):
    path: str
    kind: str | None  # None: not a cache's
    root: str  # of the cache that it is in
    bytes: int
    last_used: float  # a hit writes nothing, so this rests on the file system's access times


@dataclass
class Contents:
    bundles: list[Path] = field(default_factory=list)
    leftovers: list[Path] = field(default_factory=list)  # folders of interrupted commands, and quarantines
    files: list[File] = field(default_factory=list)

    @property
    def has_cache(self) -> bool:
        return bool(self.bundles or self.leftovers or any(file.kind for file in self.files))


def survey(path: Path) -> Contents:
    """What is at `path`, which may be a single file of a cache. Links are never followed below it."""
    if not path.exists():
        raise InputError("not-a-cache", f"{path} does not exist", hint="name a bundle, a store or a cache folder")
    path, contents = path.resolve(), Contents()
    if path.is_dir():
        _walk(str(path), contents)
    else:
        with os.scandir(path.parent) as listing:
            contents.files += (file for file in _files(str(path.parent), list(listing)) if file.path == str(path))
    return contents


def require_cache(path: Path, contents: Contents) -> None:
    if not contents.has_cache:
        refuse_known_kind(path, "not-a-cache", "a bundle or a cache folder", "name one, or a Mega-Cache file")
    if not contents.has_cache and (contents.files or not path.is_dir()):
        raise InputError(
            "not-a-cache",
            f"{path} holds no bundle and no file of Inductor's or Triton's",
            hint="name a bundle, a folder of bundles, or the folder that TORCHINDUCTOR_CACHE_DIR names",
        )


def require_outside_bundles(path: Path) -> None:
    if bundle := next(filter(is_bundle, path.resolve().parents), None):
        raise InputError("usage", f"{path} is a part of a bundle", hint=f"name the whole bundle: {bundle}")


def is_among_entries(file: File) -> bool:
    """Whether the file is in a key's folder, where torch unpickles every file whatever its name."""
    return bool(_AMONG_ENTRIES.search(file.path))


def folder_bytes(folder: Path) -> int:
    return sum(file.bytes for file in files_in(folder))


def files_in(folder: Path) -> Iterator[File]:
    pending = [str(folder)]
    while pending:
        entries = _listing(place := pending.pop())
        pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
        yield from _files(place, entries)


def _walk(top: str, contents: Contents) -> None:
    pending = [top]
    while pending:
        entries = _listing(folder := pending.pop())
        names = [entry.name for entry in entries]
        if folder.endswith((TRASH, QUARANTINE)) or (
            re.search(r"/\.[^/]+\.(staging|incoming)$", folder) and all(map(_STAGED.fullmatch, names))
        ):
            contents.leftovers.append(Path(folder))
        elif (MANIFEST in names or "traces.json" in names) and is_bundle(Path(folder)):
            contents.bundles.append(Path(folder))
        else:
            pending += (entry.path for entry in entries[::-1] if entry.is_dir(follow_symlinks=False))
            contents.files += _files(folder, entries)


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return sorted(listing, key=lambda entry: entry.name)
    except FileNotFoundError:  # another process has just removed it
        return []


def _files(folder: str, entries: list[os.DirEntry[str]]) -> Iterator[File]:
    match = _FOLDER.fullmatch(folder)
    sort, root = (match.lastgroup, match["root"]) if match else (None, folder)
    if sort == "triton" and not any(_OF_TRITON.fullmatch(entry.name) for entry in entries):
        sort = None
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            kind = _kind(sort, entry.name) if sort and entry.is_file(follow_symlinks=False) else None
            yield File(entry.path, kind, root, status.st_size, max(status.st_atime, status.st_mtime))


def _kind(sort: str, name: str) -> str | None:
    if sort in ("graph", "autograd") and _ENTRY.fullmatch(name):
        return f"{sort}-entry"
    if sort == "code" and _CODE.fullmatch(name):
        return "unfinished" if name.endswith(".tmp") else _CODE_KINDS.get(name.rpartition(".")[2], "generated")
    if sort == "precompiled" and _SAVED_FRAME.fullmatch(name):
        return sort
    if sort == "triton" and _TRITON_FILE.fullmatch(name):
        return "triton"
    if sort in ("tags", "ingredients") and _TAG.fullmatch(name):
        return "key-tag" if sort == "tags" else sort
    if (sort == "locks" and name.endswith(".lock")) or (sort == "triton" and name == "lock"):
        return "lock"
    return "unfinished" if _UNFINISHED.fullmatch(name) else None
