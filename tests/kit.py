"""What several test files share, apart from fixtures."""

import json
import os
import subprocess
import sys
from pathlib import Path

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
