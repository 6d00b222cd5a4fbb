import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from kit import magicc

from magicc.config.load import load_config
from magicc.prove.warm import warm

PROJECT = Path(__file__).with_name("project")


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    report: dict

    def misses(self, step):
        """Those of the region that was compiled on the line which ends in `# step`."""
        names = [each["name"] for each in self.report["regions"] if each["location"]["text"].endswith(f"# {step}")]
        assert names, self.stderr
        return [miss for miss in self.report["misses"] if miss["region"] in names]

    def miss(self, step):
        (miss,) = self.misses(step)
        return miss["reason"], miss["because"]

    def findings(self, code):
        return [finding for finding in self.report["findings"] if finding["code"] == code]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    def run(*options, python, **env):
        report = tmp_path_factory.mktemp("run") / "report.json"
        done = magicc("run", *options, "--report", report, "--", sys.executable, *python, cwd=PROJECT, **env)
        assert report.exists(), done.stderr
        return Run(done.returncode, done.stdout, done.stderr, json.loads(report.read_text()))

    return run


@pytest.fixture(scope="session")
def bundle(tmp_path_factory, options):
    out = tmp_path_factory.mktemp("warmed") / "bundle"
    assert warm(load_config(PROJECT / "magicc.yaml", []), out, options).coverage.complete
    return out


@pytest.fixture
def copy(bundle, tmp_path):
    return Path(shutil.copytree(bundle, tmp_path / "bundle"))
