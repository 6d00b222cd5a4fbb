"""Start the user's command with magicc attached to each of its Python processes."""

import ctypes
import errno
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn, Self

from magicc.errors import InputError

# torch copies variables named like TORCH, TRITON, DYNAMO or INDUCTOR into its entries, and reads some into its keys.
VARIABLE = "MAGICC_ATTACH"
_UNWATCHED = "MAGICC_UNWATCHED"
_BOOT = str(Path(__file__).parents[1] / "agent" / "boot")
_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_TICK_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1


def attaching(env: Mapping[str, str], entry: str, argument: str, unwatched: Path | None = None) -> dict[str, str]:
    """`env`, changed so that each Python process calls `entry` ("module:name") with `argument` once it has torch.

    A process that cannot do so says why on stderr, and in a line of the file `unwatched`.
    """
    paths = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    others = [path for path in paths if path != _BOOT]
    attached = {**env, "PYTHONPATH": os.pathsep.join([_BOOT, *others]), VARIABLE: f"{entry} {argument}"}
    return attached | ({_UNWATCHED: str(unwatched)} if unwatched else {})


class Meeting:
    """A socket in `folder`, which only this user can reach."""

    def __init__(self, folder: str) -> None:
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        # A socket's path may have 107 bytes, and a temporary folder's can have more.
        self.address = f"/proc/{os.getpid()}/fd/{self._folder}/socket"
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(self.address)
        self.listener.listen(socket.SOMAXCONN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.close()
        os.close(self._folder)


def run_in_foreground(
    argv: Sequence[str],
    env: Mapping[str, str],
    meanwhile: Callable[[], None],
    on_signal: Callable[[int], None] = lambda number: None,
) -> int:
    """The command's status, or -N if signal N ended it. `meanwhile` is called several times a second."""
    watched = _FORWARDED | {signal.SIGCHLD}
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    try:
        process = _start(argv, env, usual)
        while process.poll() is None:
            number, is_from_terminal = _next_signal(watched)
            if number in _FORWARDED:
                on_signal(number)
                if not is_from_terminal:  # or the command has had it too
                    process.send_signal(number)
            meanwhile()
        while signal.sigpending() & _FORWARDED:  # meant for the command, which has ended
            on_signal(_next_signal(watched)[0])
        return process.returncode
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def exit_like(status: int) -> NoReturn:
    """End as the command did, so that a shell or a scheduler sees the same."""
    if status < 0:
        sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the command's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def _start(argv: Sequence[str], env: Mapping[str, str], mask: set[int]) -> subprocess.Popen[bytes]:
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        if prctl:  # the one signal that cannot be forwarded
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    try:
        return subprocess.Popen(argv, env=env, close_fds=False, preexec_fn=prepare)
    except OSError as error:
        is_script = error.errno != errno.ENOENT or argv[0].endswith(".py")
        hint = "name its interpreter too: `-- python script.py`" if is_script else "check its name and PATH"
        raise InputError("usage", f"cannot run {argv[0]}: {error.strerror}", hint=hint) from None


def _next_signal(watched: set[signal.Signals]) -> tuple[int, bool]:
    """Its number, or 0 if none came, and whether the terminal sent it."""
    if sys.platform == "darwin":  # it has no sigtimedwait
        time.sleep(_TICK_SECONDS)
        number = signal.sigwait(watched) if signal.sigpending() & watched else 0
        return number, number in (signal.SIGINT, signal.SIGQUIT) and sys.stdin.isatty()
    received = signal.sigtimedwait(watched, _TICK_SECONDS)
    if received is None:
        return 0, False
    return received.si_signo, received.si_signo in (signal.SIGINT, signal.SIGQUIT) and received.si_code > 0
