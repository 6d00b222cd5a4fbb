"""A worker's life: answer jobs until the parent goes away."""

import ctypes
import faulthandler
import gc
import itertools
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from magicc.agent.worker.answering import answer_each, exiting, jobs_from
from magicc.agent.worker.supervisor import Supervisor, needs_supervisor
from magicc.procs.job import Job, Setup

_PR_SET_CHILD_SUBREAPER = 36


def serve(channel: socket.socket, lifeline: int) -> None:
    """Answer jobs, and never return. The caller has made this process the leader of its group."""
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    faulthandler.enable()
    with exiting():
        jobs = jobs_from(channel)
        first = next(jobs, None)
        if isinstance(first, Setup) and needs_supervisor(first):
            answer: Callable[[Job], object] = Supervisor(channel).answer
        else:
            from magicc.agent.worker.jobs import Jobs

            answer = Jobs().answer
        answer_each(itertools.chain([first] if first else [], jobs), answer, channel)


def serve_as_rank(meeting: str) -> None:
    """torchrun passes no descriptors on, so a rank calls the parent: once for its jobs, and once as its lifeline."""
    with suppress(PermissionError):  # torchrun may have done so
        os.setsid()
    channel, lifeline = (socket.socket(socket.AF_UNIX) for _ in range(2))
    for role, each in (("jobs", channel), ("lifeline", lifeline)):
        each.connect(meeting)
        each.sendall(f"{role} {os.environ['RANK']} {os.getpid()}".ljust(32).encode())
    serve(channel, lifeline.detach())


def fork_workers(control: socket.socket, lifeline: int) -> None:
    """Import torch once, then fork a worker for each socket that arrives, and reap one for each process id."""
    gc.disable()  # importing torch makes millions of objects and almost no garbage
    import magicc.agent.worker.jobs  # noqa: F401
    from magicc.dynamo.preload import preload

    can_fork = preload()
    gc.freeze()  # so that no child's collector copies these pages
    gc.set_threshold(50_000)
    gc.enable()
    _adopt_orphans()
    with suppress(OSError):
        _answer_requests(control, lifeline, can_fork)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _answer_requests(control: socket.socket, lifeline: int, can_fork: bool) -> None:
    control.send(b"1" if can_fork else b"0")
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 64, 1)
        if descriptors:
            child = os.fork()
            if child == 0:
                control.close()
                os.setpgid(0, 0)
                serve(socket.socket(fileno=descriptors[0]), lifeline)
            os.setpgid(child, child)
            os.close(descriptors[0])
            control.send(b"%d" % child)
        elif message:
            control.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(int(message), 0)[1]))
        else:
            return


def _adopt_orphans() -> None:
    """Become the reaper of a killed worker's g++, which a container's first process may never reap."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _die_with_parent(lifeline: int) -> None:
    # Nothing is ever written: the read ends when the parent does, even by `kill -9`.
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
