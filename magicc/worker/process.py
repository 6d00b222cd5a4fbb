"""A worker's life: answer jobs until the parent goes away."""

import ctypes
import faulthandler
import gc
import json
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import NoReturn

from magicc.errors import MagiccError
from magicc.records.codec import decode, encode
from magicc.records.job import Refusal, Reply, Request

_PR_SET_CHILD_SUBREAPER = 36


def serve(channel: socket.socket, lifeline: int) -> NoReturn:
    """Answer one JSON line with another. The caller has made this process the leader of its group."""
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    faulthandler.enable()
    try:
        from magicc.worker.jobs import Jobs

        jobs = Jobs()
        for line in channel.makefile("rb"):
            try:
                reply = Reply(jobs.answer(decode(Request, json.loads(line)).job))
            except MagiccError as error:
                reply = Reply(
                    Refusal(error.exit_code, error.code, error.message, error.location, error.context, error.hint)
                )
            sys.stdout.flush()
            channel.sendall(json.dumps(encode(reply)).encode() + b"\n")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def fork_workers(control: socket.socket, lifeline: int) -> None:
    """Import torch once, then fork a worker for each socket that arrives, and reap one for each process id."""
    gc.disable()  # importing torch makes millions of objects and almost no garbage
    import magicc.worker.jobs  # noqa: F401
    from magicc.torchapi.preload import preload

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
    """A killed worker's g++ would otherwise be left to a container's first process, which may never reap it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _die_with_parent(lifeline: int) -> None:
    # Nothing is ever written: the read ends when the parent does, even by `kill -9`.
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
