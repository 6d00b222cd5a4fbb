"""The one way to start a Python process of ours, and to wait for it, kill it and say how it ended."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from magicc.bundle.home import home

PYTHON = (sys.executable, "-P")  # so that a `torch.py` or `random.py` in the working folder shadows nothing
KEPT_LOGS = 50
_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class EndedProcess:
    status: int
    seconds: float
    stdout: str
    stderr: str
    peak_bytes: int  # of the process itself, without its children
    ending: str  # how it ended, in words


def start_python(
    arguments: Sequence[str | Path],
    env: Mapping[str, str],
    log: Path,
    *,
    stdout: int | None = None,
    pass_fds: Sequence[int] = (),
    group: int | None = None,
) -> subprocess.Popen[bytes]:
    """Start an interpreter that writes to `log`, apart from `stdout`. Without `group`, it leads a new session."""
    with log.open("ab") as file:
        return subprocess.Popen(
            [*PYTHON, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=file if stdout is None else stdout,
            stderr=file,
            pass_fds=pass_fds,
            start_new_session=group is None,
            process_group=group,
        )


def run_python(arguments: Sequence[str | Path], env: Mapping[str, str], log: Path, timeout: float) -> EndedProcess:
    """Run and time an interpreter. Nothing that it started outlives it, or this process."""
    log.touch()
    with tempfile.TemporaryFile("w+", errors="replace") as stdout, _process_group() as group:
        logged, started = log.stat().st_size, time.perf_counter()
        process = start_python(arguments, env, log, stdout=stdout.fileno(), group=group)
        with _Watch(process, timeout) as watch:
            status = process.wait()
            seconds = time.perf_counter() - started
        stderr = log.read_bytes()[logged:].decode(errors="replace")
        ending = ": ".join([status_name(status), *stderr.strip().splitlines()[-1:]])
        if seconds >= timeout:
            ending = f"no end within {timeout:g} s"
        stdout.seek(0)
        return EndedProcess(status, seconds, stdout.read(), stderr, watch.peak_bytes, ending)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def status_name(status: int) -> str:
    return f"exit {status}" if status >= 0 else signal.Signals(-status).name


def finding_magicc(env: Mapping[str, str]) -> dict[str, str]:
    """`env` for a process that must import this copy of magicc, which may be a checkout that is not installed."""
    root = Path(__file__).parents[2]
    if root.name.endswith("-packages"):
        return dict(env)
    return {**env, "PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(root)]))}


def new_log() -> Path:
    folder = home() / "logs"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for old in sorted(folder.glob("*.log"))[:-KEPT_LOGS]:
            old.unlink(missing_ok=True)
        descriptor, name = tempfile.mkstemp(".log", time.strftime("%Y%m%d-%H%M%S-"), folder)
    except OSError:
        descriptor, name = tempfile.mkstemp(".log", "magicc-")
    os.close(descriptor)
    return Path(name)


@contextmanager
def _process_group() -> Iterator[int]:
    """A group whose leader kills it when our end of a pipe closes, which even `kill -9` of this process does."""
    with subprocess.Popen(["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid


class _Watch(threading.Thread):
    """Samples a process's memory and enforces its time limit, so that waiting for it need not poll."""

    def __init__(self, process: subprocess.Popen[bytes], timeout: float) -> None:
        super().__init__(daemon=True)
        self.peak_bytes = 0
        self._process = process
        self._deadline = time.monotonic() + timeout
        self._over = threading.Event()

    def __enter__(self) -> "_Watch":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._process.kill()
        self._process.wait()
        self.join()

    def run(self) -> None:
        while not self._over.wait(_SAMPLE_SECONDS):
            self.peak_bytes = max(self.peak_bytes, _peak_bytes(self._process.pid))
            if time.monotonic() > self._deadline:
                self._process.kill()


def _peak_bytes(pid: int) -> int:
    """The kernel's high-water mark where it keeps one, and else the present size."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) << 10
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0
