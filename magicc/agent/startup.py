"""Where the time goes between a process's import of torch and the first result of each of its compiled regions."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from magicc.trace.events import Finished, Happening, Startup
from magicc.trace.tiers import FrameStart


class StartupClock:
    def __init__(self) -> None:
        self._imported = time.time()
        self._phases: dict[str, float] = Counter()  # type: ignore[assignment]
        self._is_running = False
        self._traced_since: float | None = None

    @contextmanager
    def first_call(self) -> Iterator[None]:
        self._phases.setdefault("program", time.time() - self._imported)
        self._is_running = True
        try:
            with self.phase("first calls"):
                yield
        finally:
            self._is_running = False

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """What another phase takes of this block does not count."""
        began, counted = time.time(), sum(self._phases.values())
        try:
            yield
        finally:
            self._phases[name] += time.time() - began - (sum(self._phases.values()) - counted)

    def begin_trace(self) -> None:
        self._traced_since = time.time()

    def note(self, what: Happening) -> None:
        if self._is_running and isinstance(what, FrameStart):
            self._phases["saved graphs"] += what.seconds
        elif self._is_running and isinstance(what, Finished):
            self._phases["compiler"] += what.seconds
            if self._traced_since:
                self._phases["tracing"] += max(0.0, what.ended - self._traced_since - what.seconds)
            self._traced_since = None

    def report(self) -> Startup:
        return Startup(self._imported, dict(self._phases))
