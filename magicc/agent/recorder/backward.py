"""Tie a backward pass to the compiled call that it belongs to, which has long returned."""

import functools
import os
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any

from torch.autograd.function import BackwardCFunction

from magicc.agent.recorder.log import Log, OpenCall
from magicc.dynamo.patches import Patch
from magicc.dynamo.regions import untraced
from magicc.record.records import MAX_AWAITING_BACKWARD


class BackwardWatch:
    """Autograd numbers its nodes in order, so a node's number tells which call made it."""

    def __init__(self, log: Log, safely: Callable[..., None]) -> None:
        self._log = log
        self._safely = safely
        self._calls: deque[tuple[range, OpenCall]] = deque(maxlen=MAX_AWAITING_BACKWARD)
        self._awaiting: OpenCall | None = None  # the latest call that no backward has followed
        self._is_running = False
        self.next_node = Patch.NEXT_NODE.find()
        engine, pid = Patch.RUN_BACKWARD.find(), os.getpid()  # a forked child has a log and a watch of its own

        @functools.wraps(engine)
        def run_backward(*args: Any, **kwargs: Any) -> Any:
            # A reentrant checkpoint runs a backward within a backward.
            if self._is_running or not self._calls or os.getpid() != pid:
                return engine(*args, **kwargs)
            self._is_running, latest = True, self._begin()
            try:
                return engine(*args, **kwargs)
            except Exception as error:
                self._fail(error)
                raise
            finally:
                self._is_running = False
                self._end(latest)

        # A compiled training step calls this after a graph break, where Dynamo would trace a listener.
        Patch.RUN_BACKWARD.replace(untraced(run_backward))

    def returned(self, entry: OpenCall, first_node: int) -> None:
        if nodes := range(first_node, self.next_node()):
            self._calls.append((nodes, entry))
            self._awaiting = entry

    @functools.partial(untraced, with_callees=True)
    def _begin(self) -> OpenCall | None:
        """A process that dies cannot say where, so the latest call is open until the backward ends."""
        latest, self._awaiting = self._awaiting, None
        if latest:
            self._safely(self._log.begin_backward, latest)
        return latest

    @functools.partial(untraced, with_callees=True)
    def _end(self, latest: OpenCall | None) -> None:
        if latest:
            self._safely(self._log.end_backward, latest)

    @functools.partial(untraced, with_callees=True)
    def _fail(self, error: Exception) -> None:
        self._safely(self._blame, error)

    def _blame(self, error: Exception) -> None:
        """A compiled backward is an autograd.Function, so its node is on the stack of any error in it."""
        values = (each for frame, _ in traceback.walk_tb(error.__traceback__) for each in frame.f_locals.values())
        node: Any = next((each for each in values if issubclass(type(each), BackwardCFunction)), None)
        entry = next((entry for nodes, entry in self._calls if node and node._sequence_nr() in nodes), None)
        if entry:
            self._log.fail_backward(entry, error)
        else:
            self._log.gap(f"a backward failed outside any compiled graph, so it has no case: {type(error).__name__}")
