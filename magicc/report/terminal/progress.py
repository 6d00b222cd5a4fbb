"""Progress on stderr: a live bar on a terminal, and plain lines anywhere else."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from magicc.report.progress import Progress
from magicc.report.terminal.console import console, plain

_LINES_PER_STAGE = 32


@contextmanager
def shown_progress(quiet: bool, verbose: bool) -> Iterator[Progress]:
    out = console(stderr=True)
    if quiet:
        yield Progress()
    elif verbose or not out.is_terminal:
        yield _Lines(out, verbose)
    else:
        columns = (
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(bar_width=20),
            bars.TextColumn("{task.fields[count]}", markup=False),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False, style="dim"),
        )
        with bars.Progress(*columns, console=out, transient=True) as display:
            yield _Bar(display)


class _Lines(Progress):
    def __init__(self, out: Console, verbose: bool) -> None:
        self._out = out
        self._verbose = verbose
        self._lock = threading.Lock()
        self._done = self._steps = 0

    def stage(self, title: str, steps: int | None = None) -> None:
        self._done, self._steps = 0, steps or 0
        self._out.print(plain(title))

    def step(self, detail: str) -> None:
        with self._lock:
            self._done += 1
            every = 1 if self._verbose else 1 + self._steps // _LINES_PER_STAGE
            if self._done % every == 0 or self._done == self._steps:
                self._out.print(plain(f"  [{self._done}/{self._steps}] {detail}"))


class _Bar(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task = display.add_task("Starting", total=None, count="", detail="")

    def stage(self, title: str, steps: int | None = None) -> None:
        self._display.remove_task(self._task)
        count = f"0/{steps}" if steps else ""
        self._task = self._display.add_task(plain(title).plain, total=steps, count=count, detail="")

    def step(self, detail: str) -> None:
        self._display.advance(self._task)
        task = self._display.tasks[0]
        self._display.update(
            self._task, count=f"{task.completed:.0f}/{task.total or 0:.0f}", detail=plain(detail).plain
        )
