"""A worker that hands its jobs to a child, and replaces the child when a call needs a new process.

A process cannot change its rank, a model that compiles itself cannot be made to forget its graphs, and the user's
program is a process of its own. The parent sees one worker all the same.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from magicc.agent.worker.answering import answer_each, exiting, jobs_from, send
from magicc.agent.worker.command import end_command, start_command, status_of_command
from magicc.bundle.torch_cache.backends import backend_files
from magicc.codec import decode
from magicc.config.records import Command
from magicc.procs.job import Built, Call, Job, JobMessage, Placement, Reply, Setup, Spent
from magicc.procs.process import PYTHON
from magicc.trace.outcome import Outcome


def needs_supervisor(setup: Setup) -> bool:
    config = setup.config
    changes_rank = config.has_collectives and setup.placement is None
    return not setup.inputs_only and (config.compile is None or changes_rank)


def live(channel: socket.socket) -> None:
    """Answer jobs as the supervisor's child, and never return."""
    with exiting():
        from magicc.agent.worker.jobs import Jobs

        answer_each(jobs_from(channel), Jobs().answer, channel)


@dataclass(frozen=True)
class _Child:
    channel: socket.socket
    end: Callable[[], int]  # kills it if it still runs, and gives its exit status
    cause_of_death: Callable[[], int]  # its exit status, once it has left its channel by itself


class Supervisor:
    def __init__(self, upward: socket.socket) -> None:
        self._upward = upward
        self._child: _Child | None = None

    def answer(self, job: Job) -> Any:
        if isinstance(job, Setup):
            parallel = job.config.context_parallel
            placement = Placement(parallel.sizes[0], 0) if parallel and parallel.collectives else None
            self._setup = replace(job, placement=job.placement or placement)
            return self._renew()
        if not isinstance(job, Call):
            return self._ask(job)
        placement = self._setup.placement
        # A call of saved arguments names no rank, and stays where it is.
        if placement and not placement.rendezvous and "cp" in job.local_sizes:
            self._setup = replace(self._setup, placement=Placement(job.local_sizes["cp"], job.local_sizes["rank"]))
        before = self._backend_files()
        outcome = self._ask(job) if self._setup.placement == placement else Spent()
        outcome = self._ask_anew(job) if isinstance(outcome, Spent) else outcome
        if isinstance(outcome, Outcome) and job.read_frames and not outcome.fault and self._backend_files() != before:
            return self._after_second_start(job, outcome)
        return outcome

    def _after_second_start(self, call: Call, outcome: Outcome) -> Any:
        """Run the call again in a new child: a backend builds some kernels only when it loads a saved graph."""
        second = self._ask_anew(call)
        return outcome if isinstance(second, Outcome) and not second.fault else second

    def _backend_files(self) -> set[str]:
        setup = self._setup
        return backend_files(Path(setup.cache)) if setup.keeps_backend and setup.cache else set()

    def _ask_anew(self, call: Call) -> Any:
        built = self._renew()
        return self._ask(call) if isinstance(built, Built) else built

    def _renew(self) -> Any:
        if self._child:
            self._child.channel.close()
            self._child.end()
        if isinstance(self._setup.config.model, Command):
            channel, process = start_command(self._setup)
            self._child = _Child(channel, partial(end_command, process), partial(status_of_command, process))
        else:
            self._child = self._start()
        self._lines = self._child.channel.makefile("rb")
        return self._ask(self._setup)

    def _start(self) -> _Child:
        ours, theirs = socket.socketpair()
        with theirs:
            if not self._can_fork:
                command = [*PYTHON, "-m", "magicc.agent.worker", "live", str(theirs.fileno())]
                pid = subprocess.Popen(command, pass_fds=[theirs.fileno()]).pid
            elif (pid := os.fork()) == 0:
                ours.close()
                os.close(self._upward.fileno())
                live(theirs)
        return _Child(ours, partial(_ended, pid), partial(_ended, pid))

    @cached_property
    def _can_fork(self) -> bool:
        if "magicc.agent.worker.jobs" in sys.modules:  # this process is itself a fork of the template
            return True
        from magicc.dynamo.preload import preload

        return preload()

    def _ask(self, job: Job) -> Any:
        assert self._child is not None
        line = b""
        with suppress(OSError):
            send(self._child.channel, JobMessage(job))
            line = self._lines.readline()
        if not line.endswith(b"\n"):
            _end_alike(self._child.cause_of_death())
        return decode(Reply, json.loads(line)).answer


def _ended(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)  # a process that is already ending keeps its own status
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _end_alike(status: int) -> None:
    """End with the child's status or signal, from which the parent reads the cause of death."""
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)
