"""The worker's end of the channel: one JSON line for each job, and one for its answer."""

import json
import os
import socket
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from magicc.codec import decode, encode
from magicc.errors import MagiccError
from magicc.procs.job import Job, JobMessage, Refusal, Reply


def jobs_from(channel: socket.socket) -> Iterator[Job]:
    return (decode(JobMessage, json.loads(line)).job for line in channel.makefile("rb"))


def send(channel: socket.socket, message: JobMessage | Reply) -> None:
    sys.stdout.flush()
    channel.sendall(json.dumps(encode(message)).encode() + b"\n")


def refusal(error: MagiccError) -> Reply:
    return Reply(Refusal(error.exit_code, error.code, error.message, error.location, error.context, error.hint))


def answer_each(jobs: Iterable[Job], answer: Callable[[Job], Any], channel: socket.socket) -> None:
    for job in jobs:
        try:
            reply = Reply(answer(job))
        except MagiccError as error:
            reply = refusal(error)
        send(channel, reply)


@contextmanager
def exiting() -> Iterator[None]:
    """End the process with the block, and run no exit handler of a parent or of the user's program."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        _exit(1)
    _exit(0)


def _exit(status: int) -> NoReturn:
    sys.stderr.flush()
    os._exit(status)
