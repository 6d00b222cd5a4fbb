"""Time one process after another, each with empty caches and the same warm bytecode."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from magicc.bench.records import Measurement, Trial
from magicc.bundle.home import home
from magicc.codec import decode, encode
from magicc.procs.capacity import usable_cores
from magicc.procs.process import EndedProcess, finding_magicc, run_python

_DROPPED = (
    "PYTHONDONTWRITEBYTECODE",
    "TRITON_CACHE_DIR",
    "TRITON_CACHE_MANAGER",
    *(f"TORCHINDUCTOR_{cache}_REMOTE_CACHE" for cache in ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE")),
)
_EMPTY_FOLDERS = {"TMPDIR": "tmp", "TORCHINDUCTOR_CACHE_DIR": "cache", "TRITON_HOME": "triton"}
_TELLING_FILES = ("__init__.py", "_dynamo/convert_frame.py", "_inductor/compile_fx.py")
# These import much of themselves only in the middle of a compile, so a rehearsal would not reach it.
_LAZY_PACKAGES = ("torch", "triton", "sympy", "mpmath", "networkx", "magicc")
_PARENT_IMPORTS = "import magicc.commands.warm, magicc.prove.terminal, magicc.report.terminal, magicc.prove.warm"
_SECONDS = 900.0


class Children:
    def __init__(self, env: Mapping[str, str], scratch: Path, log: Path) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in _DROPPED}
        self.env = finding_magicc(inherited | dict(env))
        self.scratch = scratch
        self.log = log

    def python(
        self, arguments: Sequence[str | Path], timeout: float, env: Mapping[str, str] | None = None
    ) -> EndedProcess:
        """Time a new interpreter, from its launch to its exit. Its caches are empty, unless `env` names others."""
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as host:
            folders = {name: str(Path(host, folder)) for name, folder in _EMPTY_FOLDERS.items()}
            for folder in folders.values():
                Path(folder).mkdir()
            return run_python(arguments, {**self.env, **folders, **(env or {})}, self.log, timeout)

    def trial(self, trial: Trial) -> tuple[Measurement, EndedProcess]:
        question, answer = self.scratch / "trial.json", self.scratch / "reading.json"
        question.write_text(json.dumps(encode(trial)))
        answer.unlink(missing_ok=True)
        timeout = trial.config.timeout * (1 + len(trial.calls))
        finished = self.python(["-m", "magicc.agent.stopwatch.trial", question, answer], timeout)
        try:
            return decode(Measurement, json.loads(answer.read_text())), finished
        except (OSError, ValueError):
            return Measurement(failure=finished.ending), finished


def package_folder(name: str) -> Path | None:
    """Find where a package is installed, without importing it."""
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def torch_has_bytecode() -> bool:
    folder = package_folder("torch")
    return folder is not None and all(Path(cache_from_source(str(folder / file))).is_file() for file in _TELLING_FILES)


def share_bytecode(children: Children) -> tuple[str, ...]:
    """Make sure that every timed process finds .pyc files. Returns a note if torch had none of its own."""
    notes: tuple[str, ...] = ()
    if not torch_has_bytecode():
        prefix = children.env.setdefault("PYTHONPYCACHEPREFIX", str(home() / "bytecode"))
        folders = filter(None, map(package_folder, _LAZY_PACKAGES))
        compile_all = ["-m", "compileall", "-qq", "-j", str(usable_cores()), "-x", "/(sympy|networkx)/.*tests/"]
        children.python([*compile_all, *folders], _SECONDS)
        notes = (f"torch has no .pyc files here, so every contender used those in {prefix}",)
    children.python(["-c", _PARENT_IMPORTS], _SECONDS)
    return notes
