"""Build or receive a bundle beside its place, and publish it by rename, without replacing a file of the user's."""

import ctypes
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from magicc.bundle.files import (
    CACHE,
    INDEX,
    NATIVE,
    SOURCES,
    TRACES,
    file_names,
    is_triton_group,
    listing,
    open_plain,
    read_checked,
    relocated,
)
from magicc.bundle.layout import INCOMING, files_in
from magicc.bundle.manifest import MANIFEST, MAX_MANIFEST_BYTES, is_bundle, read_manifest, write_manifest
from magicc.bundle.records import Fingerprint, Manifest
from magicc.bundle.torch_cache.backends import DEBUG_DUMPS
from magicc.codec import DecodeError, decode, encode
from magicc.errors import InputError, MagiccError
from magicc.shapes.point import plural
from magicc.trace.records import Sample, Trace, Traces

SIGNATURE = "signature.json"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_LITTER = re.compile(r"(^|/)(__pycache__/|(\.DS_Store|\._[^/]+|\.nfs[0-9a-f]+|\.directory|Thumbs\.db|desktop\.ini)$)")
# What `warm` writes, for when no manifest says so. Whatever torch caches has a hash in its path.
_USUAL = re.compile(
    rf"{TRACES}|signature\.json|{SOURCES}/.*\.py|{NATIVE}/({INDEX}|graph-\d+\.pt2)|{CACHE}/.*[\w-]{{43}}.*"
    rf"|{CACHE}/precompiled/[0-9a-f]{{32}}/.*"
)


# Build a bundle beside its place, and publish it by rename. The staging folder outlives a failed run. Its journal has
# the fingerprint on the first line and a trace on each further one, so a rerun knows which points its cache already
# holds.


@dataclass(frozen=True)
class SavedSurvey:
    """What a run learned before it compiled anything. The fingerprint has the pins."""

    fingerprint: Fingerprint
    config: dict[str, Any]
    runs: tuple[tuple[Sample, ...], ...]


def read_traces(bundle: Path, manifest: Manifest) -> tuple[Trace, ...]:
    return decode(Traces, json.loads(read_checked(bundle, manifest, TRACES))).traces


def writer_lock(out: Path) -> FileLock:
    return FileLock(out.with_name(f".{out.name}.lock"))


@contextmanager
def staging_for(out: Path, on_wait: Callable[[], None]) -> Iterator["Staging"]:
    """Hold the lock of the bundle at `out`."""
    out = out.resolve()
    _require_bundle_or_nothing(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    lock = writer_lock(out)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        require_replaceable(out)
        yield Staging(out)
    except KeyboardInterrupt as interruption:
        _, traces = Staging(out).unfinished() or (None, [])
        if traces:
            interruption.add_note(f"what was compiled for {plural(len(traces), 'request')} is kept beside {out}")
        elif Staging(out).saved_survey():
            interruption.add_note(f"the survey is kept beside {out}")
        raise
    finally:
        lock.release()


class Staging:
    def __init__(self, out: Path) -> None:
        self.out = out
        self._folder = out.with_name(f".{out.name}.staging")
        self.cache = self._folder / CACHE
        self.native = self._folder / NATIVE
        self._journal = self._folder / "journal.jsonl"
        self._survey = self._folder / "survey.json"
        self._opening: Callable[[], tuple[Fingerprint | Trace, ...]] | None = None

    def unfinished(self) -> tuple[Fingerprint, list[Trace]] | None:
        """The progress that an interrupted run left in the staging folder."""
        fingerprint, traces = None, []
        # A run that was killed may have cut its last line.
        with suppress(OSError, ValueError, DecodeError), self._journal.open() as lines:
            fingerprint = decode(Fingerprint, json.loads(next(lines, "")))
            for line in lines:
                traces.append(decode(Trace, json.loads(line)))
        return (fingerprint, traces) if fingerprint else None

    def clear(self) -> None:
        # The journal goes first: it must never vouch for a cache that is half deleted.
        self._journal.unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)

    def begin(self, traces: list[Trace], fingerprint: Callable[[], Fingerprint]) -> None:
        """`cache` must hold the graphs of `traces`. The fingerprint is asked for late, as it waits for the GPU."""
        self.cache.mkdir(parents=True, exist_ok=True)
        self._opening = lambda: (fingerprint(), *traces)

    def record(self, trace: Trace) -> None:
        if self._opening:
            draft = self._journal.with_suffix(".tmp")
            draft.write_text("".join(json.dumps(encode(record)) + "\n" for record in self._opening()))
            draft.replace(self._journal)
            self._opening = None
        with self._journal.open("a") as journal:
            journal.write(json.dumps(encode(trace)) + "\n")

    def keep_survey(self, survey: SavedSurvey) -> None:
        draft = self._survey.with_suffix(".tmp")
        draft.write_text(json.dumps(encode(survey)))
        draft.replace(self._survey)

    def saved_survey(self) -> SavedSurvey | None:
        with suppress(OSError, ValueError, DecodeError):
            return decode(SavedSurvey, json.loads(self._survey.read_bytes()))
        return None

    def adopt(self, bundle: Path) -> None:
        """Put a copy of a sound bundle in place of any earlier one."""
        self.clear()
        _swap_in(Path(shutil.copytree(bundle, self._folder / "bundle")), self.out)
        self.clear()

    def add_to_cache(self, cache: Path) -> None:
        """Take from another cache the files that this one lacks."""
        for name in file_names(cache):
            if not (file := self.cache / name).exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copyfile(cache / name, f"{file}.tmp")).replace(file)

    def publish(
        self, manifest: Manifest, traces: list[Trace], sources: dict[str, bytes], signature: bytes | None = None
    ) -> Manifest:
        """Seal the cache into a bundle and put it in place of any earlier one. No worker may be compiling."""
        require_replaceable(self.out)  # again, as compiling takes long
        manifest = self.seal(bundle := self._folder / "bundle", manifest, traces, sources, signature)
        self._journal.unlink(missing_ok=True)  # or a rerun would build on files that the bundle shares
        _swap_in(bundle, self.out)
        self.clear()
        return manifest

    def seal(
        self,
        bundle: Path,
        manifest: Manifest,
        traces: list[Trace],
        sources: dict[str, bytes],
        signature: bytes | None = None,
    ) -> Manifest:
        """Write a bundle of what has been built so far."""
        shutil.rmtree(bundle, ignore_errors=True)
        (bundle / SOURCES / manifest.config_folder).mkdir(parents=True)
        # Links leave the staging folder whole until the bundle is in place.
        shutil.copytree(self.cache, bundle / CACHE, ignore=_leftovers, copy_function=link_file)
        if self.native.is_dir():
            shutil.copytree(self.native, bundle / NATIVE, copy_function=link_file)
        for name, content in sources.items():
            (bundle / SOURCES / name).parent.mkdir(parents=True, exist_ok=True)
            (bundle / SOURCES / name).write_bytes(content)
        (bundle / TRACES).write_text(json.dumps(encode(Traces(tuple(traces)))))
        if signature:
            (bundle / SIGNATURE).write_bytes(signature)
        manifest = listing(manifest, bundle)
        write_manifest(bundle, manifest)
        return manifest


