"""Run one process at a time, on a clock, as if on a new host."""

import json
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
from importlib.util import cache_from_source, find_spec
from pathlib import Path

import psutil

from magicc.bench.records import Measurement, Trial
from magicc.bundle.home import home
from magicc.codec import decode, encode
from magicc.procs.capacity import usable_cores
from magicc.procs.launcher import finding_magicc

_DROPPED = (
    "PYTHONDONTWRITEBYTECODE",
    "TRITON_CACHE_DIR",
    "TRITON_CACHE_MANAGER",
    *(f"TORCHINDUCTOR_{cache}_REMOTE_CACHE" for cache in ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE")),
)
_EMPTY_FOLDERS = {"TMPDIR": "tmp", "TORCHINDUCTOR_CACHE_DIR": "cache", "TRITON_HOME": "triton"}
_SAMPLE_SECONDS = 0.05
_TELLING_FILES = ("__init__.py", "_dynamo/convert_frame.py", "_inductor/compile_fx.py")
# These import much of themselves only in the middle of a compile, so a rehearsal would not reach it.
_LAZY_PACKAGES = ("torch", "triton", "sympy", "mpmath", "networkx", "magicc")
_PARENT_IMPORTS = "import magicc.commands.warm, magicc.prove.terminal, magicc.report.terminal, magicc.prove.warm"
_SECONDS = 900.0


@dataclass(frozen=True)
class TimedProcess:
    status: int
    seconds: float
    stdout: str
    peak_bytes: int  # of the process itself, without its children
    ending: str  # how it ended, in words


class Children:
    def __init__(self, env: Mapping[str, str], scratch: Path, log: Path) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED}
        self.env = finding_magicc(inherited | dict(env))
        self.scratch = scratch
        self.log = log

    def python(self, arguments: Sequence[str | Path], timeout: float) -> TimedProcess:
        """Time a new interpreter, from its launch to its exit."""
        with (
            tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as host,
            tempfile.TemporaryFile("w+", errors="replace") as stdout,
            self.log.open("ab") as log,
            _process_group() as group,
        ):
            folders = {name: str(Path(host, folder)) for name, folder in _EMPTY_FOLDERS.items()}
            for folder in folders.values():
                Path(folder).mkdir()
            logged, started = log.tell(), time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-P", *arguments],
                env=self.env | folders,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
                process_group=group,
            )
            with _Watch(process, timeout) as watch:
                status = process.wait()
                seconds = time.perf_counter() - started
            last_words = self.log.read_bytes()[logged:].decode(errors="replace").strip().splitlines()[-1:]
            ending = f"exit {status}" if status >= 0 else signal.Signals(-status).name
            ending = f"no end within {timeout:g} s" if seconds >= timeout else ": ".join([ending, *last_words])
            stdout.seek(0)
            return TimedProcess(status, seconds, stdout.read(), watch.peak_bytes, ending)

    def trial(self, trial: Trial) -> tuple[Measurement, TimedProcess]:
        question, answer = self.scratch / "trial.json", self.scratch / "reading.json"
        question.write_text(json.dumps(encode(trial)))
        answer.unlink(missing_ok=True)
        timeout = trial.config.timeout * (1 + len(trial.calls))
        finished = self.python(["-m", "magicc.agent.stopwatch.trial", question, answer], timeout)
        try:
            return decode(Measurement, json.loads(answer.read_text())), finished
        except (OSError, ValueError):
            return Measurement(failure=finished.ending), finished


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
            with suppress(psutil.Error, OSError):
                self.peak_bytes = max(self.peak_bytes, _peak_bytes(self._process.pid))
            if time.monotonic() > self._deadline:
                self._process.kill()


def _peak_bytes(pid: int) -> int:
    """The kernel's high-water mark where it keeps one, and else the present size."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) << 10
    return psutil.Process(pid).memory_info().rss


def package_folder(name: str) -> Path | None:
    """Found without importing it."""
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def torch_has_bytecode() -> bool:
    folder = package_folder("torch")
    return folder is not None and all(Path(cache_from_source(str(folder / file))).is_file() for file in _TELLING_FILES)


def share_bytecode(children: Children) -> tuple[str, ...]:
    """Returns a note if torch needed a bytecode cache of ours."""
    notes: tuple[str, ...] = ()
    if not torch_has_bytecode():
        prefix = children.env.setdefault("PYTHONPYCACHEPREFIX", str(home() / "bytecode"))
        folders = filter(None, map(package_folder, _LAZY_PACKAGES))
        compile_all = ["-m", "compileall", "-qq", "-j", str(usable_cores()), "-x", "/(sympy|networkx)/.*tests/"]
        children.python([*compile_all, *folders], _SECONDS)
        notes = (f"torch has no .pyc files here, so every contender used those in {prefix}",)
    children.python(["-c", _PARENT_IMPORTS], _SECONDS)
    return notes
