"""For `command:`: start the user's program, and turn it into a worker at the first call of its compiled region."""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from magicc.agent.worker.answering import answer_each, exiting, jobs_from, refusal, send
from magicc.agent.worker.ranks import rank_variables
from magicc.codec import decode, encode
from magicc.config.records import OWN_PYTHON, Command
from magicc.errors import InputError, MagiccError, did_you_mean
from magicc.procs.job import Job, Setup
from magicc.procs.program import Meeting, attaching
from magicc.procs.worker import SETUP_SECONDS

_OUTPUT = "output"
SETUP, REGIONS = "setup.json", "regions"  # files in the supervisor's folder
CHOSEN = b"+"
TORCHRUN_ID, OUR_RUN = "TORCHELASTIC_RUN_ID", "magicc"  # the variable by which a program knows that it is a rank


_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2.0


def start_command(setup: Setup) -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    """Start the command. Returns a channel to the process that reached the region, and the command's process."""
    config, program = setup.config, setup.config.model
    assert isinstance(program, Command)
    cwd = Path(config.folder, program.cwd)
    patience = 0.95 * max(SETUP_SECONDS, config.timeout)  # the parent would give up without knowing why
    with tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as name, Meeting(name) as meeting:
        folder = Path(name)
        (folder / SETUP).write_text(json.dumps(encode(setup)))
        env = dict(os.environ)
        if setup.placement:
            env |= rank_variables(setup.placement, config) | {TORCHRUN_ID: OUR_RUN}
        env = attaching(env, f"{__name__}:wait_for_region", f"{os.getpid()} {meeting.address} {folder}")
        argv = [sys.executable if program.argv[0] == OWN_PYTHON else program.argv[0], *program.argv[1:]]
        try:
            with (folder / _OUTPUT).open("wb") as output:
                process = subprocess.Popen(argv, cwd=cwd, env=env, stdout=output, stderr=subprocess.STDOUT)
        except OSError as error:
            message = f"`{program}` cannot be started in {cwd.resolve()}: {error.strerror}: {error.filename}"
            hint = "`cwd` starts from the config's folder, and the command from `cwd`"
            raise InputError("config", message, location=config.place("command"), hint=hint) from None
        deadline = time.monotonic() + patience
        while not select.select([meeting.listener], [], [], _POLL_SECONDS)[0]:
            if (status := process.poll()) is not None or time.monotonic() > deadline:
                end_command(process)
                what = f"ran for {patience:.0f} s" if status is None else f"ended with status {status}"
                raise _never_reached(setup, program, folder, status, what)
        os.write(2, (folder / _OUTPUT).read_bytes())
        channel, _ = meeting.listener.accept()
        channel.sendall(CHOSEN)
    return channel, process


def end_command(process: "subprocess.Popen[bytes]") -> int:
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
            with suppress(psutil.Error):
                child.kill()
    process.kill()
    return process.wait()


def status_of_command(process: "subprocess.Popen[bytes]") -> int:
    """The status of a program that has left its channel. A shell gets time to end, or it would read as killed."""
    with suppress(subprocess.TimeoutExpired):
        return process.wait(_GRACE_SECONDS)
    end_command(process)
    return 1


def _never_reached(setup: Setup, program: Command, folder: Path, status: int | None, what: str) -> InputError:
    regions = folder / REGIONS
    seen = list(dict.fromkeys(regions.read_text().splitlines())) if regions.exists() else []
    output = (folder / _OUTPUT).read_text(errors="replace")
    os.write(2, output.encode())
    if status:
        hint = "mend the program, or `command`"
    elif seen:
        hint = did_you_mean(program.region or "", seen) or f"it called {', '.join(seen[:8])}"
    elif status is None:
        hint = "a service that waits for requests needs a command that sends it one; if it is slow, raise `timeout`"
    else:
        hint = "the command must call a model or function that it has given to torch.compile"
    when = "and had not called" if status is None else "before it called"
    return InputError(
        "user-code",
        f"`{program}` {what} {when} {program.region or 'any compiled code'}",
        location=setup.config.place("command"),
        context=[line[:200] for line in output.splitlines()[-4:]] if status != 0 else [],
        hint=hint,
    )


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
    from magicc.dynamo.regions import CompiledRegion, watch_regions

    setup, jobs = decode(Setup, json.loads((folder / SETUP).read_text())), Jobs()
    assert isinstance(setup.config.model, Command)
    wanted = setup.config.model.region
    try:
        _require_one_rank(setup)
        jobs.prepare(setup)
    except MagiccError as error:
        with exiting():
            channel = _call_supervisor(supervisor, address)
            next(jobs_from(channel))
            send(channel, refusal(error))

    def around(region: CompiledRegion, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
