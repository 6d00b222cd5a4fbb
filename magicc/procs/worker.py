"""The parent's end of one worker."""

import json
import signal
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

from magicc.codec import decode, encode
from magicc.errors import CannotRunError, DamageError, InputError, MagiccError
from magicc.procs.job import Built, Call, Job, JobMessage, Refusal, Reply, Setup
from magicc.procs.process import status_name
from magicc.trace.outcome import Fault, Outcome

T = TypeVar("T")
SETUP_SECONDS = 600.0  # at least this long, since building a model may download it
_ERRORS = {error.exit_code.value: error for error in (InputError, DamageError, CannotRunError)}


class WorkerLostError(CannotRunError):
    """A worker died or hung. During a call, that is the call's outcome instead."""

    def __init__(self, fault: Fault, log: Path) -> None:
        super().__init__("worker-lost", f"a worker was lost: {fault}", hint=f"its output is in {log}")
        self.fault = fault


class Worker:
    def __init__(self, channel: socket.socket, kill: Callable[[], None], wait: Callable[[], int], log: Path) -> None:
        self._channel = channel
        self._lines = channel.makefile("rb")
        self._kill = kill
        self._wait = wait
        self._log = log
        self.alive = True
        self._status: int | None = None
        self._timeout = SETUP_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss()

    def set_up(self, setup: Setup) -> Built:
        self._timeout = max(SETUP_SECONDS, setup.config.timeout)
        built = self.ask(setup, Built)
        self._timeout = setup.config.timeout
        return built

    def call(self, call: Call) -> Outcome:
        try:
            return self.ask(call, Outcome)
        except WorkerLostError as error:
            return Outcome(error.fault)

    def ask(self, job: Job, expected: type[T]) -> T:
        try:
            self._channel.settimeout(self._timeout)
            self._channel.sendall(json.dumps(encode(JobMessage(job))).encode() + b"\n")
            line = self._lines.readline()
        except TimeoutError:
            self.close()
            fault = Fault("timeout", "Timeout", f"no answer within {self._timeout:g} s")
            raise WorkerLostError(fault, self._log) from None
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            raise WorkerLostError(_death(self.close()), self._log)
        answer = decode(Reply, json.loads(line)).answer
        if isinstance(answer, Refusal):
            raise refused(answer)
        assert isinstance(answer, expected)
        return answer

    def dismiss(self) -> None:
        """Kill the worker and all that it started."""
        self.alive = False
        self._kill()
        self._lines.close()
        self._channel.close()

    def close(self) -> int:
        """Dismiss it and wait until its memory is free. Returns its exit status."""
        if self._status is None:
            self.dismiss()
            self._status = self._wait()
        return self._status


def refused(refusal: Refusal) -> MagiccError:
    kind = _ERRORS[refusal.exit_code]
    return kind(refusal.code, refusal.message, location=refusal.location, context=refusal.context, hint=refusal.hint)


def _death(status: int) -> Fault:
    name = status_name(status)
    if status >= 0:
        return Fault("died", name, "the process ended in the middle of the call")
    if -status == signal.SIGKILL:
        return Fault("died", name, "the process was killed, most likely for lack of memory")
    return Fault("died", name, signal.strsignal(-status) or "")
