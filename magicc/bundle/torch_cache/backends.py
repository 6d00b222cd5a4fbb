"""The cache of another compile backend, inside a cache of ours.

`magicc-stack/any/` is the backend's root folder. With collectives there is a root for each world size, `cp2/` and so
on, since a backend names its folders by rank alone.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

BACKEND_CACHE = "magicc-stack"
ANY_WORLD = "any"
DEBUG_DUMPS = "magi_depyf"

_NOT_GRAPHS = {DEBUG_DUMPS, "inductor_cache", "triton", "tags", "ingredients", "locks", "__pycache__"}
_NAMED_BY_CONTENT = re.compile(r"\w\w/c\w{51}\.|/(fxgraph|aotautograd)/")
_EARLIER_PLACE = re.compile(rb"""(?<=['"])/[^'"\n]*/%s(?=/)""" % BACKEND_CACHE.encode())
_INDEX_SUFFIXES = (".py", ".json", ".txt", ".yaml")


def backend_files(cache: Path) -> set[str]:
    """The files in which the backend keeps its graphs, without those that it makes again on any start."""
    return {str(file) for file in _files(cache / BACKEND_CACHE)}


def relocate(cache: Path) -> None:
    """A backend's index names its graphs by absolute path. Make those paths lead here."""
    folder = cache / BACKEND_CACHE
    folder.mkdir(parents=True, exist_ok=True)
    here = os.fsencode(folder.absolute())
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for file in _files(folder):
            if file.suffix in _INDEX_SUFFIXES and not _NAMED_BY_CONTENT.search(str(file.relative_to(folder))):
                text = file.read_bytes()
                if (moved := _EARLIER_PLACE.sub(lambda _: here, text)) != text:
                    file.unlink()  # it may be a link to a bundle's file
                    file.write_bytes(moved)


def backend_root(cache: Path, world: int, rank: int) -> Path:
    """The root for a process that is served from `cache`."""
    root = cache / BACKEND_CACHE / ANY_WORLD
    if not root.is_dir():
        return root.with_name(f"cp{world}")
    # Without collectives, what was warmed as rank 0 serves every rank.
    for warmed in [*root.glob("*rank_0"), *root.glob("*/*rank_0")] if rank else []:
        with suppress(FileExistsError):
            warmed.with_name(f"{warmed.name[:-1]}{rank}").symlink_to(warmed.name)
    return root


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _NOT_GRAPHS]
        yield from (Path(parent, name) for name in names if not name.startswith(".") and not name.endswith(".lock"))
