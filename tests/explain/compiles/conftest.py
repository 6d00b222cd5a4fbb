import ast
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from kit import magicc

from magicc.codec import encode
from magicc.explain.logs.explain import explain

PROGRAMS = Path(__file__).with_name("programs")


@dataclass
class Watched:
    """One process, as `run` saw it and as `explain` reads its TORCH_TRACE log."""

    program: Path
    status: int
    stderr: str
    log: Path
    report: Path

    def __post_init__(self):
        self.views = {"run": json.loads(self.report.read_text()), "log": encode(explain(self.log, None, strict=False))}
        functions = [each for each in ast.parse(self.program.read_text()).body if isinstance(each, ast.FunctionDef)]
        self._lines = {each.name: range(each.lineno, each.end_lineno + 1) for each in functions}

    def log_lines(self):
        return [line for file in self.log.iterdir() for line in file.read_text().splitlines() if line[:1] != "\t"]

    def of(self, case, field, view="run"):
        """The entries of that list whose line is in the case's function."""
        located = [each for each in self.views[view][field] if each["location"]]
        return [each for each in located if each["location"]["line"] in self._lines[case]]


@pytest.fixture(scope="session")
def watch(tmp_path_factory):
    def watch(program, *arguments, options=(), cache=None):
        folder = tmp_path_factory.mktemp("watched")
        command = [*options, "--report", folder / "report.json", "--", sys.executable, PROGRAMS / program, *arguments]
        env = {"TORCH_TRACE": folder / "trace", "TORCHINDUCTOR_CACHE_DIR": cache or folder / "cache"}
        done = magicc("run", *command, **env)
        watched = Watched(PROGRAMS / program, done.returncode, done.stderr, folder / "trace", folder / "report.json")
        assert watched.views["run"]["status"] == 0, done.stderr[-3000:]
        return watched

    return watch