def _swap_in(new: Path, place: Path) -> None:
    """Put the folder `new` at `place`. What was there ends up beside `new`, for the caller to delete."""
    if not place.exists():
        new.rename(place)
        return
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange and exchange(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(place), _RENAME_EXCHANGE) == 0:
        return
    # Without an atomic exchange (macOS, NFS), the place is empty for a moment.
    place.rename(new.with_name(f"{new.name}.{os.getpid()}.old"))
    new.rename(place)


def finished_files(cache: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(cache):
        skipped = _leftovers(parent, folders + files)
        folders[:] = [name for name in folders if name not in skipped]
        yield from (str(Path(parent, name).relative_to(cache)) for name in files if name not in skipped)


def _leftovers(folder: str, names: list[str]) -> list[str]:
    """Locks, and the partial files of workers that were killed."""
    return [
        name
        for name in names
        if name in ("locks", "lock", "__pycache__", DEBUG_DUMPS)
        or name.startswith((".", "tmp"))
        or name.endswith((".tmp", ".lock", ".o"))
    ]


def link_file(source: str, target: str, copies: bool = False) -> None:
    """It `copies` a file that a running process may still write to."""
    if is_triton_group(Path(source)):
        Path(target).write_bytes(relocated(Path(source).read_bytes(), Path()))
        return
    try:
        (shutil.copyfile if copies else os.link)(source, target)
    except OSError:
        shutil.copyfile(source, target)
    Path(target).chmod(0o644)  # torch writes some files for their owner alone


@contextmanager
def receiving(out: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """An empty folder that becomes `out` if the block ends well. Its parent is free for scratch files."""
    with staging_for(out, on_wait) as staging:
        scratch = staging.out.with_name(f".{staging.out.name}{INCOMING}")
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
        try:
            (bundle := scratch / "bundle").mkdir(parents=True)
            yield bundle
            require_replaceable(staging.out)  # again, as a download takes long
            _swap_in(bundle, staging.out)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def strangers(bundle: Path) -> Iterator[str]:
    cached = {file.path.removeprefix(f"{bundle}/") for file in files_in(bundle / CACHE) if file.kind}
    names = sorted(name for name in file_names(bundle) if name not in cached and not _LITTER.search(name))
    try:
        listed = read_manifest(bundle).files
    except MagiccError:
        remains = b""
        with suppress(OSError), open_plain(bundle / MANIFEST) as file:
            remains = file.read(MAX_MANIFEST_BYTES)
        return (name for name in names if not _USUAL.fullmatch(name) and json.dumps(name).encode() not in remains)
    return (name for name in names if name not in listed)


def _require_bundle_or_nothing(place: Path) -> None:
    if not place.exists() or is_bundle(place):
        return
    if not place.is_dir() or not all(map(_is_litter, place.iterdir())):
        raise InputError("not-a-bundle", f"{place} exists and is not a bundle", hint="name a new or empty folder")


def _is_litter(entry: Path) -> bool:
    return bool(_LITTER.search(f"{entry.name}/" if entry.is_dir() else entry.name))


def require_replaceable(place: Path) -> None:
    """Refuse to replace a folder that holds a file of the user's. The caller must hold the folder's lock."""
    _require_bundle_or_nothing(place)
    if is_bundle(place) and (stranger := next(strangers(place), None)):
        raise InputError(
            "not-a-bundle",
            f"{place} holds {stranger}, which is not part of the bundle and would be deleted with it",
            hint="move it elsewhere, or name another folder",
        )
