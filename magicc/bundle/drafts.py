"""Large temporary files that the next command removes if their writer was killed.

A writer holds a lock on its draft, and the lock ends with its process. So a draft that can be locked is nobody's.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".magicc-draft-"
_SECONDS_TO_LOCK = 60


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """An empty file to write in place. It is removed after the block, unless the block has renamed it."""
    folder.mkdir(parents=True, exist_ok=True)
    for other in folder.glob(f"{_PREFIX}*.tmp"):
        _remove_if_abandoned(other)
    draft = folder / f"{_PREFIX}{os.urandom(8).hex()}.tmp"
    try:
        with draft.open("xb") as held:
            with suppress(OSError):  # where nothing can be locked, nothing is removed either
                fcntl.flock(held, fcntl.LOCK_EX)
            yield draft
    finally:
        draft.unlink(missing_ok=True)


def _remove_if_abandoned(draft: Path) -> None:
    with suppress(OSError):
        status = draft.lstat()
        # An empty one may be so new that its writer has yet to lock it.
        if draft.is_file() and (status.st_size or time.time() - status.st_mtime > _SECONDS_TO_LOCK):
            with draft.open("r+b") as held:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()
