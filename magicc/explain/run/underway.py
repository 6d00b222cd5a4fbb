"""The compiles that a command is in the middle of: to say so when one takes long, and when one never ends."""

from dataclasses import dataclass

import psutil

from magicc.report.progress import SILENCE_SECONDS, format_duration
from magicc.trace.events import Event, Finished, Lookup, Work

_FIRST_WORD_SECONDS = 10


@dataclass(frozen=True)
class LongCompile:
    subject: str
    seconds: float

    def __str__(self) -> str:
        return f"compiling {self.subject} ({format_duration(self.seconds)} so far)"


class Underway:
    def __init__(self) -> None:
        self._begun: dict[int, tuple[float, str]] = {}  # by process: since when, and what
        self._interrupted: list[str] = []
        self._quiet_until = 0.0

    @property
    def unfinished(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self._interrupted, *(subject for _, subject in self._begun.values())]))

    def take(self, event: Event, now: float) -> None:
        match event.what:
            case Work(counts=counts) if counts.traces:
                self._begun[event.pid] = now, event.region or "a graph"
            case Lookup(backend_file=None):  # a backward has no trace
                self._begun.setdefault(event.pid, (now, event.region or "a graph"))
            case Finished(is_interrupted=is_interrupted):
                if (begun := self._begun.pop(event.pid, None)) and is_interrupted:
                    self._interrupted.append(begun[1])

    def overdue(self, now: float) -> LongCompile | None:
        """The longest one, if it is time to speak of it. One line stands for all ranks."""
        alive = (begun for pid, begun in self._begun.items() if psutil.pid_exists(pid))
        since, subject = min(alive, default=(now, ""))
        if now < max(since + _FIRST_WORD_SECONDS, self._quiet_until):
            return None
        self._quiet_until = now + SILENCE_SECONDS
        return LongCompile(subject, now - since)
