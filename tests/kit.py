"""What several test files share, apart from fixtures."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from magicc.bundle.files import list_artifacts
from magicc.bundle.manifest import read_manifest, write_manifest

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / "configs"
MAGICC = [sys.executable, "-m", "magicc"]


def environment(**more):
    """The environment for a child that imports this checkout."""
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths), **{name: str(more[name]) for name in more}}


def magicc(*arguments, cwd=None, **env):
    """Run the command line in a process of its own. Each run that needs torch pays for importing it."""
    command = [*MAGICC, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment(**env), capture_output=True, text=True, timeout=900)


def magicc_json(*arguments, **keywords):
    done = magicc(*arguments, "--json", **keywords)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def codes(report):
    return [finding.code for finding in report.findings]


def serve(bundle, config, scratch, *overrides, requests=30, **env):
    """What a separate script sees when it loads the bundle and sends requests of the config's range."""
    empty = Path(tempfile.mkdtemp(dir=scratch))
    command = [sys.executable, "-P", ROOT / "tests/service.py", bundle, config, str(requests), *overrides]
    done = subprocess.run(
        command, env=environment(TMPDIR=empty, TRITON_HOME=empty, **env), capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-2000:]
    seen = json.loads(done.stdout)
    assert seen["requests"] == requests, done.stderr[-2000:]
    return seen


def reseal(bundle):
    """As if the bundle had been built without the files that are gone."""
    write_manifest(bundle, replace(read_manifest(bundle), files=list_artifacts(bundle)))


def work(seen):
    return seen["graph_compiles"], seen["kernel_builds"], seen["autotunes"]
