"""Start the user's program, and wait until it has reached its compiled region and become a worker."""

import json
import os
import select
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from magicc.agent.worker import takeover
from magicc.agent.worker.ranks import rank_variables
from magicc.codec import encode
from magicc.config.records import Program
from magicc.errors import InputError, did_you_mean
from magicc.procs.job import Setup
from magicc.procs.program import Meeting, attaching
from magicc.procs.worker import SETUP_SECONDS

_OUTPUT = "output"
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 2.0


def start_program(setup: Setup) -> tuple[socket.socket, "subprocess.Popen[bytes]"]:
    """Start the command. Returns a channel to the process that reached the region, and the command's process."""
    config, program = setup.config, setup.config.model
    assert isinstance(program, Program)
    cwd = Path(config.folder, program.cwd)
    patience = 0.95 * max(SETUP_SECONDS, config.timeout)  # the parent would give up without knowing why
    with tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as name, Meeting(name) as meeting:
        folder = Path(name)
        (folder / takeover.SETUP).write_text(json.dumps(encode(setup)))
        env = dict(os.environ)
        if setup.placement:
            env |= rank_variables(setup.placement, config) | {takeover.TORCHRUN_ID: takeover.OUR_RUN}
        env = attaching(env, f"{takeover.__name__}:wait_for_region", f"{os.getpid()} {meeting.address} {folder}")
        try:
            with (folder / _OUTPUT).open("wb") as output:
                process = subprocess.Popen(program.argv, cwd=cwd, env=env, stdout=output, stderr=subprocess.STDOUT)
        except OSError as error:
            message = f"`{program}` cannot be started in {cwd.resolve()}: {error.strerror}: {error.filename}"
            hint = "`cwd` starts from the config's folder, and the command from `cwd`"
            raise InputError("config", message, location=config.place("command"), hint=hint) from None
        deadline = time.monotonic() + patience
        while not select.select([meeting.listener], [], [], _POLL_SECONDS)[0]:
            if (status := process.poll()) is not None or time.monotonic() > deadline:
                end_program(process)
                what = f"ran for {patience:.0f} s" if status is None else f"ended with status {status}"
                raise _never_reached(setup, program, folder, status, what)
        os.write(2, (folder / _OUTPUT).read_bytes())
        channel, _ = meeting.listener.accept()
        channel.sendall(takeover.CHOSEN)
    return channel, process


def end_program(process: "subprocess.Popen[bytes]") -> int:
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
            with suppress(psutil.Error):
                child.kill()
    process.kill()
    return process.wait()


def status_of_program(process: "subprocess.Popen[bytes]") -> int:
    """The status of a program that has left its channel. A shell gets time to end, or it would read as killed."""
    with suppress(subprocess.TimeoutExpired):
        return process.wait(_GRACE_SECONDS)
    end_program(process)
    return 1


def _never_reached(setup: Setup, program: Program, folder: Path, status: int | None, what: str) -> InputError:
    regions = folder / takeover.REGIONS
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
