"""A bundle as one file: a tar stream in zstandard, with the manifest first and then its files in order of name.

Members have no times, owners or modes of their own, so one bundle always gives the same bytes. The reader takes
nothing from a header but a name and a size, and only those that the manifest lists.
"""

import errno
import hashlib
import io
import shutil
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import zstandard

from magicc.bundle.drafts import draft_in
from magicc.bundle.files import CACHE, SOURCES, read_checked
from magicc.bundle.manifest import MANIFEST, MAX_MANIFEST_BYTES, is_inside, parse_manifest
from magicc.bundle.records import Manifest
from magicc.errors import DamageError, InputError

_LEVEL = 9
_CHUNK = 1 << 20
_HEADER_BYTES = 1 << 16  # what may lie between two files; tarfile reads a long name whole, at any length


@dataclass(frozen=True)
class Limits:
    bytes: int = 16 << 30
    files: int = 200_000


def write_archive(bundle: Path, manifest: Manifest, file: Path) -> None:
    """Pack the bundle, checking each file as it goes in. `file` appears only when it is complete."""
    with draft_in(file.parent) as draft:
        write_archive_in_place(bundle, manifest, draft)
        draft.replace(file)


def write_archive_in_place(bundle: Path, manifest: Manifest, file: Path) -> None:
    with (
        file.open("wb") as raw,
        zstandard.ZstdCompressor(_LEVEL, write_checksum=True).stream_writer(raw) as packed,
        tarfile.open(fileobj=packed, mode="w|", format=tarfile.PAX_FORMAT) as tar,
    ):
        for name in (MANIFEST, *sorted(manifest.files)):
            content = (bundle / name).read_bytes() if name == MANIFEST else read_checked(bundle, manifest, name)
            if name == MANIFEST and parse_manifest(content, bundle / MANIFEST) != manifest:
                raise DamageError("damaged", f"{bundle} was replaced while it was read", hint="run it again")
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def read_archive(
    file: Path, shown_as: str, target: Path, limits: Limits, admit: Callable[[Manifest], None]
) -> Manifest:
    """Fill the empty folder `target`. `admit` may refuse the bundle before any of it is written."""
    with file.open("rb") as raw:
        if raw.read(4) != zstandard.FRAME_HEADER:
            raise _refusal(shown_as, "it is not compressed with zstandard")
        raw.seek(0)
        stream = _Rationed(zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True), shown_as)
        try:
            with tarfile.open(fileobj=stream, mode="r|") as tar:  # type: ignore[call-overload]
                manifest = _Extractor(tar, stream, shown_as, limits).extract(target, admit)
            while stream.read(_HEADER_BYTES // 4):  # to the frame's own checksum
                pass
        except (tarfile.TarError, zstandard.ZstdError, ValueError, RecursionError) as error:
            raise _damage(shown_as, str(error)) from None
    for folder in (CACHE, f"{SOURCES}/{manifest.config_folder}"):
        (target / folder).mkdir(parents=True, exist_ok=True)
    return manifest


class _Rationed:
    """A stream that raises once more than `allowed` bytes are read from it."""

    def __init__(self, stream: Any, shown_as: str) -> None:
        self._stream, self._shown_as = stream, shown_as
        self.allowed = _HEADER_BYTES

    def read(self, count: int) -> bytes:
        content: bytes = self._stream.read(count)
        self.allowed -= len(content)
        if self.allowed < 0:
            raise _refusal(self._shown_as, "it holds more than its files")
        return content


@dataclass(frozen=True)
class _Extractor:
    tar: tarfile.TarFile
    stream: _Rationed
    shown_as: str
    limits: Limits

    def extract(self, target: Path, admit: Callable[[Manifest], None]) -> Manifest:
        first = self._next()
        if first is None or first.name != MANIFEST:
            raise _refusal(self.shown_as, f"it does not begin with {MANIFEST}")
        if first.size > MAX_MANIFEST_BYTES:
            raise _refusal(self.shown_as, f"its manifest is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
        content = self._open(first).read()
        manifest = parse_manifest(content, f"{MANIFEST} in {self.shown_as}")
        self._require_room(manifest, target)
        admit(manifest)
        awaited = dict(manifest.files)
        while member := self._next():
            if (artifact := awaited.pop(member.name, None)) is None:
                raise _refusal(self.shown_as, f"{member.name!r} is there twice, or is not in its manifest")
            if member.size != artifact.size or self._write(member, target / member.name) != artifact.sha256:
                raise _damage(self.shown_as, f"{member.name} has changed")
        if awaited:
            raise _damage(self.shown_as, f"{min(awaited)} is missing")
        (target / MANIFEST).write_bytes(content)
        return manifest

    def _next(self) -> tarfile.TarInfo | None:
        self.stream.allowed = _HEADER_BYTES
        if (member := self.tar.next()) is None:
            return None
        if not is_inside(member.name):
            raise _refusal(self.shown_as, f"{member.name!r:.200} would lie outside the bundle")
        if member.type != tarfile.REGTYPE or member.sparse is not None:
            raise _refusal(self.shown_as, f"{member.name!r:.200} is a link, or is not a plain file")
        if not 0 <= member.size <= self.limits.bytes:
            raise _too_large(self.shown_as, f"{member.size:,} bytes", self.limits.bytes, "--max-size")
        return member

    def _open(self, member: tarfile.TarInfo) -> IO[bytes]:
        self.stream.allowed = member.size + _HEADER_BYTES
        opened = self.tar.extractfile(member)
        assert opened is not None
        return opened

    def _write(self, member: tarfile.TarInfo, file: Path) -> str:
        source, sha256 = self._open(member), hashlib.sha256()
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as written:
            while chunk := source.read(_CHUNK):
                sha256.update(chunk)
                written.write(chunk)
        return sha256.hexdigest()

    def _require_room(self, manifest: Manifest, target: Path) -> None:
        size = sum(artifact.size for artifact in manifest.files.values())
        if len(manifest.files) > self.limits.files:
            raise _too_large(self.shown_as, f"{len(manifest.files):,} files", self.limits.files, "--max-files")
        if size > self.limits.bytes:
            raise _too_large(self.shown_as, f"{size:,} bytes", self.limits.bytes, "--max-size")
        if size > shutil.disk_usage(target).free:
            raise OSError(errno.ENOSPC, f"no room for {size:,} bytes", str(target.parents[1]))


def _refusal(archive: str, why: str) -> InputError:
    return InputError("bad-archive", f"{archive} is refused: {why}", hint="make archives with `magicc cache pack`")


def _too_large(archive: str, amount: str, limit: int, flag: str) -> InputError:
    message = f"{archive} is refused: it holds {amount}, past the limit of {limit:,}"
    return InputError("too-large", message, hint=f"if you trust it, raise {flag}")


def _damage(archive: str, why: str) -> DamageError:
    return DamageError("damaged", f"{archive} is damaged: {why}", hint="pack or fetch it again")
