"""Keep calls' arguments on disk, as they were before each call."""

from collections import deque
from pathlib import Path
from typing import Any

import torch

from magicc.dynamo.saved import pack
from magicc.record.scrub import Scrubber

RECENT = 8  # so that this rank's input is still there when a slower rank fails on the same request
MAX_KEPT = 128


class Values:
    """Written before the call, since a crash, or the signal that ends the other ranks, leaves no later chance."""

    def __init__(self, folder: Path, scrubber: Scrubber) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._scrubber = scrubber
        self._recent: deque[int] = deque()
        self._kept: set[int] = set()

    def save(self, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raises TypeError for arguments that could not be loaded again, or must not be stored."""
        partial = self._folder / f"{number}.partial"
        with torch.no_grad():
            packed = pack(args, kwargs)
        if not self._scrubber.is_clean(str(packed["arguments"])):
            raise TypeError("an argument holds a secret")
        torch.save(packed, partial)
        partial.replace(partial.with_suffix(".pt"))
        self._recent.append(number)
        if len(self._recent) > RECENT and (oldest := self._recent.popleft()) not in self._kept:
            (self._folder / f"{oldest}.pt").unlink(missing_ok=True)

    def keep(self, number: int) -> None:
        if len(self._kept) < MAX_KEPT:
            self._kept.add(number)
