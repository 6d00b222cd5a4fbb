"""Drop from a cache what nothing has read since a mark. The file system's access times tell."""

import os
from collections import defaultdict
from pathlib import Path

_MARK = 1  # seconds since 1970; `relatime` records a read of a file that was last read no later than it was written


def records_reads(folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    (probe := folder / ".probe").write_text("?")
    try:
        os.utime(probe, (_MARK, _MARK))
        probe.read_text()
        return not _is_unread(probe)
    finally:
        probe.unlink()


def mark_unused(cache: Path) -> None:
    for file in _files(cache):
        os.utime(file, (_MARK, _MARK))


def drop_unused(cache: Path) -> None:
    units: dict[str, list[Path]] = defaultdict(list)
    for file in _files(cache):
        units[_unit(file.relative_to(cache))].append(file)
    for files in units.values():
        if all(map(_is_unread, files)):
            for file in files:
                file.unlink()
    for folder in sorted((each for each in cache.rglob("*") if each.is_dir()), reverse=True):
        if not any(folder.iterdir()):
            folder.rmdir()


def _unit(file: Path) -> str:
    """What stays or goes together, though a hit reads only a part: a kernel's files, or a key's entries and tag."""
    return file.parent.name if file.parts[0] in ("triton", "fxgraph", "aotautograd") else file.name.partition(".")[0]


def _is_unread(file: Path) -> bool:
    status = file.stat()
    return status.st_atime == status.st_mtime == _MARK


def _files(cache: Path) -> list[Path]:
    return [file for file in cache.rglob("*") if file.is_file()]
