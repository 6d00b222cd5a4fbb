"""Read a file from `torch.compiler.save_cache_artifacts()`, without torch and without running anything in it.

It has a CRC-32 of the rest, the version 1, and then groups: a type, a count, and that many pairs of key and content.
Numbers are big-endian, and of 8 bytes. Bytes follow their length, and a string is bytes in base64.
"""

import base64
import json
import mmap
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from magicc.bundle.torch_cache.entries import content_name
from magicc.codec import decode, encode
from magicc.file_kinds import MEGA_CACHE, kind_of_file
from magicc.report.records import Finding, Report

R = TypeVar("R", bound=Report)
_FIRST_GROUP = 12
_NO_KERNELS = "a Mega-Cache file holds no C++ kernel, so on a CPU each is built again after loading it"


@dataclass
class Unpacked:
    file: Path
    folder: Path  # laid out as torch would after `load_cache_artifacts`
    damage: str | None = None
    unread: Counter[str] = field(default_factory=Counter)  # artifacts of other types

    def in_report(self, report: R) -> R:
        """Name the file in place of the folder, and add what only the file shows."""
        folder, file = (json.dumps(str(path))[1:-1] for path in (self.folder, self.file))
        report = decode(type(report), json.loads(json.dumps(encode(report)).replace(folder, file)))
        notes = [
            f"not read: {count:,} of {self.file}'s artifacts, of type {name}" for name, count in self.unread.items()
        ]
        if self.damage:
            message = f"{self.file} {self.damage}, so torch loads none of it"
            return replace(report, findings=(Finding("damaged", message, fix="save or fetch it again"),))
        return replace(report, notes=tuple(dict.fromkeys([*report.notes, *notes, _NO_KERNELS])))


def is_mega_cache(path: Path) -> bool:
    return kind_of_file(path) is MEGA_CACHE


@contextmanager
def unpacked(file: Path) -> Iterator[Unpacked]:
    with tempfile.TemporaryDirectory(prefix="magicc-mega-") as folder:
        result = Unpacked(file, Path(folder).resolve())
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            with memoryview(data) as view:
                if zlib.crc32(view[4:]) != int.from_bytes(view[:4]):
                    result.damage = "does not match its checksum"
            try:
                for kind, key, content in _artifacts(data):
                    _write(result, kind, key, content)
            except ValueError:
                result.damage = "is cut short or damaged"
        yield result


def through_folder(read: Callable[[Path], R], file: Path) -> R:
    """The report of a command that reads a cache folder."""
    with unpacked(file) as cache:
        return cache.in_report(read(cache.folder))


def _artifacts(data: mmap.mmap) -> Iterator[tuple[str, str, bytes]]:
    def take(count: int) -> bytes:
        if count > len(data) - data.tell():
            raise ValueError("the file ends first")
        return data.read(count)

    def sized() -> bytes:
        return take(int.from_bytes(take(8)))

    data.seek(_FIRST_GROUP)
    while data.tell() < len(data):
        kind = base64.b64decode(sized(), validate=True).decode()
        for _ in range(int.from_bytes(take(8))):
            yield kind, base64.b64decode(sized(), validate=True).decode(), sized()


def _write(result: Unpacked, kind: str, key: str, content: bytes) -> None:
    # An entry that is named by its content is trusted to be whole, which one of a damaged file may not be.
    name = content_name(content + b"?" if result.damage else content)
    is_key = re.fullmatch(r"\w{3,100}", key)  # it becomes a path
    if kind == "inductor" and is_key:
        target = result.folder / "fxgraph" / key[1:3] / key / name
    elif kind == "aot_autograd" and is_key:
        target = result.folder / "aotautograd" / key / name
    elif kind == "autotune" and re.fullmatch(r"\w\w/\w{1,100}\.best_config", key):
        target = result.folder / key
    else:
        result.unread[kind] += 1
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
