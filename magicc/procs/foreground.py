"""Run the user's command as if it stood in magicc's place: the same streams, descriptors, signals and status."""

import ctypes
import errno
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

from magicc.errors import InputError

_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_TICK_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1


def run_in_foreground(argv: Sequence[str], env: Mapping[str, str], meanwhile: Callable[[], None]) -> int:
    """The command's status, or -N if signal N ended it. `meanwhile` is called several times a second."""
    watched = _FORWARDED | {signal.SIGCHLD}
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    try:
        process = _start(argv, env, usual)
        while process.poll() is None:
            if (number := _next_signal(watched)) in _FORWARDED:
                process.send_signal(number)
            meanwhile()
        while signal.sigpending() & _FORWARDED:  # meant for the command, which has ended
            _next_signal(watched)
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


def _next_signal(watched: set[signal.Signals]) -> int:
    """0 if none came, or if the terminal sent it: then the command has had it too."""
    if sys.platform == "darwin":  # it has no sigtimedwait
        time.sleep(_TICK_SECONDS)
        number = signal.sigwait(watched) if signal.sigpending() & watched else 0
        return 0 if number in (signal.SIGINT, signal.SIGQUIT) and sys.stdin.isatty() else number
    received = signal.sigtimedwait(watched, _TICK_SECONDS)
    if received is None or (received.si_signo in (signal.SIGINT, signal.SIGQUIT) and received.si_code > 0):
        return 0
    return received.si_signo
