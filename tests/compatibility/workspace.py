"""A folder with the released samples and a few configs, in which command lines are run as a user would type them."""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

import magicc
from magicc.cli import main

HERE = Path(__file__).parent
GOLDEN = HERE / "golden"
SAMPLES = HERE.parent / "samples" / "release_0.1.0"


def why_the_bundle_does_not_fit():
    """Decided without magicc, so that a magicc which wrongly refuses the bundle fails a test and does not skip it."""
    built = json.loads((SAMPLES / "bundle/manifest.json").read_text())["recipe"]["environment"]
    needed = built["platform"], built["python"], built["torch"]
    here = f"{sys.platform}-{platform.machine()}", "{}.{}".format(*sys.version_info), version("torch")
    if here != needed:
        return "the sample bundle is for {}, Python {} and torch {}; this is {}, {} and {}".format(*needed, *here)
    library, release = platform.libc_ver()
    if library != "glibc" or tuple(map(int, release.split(".")[:2])) < (2, 35):
        return "the sample bundle's libraries need the C and C++ runtimes of Ubuntu 22.04 or later"
    return None


class Workspace:
    def __init__(self, folder):
        self.folder = folder.resolve()
        for source in (SAMPLES, HERE / "project"):
            shutil.copytree(source, self.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        damaged = shutil.copytree(self.folder / "bundle", self.folder / "damaged")
        (damaged / "traces.json").write_text("{}")
        shutil.copytree(damaged, self.folder / "to_repair")
        for name in ("bundle", "to_collect"):
            shutil.copytree(self.folder / "bundle", self.folder / "store" / name / "bundle")
        shutil.copytree(self.folder / "bundle/cache", self.folder / "plain")
        for name in ("to_warm", "newer"):
            shutil.copytree(self.folder / "bundle", self.folder / name)
        manifest = self.folder / "newer/manifest.json"
        manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 99'))
        (self.folder / "cut.tar.zst").write_bytes((self.folder / "bundle.tar.zst").read_bytes()[:-100])
        self._environment = {
            "MAGICC_HOME": str(self.folder / "home"),
            "PYTHONPATH": str(Path(magicc.__file__).parents[1]),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),
            "ATEN_CPU_CAPABILITY": "default",  # as the sample bundle was built
            "CI": "",  # likewise: it has no pin against this
            "GITHUB_ACTIONS": "",
        }

    def python(self, *arguments, **env):
        env = {**os.environ, **self._environment, **env}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=900)

    def magicc(self, line, **env):
        """The exit code, stdout and stderr. In this process, but for `run`, which takes over signals and streams."""
        arguments = shlex.split(line)
        if arguments[0] == "run":
            done = self.python("-m", "magicc", *arguments, **env)
            return done.returncode, done.stdout, done.stderr
        with chdir(self.folder), mock.patch("signal.signal"):
            done = CliRunner().invoke(
                main, arguments, env={**self._environment, **env}, catch_exceptions=False, prog_name="magicc"
            )
        return int(done.exit_code), done.stdout, done.stderr

    def report(self, line, **env):
        """The exit code and the JSON report, in which this folder's path is `<folder>`."""
        is_run = line.startswith("run ")
        file = self.folder / "report.json"
        file.unlink(missing_ok=True)
        line = line.replace("run ", f"run --report {file.name} ", 1) if is_run else f"{line} --json"
        code, stdout, stderr = self.magicc(line, **env)
        text = file.read_text() if is_run and file.exists() else stdout
        print(stderr, file=sys.stderr)  # for pytest to show with a failure
        return code, json.loads(text.replace(str(self.folder), "<folder>") or "null")
