"""docs/guides/ci.md, as it is written: its workflows pass actionlint, and its shell steps do what it says."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kit import ROOT, environment

from magicc.bundle.manifest import read_manifest

PAGE = (ROOT / "docs/guides/ci.md").read_text()
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)


def shell_steps():
    jobs = [job for text in blocks("yaml") for job in yaml.safe_load(text)["jobs"].values()]
    steps = {step["name"]: step["run"] for job in jobs for step in job["steps"] if "run" in step}
    del steps["Install"]
    (steps["baseline"],), (steps["shard.sbatch"], steps["publish.sbatch"]) = blocks("sh"), blocks("bash")
    (steps["RUN"],) = re.findall(r"^RUN (?:--mount\S+ )*(.*)", blocks("dockerfile")[0].replace("\\\n", ""), re.M)
    return steps


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH, where .ci/run puts it")
@pytest.mark.parametrize("workflow", blocks("yaml"), ids=lambda text: text.partition("\n")[0])
def test_a_workflow_passes_actionlint(workflow, tmp_path):
    """In a repository that has the action, so that its inputs and outputs are checked too."""
    for folder in (".git", ".github/workflows", "vendor/magicc"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", tmp_path / "vendor/magicc")
    (tmp_path / ".github/workflows/magicc.yml").write_text(workflow)
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_action_meets_its_schema():
    pytest.importorskip("check_jsonschema")
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.github-actions", "action.yml"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.skipif(not shutil.which("dockerfile-utils"), reason="needs it on PATH, where .ci/run puts it")
@pytest.mark.parametrize("text", [DOCKERFILE, *blocks("dockerfile")], ids=["deploy", "page"])
def test_a_dockerfile_passes_its_linter(text, tmp_path):
    (tmp_path / "Dockerfile").write_text(text)
    done = subprocess.run(["dockerfile-utils", "lint", "Dockerfile"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("inputs", "called"),
    [
        ({"CONFIG": "my.yaml"}, ["warm my.yaml --out b", "validate b"]),
        ({"CONFIG": "my.yaml", "REMOTE": "r"}, ["warm my.yaml --out b --remote r"]),
        ({"CONFIG": "my.yaml", "REMOTE": "r", "PUSH": "false"}, ["warm my.yaml --out b --remote r --no-push"]),
        ({"COMMAND": "a; b", "REMOTE": "r"}, ["warm --out b -- bash -ec a; b", "cache push b r"]),
        ({"COMMAND": "a; b", "REMOTE": "r", "PUSH": "false"}, ["warm --out b -- bash -ec a; b"]),
        ({"CONFIG": "my.yaml", "COMMAND": "a"}, []),
        ({"CONFIG": "my.yaml", "PUSH": "yes"}, []),
        ({}, []),
    ],
)
def test_the_action_turns_its_inputs_into_commands(inputs, called, tmp_path):
    """Against a stand-in that notes them. tests/test_readme.py runs the step with the real magicc."""
    stand_in = """magicc() { [[ $2 == ls ]] && echo '{"bundles": [{"digest": "d"}]}' || echo "$*" >&2; }\n"""
    env = {"CONFIG": "", "COMMAND": "", "REMOTE": "", "OUT": "b", "PUSH": "true", "GITHUB_OUTPUT": "output"} | inputs
    env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = stand_in + ACTION["runs"]["steps"][-1]["run"]
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()) == (0 if called else 2, called)
    assert not called or (tmp_path / "output").read_text() == "digest=d\n"


def test_every_shell_step(folder, tmp_path):
    steps, ran, remote = shell_steps(), set(), tmp_path / "remote"
    (program := tmp_path / "magicc").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m magicc "$@"\n')
    program.chmod(0o755)

    def run(name, status=0, **variables):
        ran.add(name)
        env = environment(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}", REMOTE=remote, **variables)
        done = subprocess.run(["bash", "-ec", steps[name]], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def declare(sizes):
        config = folder / "magicc.yaml"
        config.write_text(re.sub(r"sizes: .*", f"sizes: {{n: {sizes}}}", config.read_text()))

    # One shard as Actions runs it and one as Slurm does, which then publish with the same lines.
    (folder / "layers.py").write_text("def project(x, weight):\n    return x @ weight\n")
    declare("2..200")
    for printed in (
        run("Warm one shard", INDEX=1, COUNT=2),
        run("shard.sbatch", SLURM_ARRAY_TASK_ID=2, SLURM_ARRAY_TASK_COUNT=2),
    ):
        assert "1 graph compile " in printed and "alone it is incomplete" in printed and not remote.exists()
    assert re.sub(r"#.*\n", "", steps.pop("publish.sbatch")) == steps["Merge, validate and publish"]
    printed = run("Merge, validate and publish")
    assert printed.count("complete with 2 graphs (proved)") == 2 and "up to date, nothing compiled" in printed
    assert re.search(r"validated +(\d+) of \1 requests", printed) and re.search("^pushed", printed, re.M)

    # A change that adds one class of request, on a runner that has built nothing.
    run("baseline")
    declare("1..200")
    shutil.rmtree(folder / "dist")
    assert "error[more-graphs]" in run("Look for new hazards", status=1)
    assert len(json.loads((folder / "reports/guards.sarif").read_text())["runs"][0]["results"]) > 0
    run("Name the cache", GITHUB_OUTPUT=tmp_path / "output")
    assert re.fullmatch("key=[0-9a-f]{64}\n", (tmp_path / "output").read_text())
    printed = run("Warm, validate and publish", NO_PUSH="")
    assert "1 graph compile " in printed and "2 points reused" in printed

    run("RUN", DIGEST=re.findall("^digest +(.*)", printed, re.M)[0])
    assert read_manifest(folder / "bundle").coverage.graphs == 3
    assert ran == set(steps)
