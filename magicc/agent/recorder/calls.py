"""`run --record`, inside the program: log each compiled call, and never be the reason that one fails."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicc.agent.recorder.files import OpenedFiles
from magicc.dynamo.patches import Patch

if TYPE_CHECKING:
    from magicc.agent.recorder.backward import BackwardWatch
    from magicc.agent.recorder.log import Log, OpenCall


class Recorder:
    """Logs each call of a compiled region. It costs nothing in a process that never calls one."""

    def __init__(self, folder: Path, values: bool, on_fault: Callable[[Exception], None] | None = None) -> None:
        self._folder = folder.absolute()
        self._cwd = str(Path.cwd())
        self._values = values
        self._on_fault = on_fault
        self._files = OpenedFiles()
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def around(self, region: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._stopped:
            return call(*args, **kwargs)
        entry = None
        try:
            log = self._log or self._open()
            entry = self._running.entry = log.begin(region, args, kwargs)
        except Exception as error:
            self._stop(error)
        if entry is None:
            return call(*args, **kwargs)
        first_node = self._backward.next_node() if self._backward else 0
        try:
            output = call(*args, **kwargs)
        except BaseException as error:
            self._safely(log.fail, entry, error)
            raise
        finally:
            self._running.entry = None
        self._safely(log.end, entry, output)
        if self._backward and entry.form.is_differentiable:
            self._safely(self._backward.returned, entry, first_node)
        return output

    def _start_afresh(self) -> None:
        """Forget the log, so that a forked child starts its own."""
        self._log: Log | None = None
        self._backward: BackwardWatch | None = None
        self._stopped = False
        self._opening = threading.Lock()
        self._running = threading.local()

    def _open(self) -> Log:
        from magicc.agent.recorder.backward import BackwardWatch
        from magicc.agent.recorder.log import Log

        with self._opening:
            Patch.TRACE.listen(self._trace)
            if self._log is None:
                self._log = Log(self._folder, self._cwd, self._values, self._files)
                self._backward = BackwardWatch(self._log, self._safely)
            return self._log

    def _trace(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        entry: OpenCall | None = getattr(self._running, "entry", None)
        if entry and self._log:
            self._safely(self._log.compiling, entry)
        return original(*args, **kwargs)

    def _safely(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            step(*arguments)
        except Exception as error:
            self._stop(error)

    def _stop(self, error: Exception) -> None:
        if self._stopped:
            return
        self._stopped = True
        reason = f"recording stopped in process {os.getpid()}: {type(error).__name__}: {error}"
        with suppress(Exception):
            print(f"magicc: {reason}", file=sys.stderr)
        with suppress(Exception):
            if self._log:
                self._log.gap(reason)
        if self._on_fault:
            self._on_fault(error)
