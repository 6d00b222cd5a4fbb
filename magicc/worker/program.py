"""Make the user's program a worker: run it up to the first call of its compiled region, and take over there."""

import json
import os
import select
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from magicc.errors import InputError, MagiccError, did_you_mean
from magicc.launch.attaching import attaching
from magicc.launch.meeting import Meeting
from magicc.records.codec import decode, encode
from magicc.records.config import Program
from magicc.records.job import Job, Setup
from magicc.worker.answering import answer_each, exiting, jobs_from, refusal, send
from magicc.worker.seating import seat_variables

_SETUP, _REGIONS, _OUTPUT = "setup.json", "regions", "output"
_POLL_SECONDS = 0.1


def start_program(setup: Setup) -> tuple[socket.socket, Callable[[], int]]:
    """The channel to the program once it has reached its region, and a way to end it."""
    config, program = setup.config, setup.config.model
    assert isinstance(program, Program)
    cwd = Path(config.folder, program.cwd)
    with tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as name, Meeting(name) as meeting:
        folder = Path(name)
        (folder / _SETUP).write_text(json.dumps(encode(setup)))
        seated = seat_variables(setup.seat, config) if setup.seat else {}
        env = attaching({**os.environ, **seated}, f"{__name__}:wait_for_region", f"{meeting.address} {folder}")
        try:
            with (folder / _OUTPUT).open("wb") as output:
                process = subprocess.Popen(program.argv, cwd=cwd, env=env, stdout=output, stderr=subprocess.STDOUT)
        except OSError as error:
            message = f"`{program}` cannot be started in {cwd.resolve()}: {error.strerror}: {error.filename}"
            hint = "`cwd` starts from the config's folder, and the command from `cwd`"
            raise InputError("config", message, location=config.place("command"), hint=hint) from None
        while not select.select([meeting.listener], [], [], _POLL_SECONDS)[0]:
            if process.poll() is not None:
                raise _never_reached(setup, program, folder, process.returncode)
        os.write(2, (folder / _OUTPUT).read_bytes())
        channel, _ = meeting.listener.accept()
        channel.sendall(b"+")
    return channel, lambda: _end(process)


def _end(process: "subprocess.Popen[bytes]") -> int:
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    process.kill()
    return process.wait()


def _never_reached(setup: Setup, program: Program, folder: Path, status: int) -> InputError:
    seen = list(dict.fromkeys((folder / _REGIONS).read_text().splitlines())) if (folder / _REGIONS).exists() else []
    output = (folder / _OUTPUT).read_text(errors="replace")
    os.write(2, output.encode())
    if status:
        hint = "mend the program, or `command`"
    elif seen:
        hint = did_you_mean(program.region or "", seen) or f"it called {', '.join(seen[:8])}"
    else:
        hint = "the command must call a model or function that it has given to torch.compile"
    return InputError(
        "user-code",
        f"`{program}` ended with status {status} before it called {program.region or 'any compiled code'}",
        location=setup.config.place("command"),
        context=[line[:200] for line in output.splitlines()[-4:]] if status else [],
        hint=hint,
    )


def wait_for_region(argument: str) -> None:
    """Runs in each of the program's processes, as soon as it has imported torch."""
    address, _, name = argument.partition(" ")
    folder = Path(name)
    if not (folder / _SETUP).exists():  # a process that the driven one started
        return
    from magicc.torchapi.regions import Region, watch_regions
    from magicc.worker.inputs import Arguments
    from magicc.worker.jobs import Jobs

    setup, jobs = decode(Setup, json.loads((folder / _SETUP).read_text())), Jobs()
    assert isinstance(setup.config.model, Program)
    wanted = setup.config.model.region
    try:
        jobs.prepare(setup)
    except MagiccError as error:
        with exiting():
            channel = _call_supervisor(address)
            next(jobs_from(channel))
            send(channel, refusal(error))

    def around(region: Region, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if wanted not in (None, region.name):
            with suppress(OSError), (folder / _REGIONS).open("a") as seen:
                print(region.name, file=seen)
            return call(*args, **kwargs)

        def answer(job: Job) -> object:
            first_call = Arguments(args, kwargs)
            return jobs.adopt(region.target, call, first_call) if isinstance(job, Setup) else jobs.answer(job)

        with exiting():
            channel = _call_supervisor(address)
            answer_each(jobs_from(channel), answer, channel)
        return None

    watch_regions(around)


def _call_supervisor(address: str) -> socket.socket:
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(address)
    channel.recv(1)
    # From here on it is a worker, whose output belongs in the log and not in a file that has gone.
    log = os.open(f"/proc/{address.split('/')[2]}/fd/2", os.O_WRONLY | os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log, descriptor)
    return channel
