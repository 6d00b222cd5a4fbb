"""Drop from a cache what nothing has read since a mark. The file system's access times tell."""

import os
from collections import defaultdict
from collections.abc import Set
from pathlib import Path

from magicc.bundle.torch_cache.entries import EntryError, graph_key_in, read_fields

_MARK = 1  # seconds since 1970; `relatime` records a read of a file that was last read no later than it was written
_ENTRY_FOLDERS = ("fxgraph", "aotautograd")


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
    """Remove the files not read since the mark, unless a remaining entry might need one. Always removes the mark."""
    units: dict[str, list[Path]] = defaultdict(list)
    for file in _files(cache):
        units[_unit(file.relative_to(cache))].append(file)
    unread = {unit for unit, files in units.items() if all(map(_is_unread, files))}
    kept = (file for unit in units.keys() - unread for file in units[unit])
    keys = {file.parent for file in kept if file.relative_to(cache).parts[0] in _ENTRY_FOLDERS}
    if unread and not any(_may_need(key, unread) for key in keys):
        for file in (file for unit in unread for file in units[unit]):
            file.unlink()
        for folder in sorted((each for each in cache.rglob("*") if each.is_dir()), reverse=True):
            if not any(folder.iterdir()):
                folder.rmdir()
    for file in _files(cache):
        if file.stat().st_mtime == _MARK:
            os.utime(file)  # a zip file cannot hold a date before 1980


def _may_need(key: Path, unread: Set[str]) -> bool:
    """Whether an entry of this key that no warmed request took could serve another request, and needs `unread`."""
    taken, passed_over = set[object](), set[object]()
    for entry in key.glob("[!.]*"):
        try:
            fields = read_fields(entry)
        except EntryError:
            return True
        is_idle = (graph_key_in(fields) or fields.get("cache_key")) in unread  # its graph, or its wrapper
        (passed_over if is_idle else taken).add(fields.get("guards_expr"))
    return not passed_over <= taken


def _unit(file: Path) -> str:
    """The name of the group that a file stays or goes with: a kernel's files, or a key's entries and tag."""
    return file.parent.name if file.parts[0] in ("triton", *_ENTRY_FOLDERS) else file.name.partition(".")[0]


def _is_unread(file: Path) -> bool:
    status = file.stat()
    return status.st_atime == status.st_mtime == _MARK


def _files(cache: Path) -> list[Path]:
    return [file for file in cache.rglob("*") if file.is_file()]
