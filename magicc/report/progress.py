"""How a workflow tells what it is doing, and how long that will take."""

import time
from dataclasses import dataclass, field

SILENCE_SECONDS = 30  # the longest that work goes on without a line
_SETTLING_SECONDS = 3  # an estimate from less is noise


class Progress:
    """Ignores everything; the terminal's display overrides it."""

    def stage(self, title: str, steps: int | None = None) -> None:
        """A stage begins. With the title of the current one, that one goes on and has `steps` more to do."""

    def step(self, detail: str) -> None:
        """One step of the current stage is done."""


@dataclass
class Stage:
    """How far a stage has come. `steps` is 0 where their number is not known."""

    title: str
    steps: int = 0
    done: int = 0
    started: float = field(default_factory=time.monotonic)
    stepped: float = 0.0  # when the last step ended

    def advance(self, now: float) -> None:
        self.done, self.stepped = self.done + 1, now

    @property
    def count(self) -> str:
        return f"{self.done}/{self.steps}" if self.steps >= max(self.done, 1) else str(self.done or "")

    def timing(self, now: float) -> str:
        """The time so far, and what is left at the pace so far."""
        elapsed = format_duration(now - self.started)
        if not 0 < self.done < self.steps or now - self.started < _SETTLING_SECONDS:
            return elapsed
        end = self.started + (self.stepped - self.started) * self.steps / self.done
        return f"{elapsed}, about {format_duration(end - now)} left" if end - now >= 1 else elapsed


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
