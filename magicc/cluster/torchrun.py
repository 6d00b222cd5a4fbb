"""Workers that are the ranks of one real process group, started by torchrun."""

import os
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from magicc.errors import CannotRunError, MagiccError
from magicc.procs.job import Call, Placement, Setup
from magicc.procs.process import PYTHON, finding_magicc, kill_group, start_python
from magicc.procs.program import Meeting
from magicc.procs.worker import SETUP_SECONDS, Worker, WorkerLostError
from magicc.shapes.point import format_ranks
from magicc.trace.outcome import Fault, Outcome

_HELLO_BYTES = 32
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2.0  # after one rank's error, for the death that caused it to show
_STALE_PULSE_SECONDS = 3.0
_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


class RankLostError(Exception):
    """One rank died or hung, so the whole group is broken."""

    def __init__(self, rank: int, fault: Fault) -> None:
        self.rank = rank
        self.fault = fault


class Ranks:
    def __init__(self, placements: Sequence[Placement], env: Mapping[str, str], log: Path) -> None:
        self._stack = ExitStack()
        self._folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="magicc-"))
        self._placements = [replace(placement, rendezvous=f"{self._folder}/group") for placement in placements]
        self._env = env
        self._log = log
        self._workers: dict[int, Worker] = {}
        self._threads = ThreadPoolExecutor(len(placements))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        self._threads.shutdown()

    def set_up(self, setup: Setup) -> None:
        self._start()
        timeout = setup.config.timeout
        # Their own timeouts would kill them before their pulses are read.
        patient = replace(setup, config=replace(setup.config, timeout=timeout + SETUP_SECONDS))

        def build(placement: Placement) -> Outcome:
            try:
                self._workers[placement.rank].set_up(replace(patient, placement=placement))
            except WorkerLostError as error:
                return Outcome(error.fault)
            except MagiccError as error:
                error.context += (f"on rank {placement.rank} of {placement.cp}",)
                raise
            return Outcome()

        self._gather(
            [self._threads.submit(build, placement) for placement in self._placements], max(SETUP_SECONDS, timeout)
        )

    def call(self, calls: Sequence[Call], seconds: float) -> list[Outcome]:
        """One call for each rank. After a `RankLostError` the group is of no more use."""
        answers = [self._threads.submit(self._workers[rank].call, call) for rank, call in enumerate(calls)]
        return self._gather(answers, seconds)

    def _gather(self, answers: list[Future[Outcome]], seconds: float) -> list[Outcome]:
        deadline, pending = time.monotonic() + seconds, set(answers)
        faults: dict[int, Fault] = {}  # in the order that they came
        while pending and (left := deadline - time.monotonic()) > 0:
            done, pending = wait(pending, left, FIRST_COMPLETED)
            for answer in done:
                # A wrong result leaves no rank waiting.
                if (fault := answer.result().fault) and fault.kind != "wrong-result":
                    faults[answers.index(answer)] = fault
                    deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if dead := [rank for rank, fault in faults.items() if fault.kind == "died"]:
            raise RankLostError(dead[0], Fault("died", f"rank {dead[0]} died", "its process ended without an answer"))
        if faults:
            raise RankLostError(*next(iter(faults.items())))
        if pending:
            raise self._hung(sorted(map(answers.index, pending)), seconds)
        return [answer.result() for answer in answers]

    def _hung(self, silent: list[int], seconds: float) -> RankLostError:
        """Name the rank that the others wait for: one that has stopped, or else the one with fewest collectives."""
        progress = dict.fromkeys(range(len(self._placements)), -1)
        for placement in self._placements:
            with suppress(OSError, ValueError):
                pulse = Path(placement.pulse)
                if time.time() - pulse.stat().st_mtime < _STALE_PULSE_SECONDS:
                    progress[placement.rank] = int(pulse.read_text())
        late = [rank for rank, count in progress.items() if count == min(progress.values())]
        late = [rank for rank in late if rank in silent] or late
        waiting = [rank for rank in silent if rank not in late]
        name = f"{format_ranks(late)} {'hung' if late[0] in silent else 'skipped a collective'}"
        message = f"no answer within {seconds:g} s" + (f", with {format_ranks(waiting)} waiting" if waiting else "")
        return RankLostError(late[0], Fault("timeout", name, message))

    def _start(self) -> None:
        meeting = self._stack.enter_context(Meeting(self._folder))
        # Through files: torchrun's TCP store would listen on every interface.
        command = ["-m", "torch.distributed.run", f"--nproc-per-node={len(self._placements)}"]
        command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={self._folder}/agents"]
        command += ["--local-addr=127.0.0.1", f"--monitor-interval={2 * _GRACE_SECONDS}", f"--log-dir={self._folder}"]
        command += ["--no-python", *PYTHON, "-m", "magicc.agent.worker", "rank", meeting.address]
        env = {**_LOOPBACK, "OMP_WAIT_POLICY": "PASSIVE", **os.environ, **self._env}
        torchrun = start_python(command, finding_magicc(env | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}), self._log)
        self._stack.callback(_stop, torchrun, self._log)
        deadline = time.monotonic() + SETUP_SECONDS
        for _ in range(2 * len(self._placements)):
            while not select.select([meeting.listener], [], [], _POLL_SECONDS)[0]:
                if torchrun.poll() is not None or time.monotonic() > deadline:
                    raise CannotRunError("no-ranks", "torchrun did not start its ranks", hint=f"read {self._log}")
            channel = self._stack.enter_context(meeting.listener.accept()[0])
            role, rank, pid = channel.recv(_HELLO_BYTES, socket.MSG_WAITALL).split()
            if role == b"jobs":
                kill = partial(kill_group, int(pid))
                self._workers[int(rank)] = Worker(channel, kill, lambda: 1, self._log)
                self._stack.callback(kill)


def _stop(torchrun: "subprocess.Popen[bytes]", log: Path) -> None:
    """End torchrun with SIGTERM, so that it reaps its ranks, and cut its traceback about that from the log."""
    logged = log.stat().st_size if log.exists() else 0
    torchrun.terminate()
    with suppress(subprocess.TimeoutExpired):
        torchrun.wait(5 * _GRACE_SECONDS)
    torchrun.kill()
    torchrun.wait()
    with suppress(OSError):
        os.truncate(log, logged)
