"""Who uses a bundle now, and when it was last used. Neither writes into the bundle.

A lease is a shared `flock` on the bundle's folder: it needs no write permission, is seen across users and
containers, and ends with its process however that ends.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from magicc.bundle.home import home


class Lease:
    """Keeps `gc` from removing the folder. If it cannot be locked, this does nothing and reading it will say why."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    @property
    def outdated(self) -> bool:
        """Whether the folder was replaced or removed since."""
        return self._descriptor is not None and not _is_at(self._descriptor, self._folder)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


@contextmanager
def unleased(folder: Path) -> Iterator[bool]:
    """Yield whether the folder is free of leases. If it is, no lease can be taken until the block ends."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            free = _is_at(descriptor, folder)
        except OSError:
            free = False
        yield free
    finally:
        os.close(descriptor)


def stamp_use(bundle: Path) -> None:
    with suppress(OSError, RuntimeError):  # a service may have no home, or a read-only one
        stamp = stamp_of(bundle)
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()


def last_use(bundle: Path) -> float:
    """When it was last loaded or warmed, or else when it was put there."""
    times = [bundle.stat().st_mtime]
    with suppress(OSError, RuntimeError):
        times.append(stamp_of(bundle).stat().st_mtime)
    return max(times)


def stamp_of(bundle: Path) -> Path:
    return home() / "used" / hashlib.sha256(bytes(bundle.resolve())).hexdigest()[:32]


def _is_at(descriptor: int, folder: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), folder.stat())
    except OSError:
        return False
