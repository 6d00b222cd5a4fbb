"""This process's own copy of what it serves: torch writes into a cache, and a bundle never changes."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from magicc.errors import CannotRunError

_shared: list[Path] = []


def share_folder(folder: Path) -> None:
    """Use this one instead, which another process made and will remove."""
    _shared.append(folder)


def private_folder() -> Path:
    return _shared[0] if _shared else _own_folder()


@cache
def _own_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="magicc-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return folder


@contextmanager
def copying(bundle: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotRunError(
            "no-room", f"{bundle} cannot be copied for this process: {error}", hint="free some space, or set TMPDIR"
        ) from None
