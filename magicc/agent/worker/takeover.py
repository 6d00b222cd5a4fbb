"""Inside the user's program: let it run up to the first call of its compiled region, and be a worker from there."""

import atexit
import json
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from magicc.agent.worker.answering import answer_each, exiting, jobs_from, refusal, send
from magicc.codec import decode
from magicc.config.records import Program
from magicc.errors import InputError, MagiccError
from magicc.procs.job import Job, Setup

SETUP, REGIONS = "setup.json", "regions"  # files in the supervisor's folder
CHOSEN = b"+"
TORCHRUN_ID, OUR_RUN = "TORCHELASTIC_RUN_ID", "magicc"  # the variable by which a program knows that it is a rank
_POLL_SECONDS = 0.2


def wait_for_region(argument: str) -> None:
    """Runs in each of the program's processes, as soon as it has imported torch."""
    pid, address, name = argument.split(" ", 2)
    supervisor, folder = int(pid), Path(name)
    if os.getpgrp() != os.getpgid(supervisor):  # as under torchrun or `timeout`: the parent's kill would miss it
        threading.Thread(target=_die_with, args=(psutil.Process(supervisor),), daemon=True).start()
    if not (folder / SETUP).exists():  # a process that the driven one started
        return
    from magicc.agent.worker.inputs import Arguments
    from magicc.agent.worker.jobs import Jobs
    from magicc.dynamo.regions import Region, watch_regions

    setup, jobs = decode(Setup, json.loads((folder / SETUP).read_text())), Jobs()
    assert isinstance(setup.config.model, Program)
    wanted = setup.config.model.region
    try:
        _require_one_rank(setup)
        jobs.prepare(setup)
    except MagiccError as error:
        with exiting():
            channel = _call_supervisor(supervisor, address)
            next(jobs_from(channel))
            send(channel, refusal(error))

    def around(region: Region, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if wanted not in (None, region.name):
            with suppress(OSError), (folder / REGIONS).open("a") as seen:
                print(region.name, file=seen)
            return call(*args, **kwargs)

        def answer(job: Job) -> object:
            first_call = Arguments(args, kwargs)
            return jobs.adopt(region.target, call, first_call) if isinstance(job, Setup) else jobs.answer(job)

        with exiting():
            channel = _call_supervisor(supervisor, address)
            atexit.register(_stand_still)  # this may be a thread that the main one does not wait for
            answer_each(jobs_from(channel), answer, channel)
        return None

    watch_regions(around)


def _require_one_rank(setup: Setup) -> None:
    if setup.placement and setup.placement.rendezvous and os.environ.get(TORCHRUN_ID, OUR_RUN) != OUR_RUN:
        raise InputError(
            "config",
            "`command` starts ranks of its own, and --real-ranks starts it once for each rank",
            location=setup.config.place("command"),
            hint="give one rank's command, such as `python serve.py`, without torchrun",
        )


def _call_supervisor(supervisor: int, address: str) -> socket.socket:
    """Returns only in the first thread, of all the program's processes, to call."""
    channel, reply = socket.socket(socket.AF_UNIX), b""
    with suppress(OSError):
        channel.connect(address)
        reply = channel.recv(1)
    if reply != CHOSEN:
        _stand_still()
    # From here on it is a worker, whose output belongs in the log and not in a file that has gone.
    log = os.open(f"/proc/{supervisor}/fd/2", os.O_WRONLY | os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    return channel


def _stand_still() -> None:
    threading.Event().wait()


def _die_with(supervisor: psutil.Process) -> None:
    with suppress(psutil.Error):
        while supervisor.is_running() and supervisor.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os.killpg(0, signal.SIGKILL)
