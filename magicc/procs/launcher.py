"""Owns every process of a command, so that none outlives it."""

import codecs
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from magicc.errors import CannotRunError, MagiccError
from magicc.procs.gpus import VISIBLE
from magicc.procs.process import finding_magicc, kill_group, new_log, start_python
from magicc.procs.worker import Worker

_GRACE_SECONDS = 0.3
_PATIENCE_SECONDS = 30.0
# magicc chooses its workers' caches. It adds no other variable of torch's, as many are part of the cache key.
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_CACHE_MANAGER")


class Launcher:
    """Starts workers with one environment. Forked ones share a single import of torch."""

    def __init__(self, env: Mapping[str, str], log: Path | None = None) -> None:
        self.log = log or new_log()
        self._given = dict(env)
        self._others: dict[str, Launcher] = {}
        inherited = {name: value for name, value in os.environ.items() if name not in _CACHE_VARIABLES}
        # Spinning OpenMP threads would starve the other workers.
        self._env = {"OMP_WAIT_POLICY": "PASSIVE", **inherited, **env}
        self._lifeline, self._lifeline_end = os.pipe()
        self._relay = Relay()
        self._groups: set[int] = set()
        self._started: list[subprocess.Popen[bytes]] = []
        self._closed = False
        self._groups_lock = threading.Lock()
        self._control_lock = threading.Lock()
        self._template: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._can_fork: bool | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, error: object, _: object) -> None:
        self.close(patiently=failure is not None)
        with suppress(OSError):
            if isinstance(error, MagiccError) and str(self.log) not in str(error) and self.log.stat().st_size:
                error.context += (f"log: {self.log}",)

    def prepare(self) -> None:
        """Begin importing torch, without waiting for it."""
        with self._control_lock:
            self._template = self._template or self._start("fork", {})

    def fork(self) -> Worker:
        """A worker that has imported torch and compiled nothing."""
        self.prepare()
        with self._control_lock:
            if self._can_fork is None:
                self._can_fork = bool(self._answer())
            if self._can_fork:
                assert self._template is not None
                ours, theirs = socket.socketpair()
                with theirs, suppress(OSError):  # then there is no answer either
                    socket.send_fds(self._template[1], [b"fork"], [theirs.fileno()])
                pid = self._adopt(self._answer())
                return Worker(ours, lambda: self._kill(pid), lambda: self._wait_for_forked(pid), self.log)
        return self.spawn({})

    def spawn(self, env: Mapping[str, str]) -> Worker:
        """A worker in a new interpreter."""
        process, channel = self._start("serve", env)
        return Worker(channel, lambda: self._kill(process.pid), process.wait, self.log)

    def seeing(self, gpus: str) -> "Launcher":
        """A launcher whose workers see only these GPUs. It imports torch separately, and closes with this one."""
        with self._groups_lock:
            if self._closed:
                raise CannotRunError("stopped", "the command is stopping")
            if gpus not in self._others:
                self._others[gpus] = Launcher(self._given | {VISIBLE: gpus}, self.log)
            return self._others[gpus]

    def kill_workers(self) -> None:
        """Kill every worker but keep the template. A caller that waits for a worker sees it die."""
        for other in list(self._others.values()):
            other.kill_workers()
        with self._groups_lock:
            groups = self._groups - {self._template[0].pid if self._template else None}
        for group in groups:
            self._kill(group)

    def close(self, patiently: bool = False) -> None:
        """Kill every process. The GPU driver takes seconds to release them, so wait for that only if `patiently`."""
        with self._groups_lock:
            if self._closed:
                return
            self._closed = True
        self.kill_workers()
        for other in self._others.values():
            other.close(patiently)
        if self._template and self._can_fork is None:
            self._kill(self._template[0].pid)
        elif self._template:
            with suppress(OSError):
                self._template[1].shutdown(socket.SHUT_RDWR)  # it reaps its children and ends
        deadline = time.monotonic() + (_PATIENCE_SECONDS if patiently else _GRACE_SECONDS)
        for process in self._started:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
        self._relay.close()
        os.close(self._lifeline_end)
        os.close(self._lifeline)

    def _start(self, role: str, env: Mapping[str, str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
        if self._closed:
            raise CannotRunError("stopped", "the command is stopping")
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = theirs.fileno(), self._lifeline
            arguments = ["-m", "magicc.agent.worker", role, *map(str, descriptors)]
            env = finding_magicc({**self._env, **env})
            process = start_python(arguments, env, self.log, stdout=self._relay.descriptor, pass_fds=descriptors)
        self._started.append(process)
        self._adopt(process.pid)
        return process, ours

    def _adopt(self, pid: int) -> int:
        with self._groups_lock:
            self._groups.add(pid)
            closed = self._closed
        if closed:
            self._kill(pid)
            raise CannotRunError("stopped", "the command is stopping")
        return pid

    def _answer(self) -> int:
        assert self._template is not None
        with suppress(OSError):
            if answer := self._template[1].recv(64):
                return int(answer)
        last_words = self.log.read_text(errors="replace").strip().splitlines()[-1:]
        raise CannotRunError(
            "no-torch",
            "the process that imports torch has ended",
            context=[*last_words, f"log: {self.log}"],
            hint="run `magicc doctor`",
        )

    def _kill(self, group: int) -> None:
        with self._groups_lock:
            if group in self._groups:
                self._groups.remove(group)
                kill_group(group)

    def _wait_for_forked(self, pid: int) -> int:
        with self._control_lock, suppress(OSError, CannotRunError):
            assert self._template is not None
            self._template[1].send(b"%d" % pid)
            return self._answer()
        return -signal.SIGKILL


class Relay:
    """Copies to stderr what workers write to `descriptor`.

    If workers held stderr itself, their text would tear a progress bar, and a pipe on it would stay open until the GPU
    driver had released the last of them.
    """

    def __init__(self) -> None:
        self._source, self.descriptor = os.pipe()
        self._stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Returns once all that was written so far has been passed on."""
        os.close(self._stop)
        self._thread.join()
        for descriptor in (self._source, self.descriptor, self._stopped):
            os.close(descriptor)

    def _copy(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        waiting = select.poll()
        waiting.register(self._source, select.POLLIN)
        waiting.register(self._stopped, select.POLLIN)
        while self._source in dict(waiting.poll()):
            text = decoder.decode(os.read(self._source, 1 << 16))
            with suppress(OSError, ValueError):
                sys.stderr.write(text)
