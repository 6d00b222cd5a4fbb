"""The commands of the README, the tutorial, the action and the Dockerfile, installed outside the checkout."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv

import pytest
import yaml
from kit import ROOT

from magicc.bundle.manifest import read_manifest

README = (ROOT / "README.md").read_text()
TUTORIAL = (ROOT / "docs/start/tutorial.md").read_text()
PIP = ["-m", "pip", "--disable-pip-version-check", "--quiet"]
# With no index, pip can only use what is installed, so it shows that the user's torch is kept.
OFFLINE = ["--no-index", "--no-build-isolation"]
SERVICE = """
{}
import sys, torch, serve
serve.build()(3, 7)
assert magicc.__file__.startswith(sys.prefix)
assert not torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"]
"""


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S)


def block(language, holding, page=README):
    (text,) = (text for each, text in blocks(page) if each == language and holding in text)
    return text


def commands(text):
    return [line.partition("#")[0].strip() for line in text.splitlines()]


def run(*command, cwd, prefix=None, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"CUDA_VISIBLE_DEVICES": ""}
    env["PATH"] = f"{prefix}/bin:{env['PATH']}" if prefix else env["PATH"]
    done = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True, timeout=900)
    assert "Traceback" not in done.stderr
    return done


def new_environment(folder):
    """It has this environment's libraries and no magicc."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (folder / "libraries").mkdir()
    for library in (entry for path in site.getsitepackages() for entry in os.scandir(path)):
        if "magicc" not in library.name and not (folder / "libraries" / library.name).exists():
            (folder / "libraries" / library.name).symlink_to(library.path)
    (packages / "libraries.pth").write_text(str(folder / "libraries"))
    return folder


def install(what, prefix):
    done = run(prefix / "bin/python", *PIP, "install", *OFFLINE, what, cwd=prefix)
    assert done.returncode == 0, done.stderr
    (package,) = prefix.glob("lib/*/site-packages/magicc")
    # Only pip had to be kept from the other magicc. At its usual path, torch reuses its precompiled header.
    package.with_name("libraries.pth").write_text("\n".join(site.getsitepackages()))
    return {str(file.relative_to(package)) for file in package.rglob("*") if file.is_file() and file.suffix != ".pyc"}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "magicc", folder / "magicc", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def sources(checkout):
    return {str(file.relative_to(checkout / "magicc")) for file in (checkout / "magicc").rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def project(checkout, tmp_path_factory):
    """The folder of someone who installed a wheel and took the tutorial, and saw the output that it quotes."""
    home, folder = tmp_path_factory.mktemp("wheel"), tmp_path_factory.mktemp("project")
    assert run(sys.executable, *PIP, "wheel", *OFFLINE, "--no-deps", checkout, cwd=home).returncode == 0
    prefix = new_environment(home / "venv")
    assert install(next(home.glob("*.whl")), prefix) == sources(checkout)
    (folder / "serve.py").write_text(block("python", "def build", TUTORIAL))
    (folder / "magicc.yaml").write_text(block("yaml", "program:", TUTORIAL))
    printed = ""
    for language, text in blocks(TUTORIAL):
        if language == "text":
            assert text.strip().removesuffix("...") in printed
        for step in text.splitlines() if language == "sh" else ():
            done = run("bash", "-c", step, cwd=folder, prefix=prefix)
            printed = done.stdout + done.stderr
            assert done.returncode == ("exit 1" in step), f"{step}\n{printed}"
    return folder, prefix


def test_the_tutorial_works_from_a_wheel(project):
    folder, prefix = project
    done = run("python", "-c", SERVICE.format(block("python", "magicc.load", TUTORIAL)), cwd=folder, prefix=prefix)
    assert done.returncode == 0, done.stderr


def test_the_tutorial_has_the_commands_of_the_readme():
    """So they need not run twice."""
    taught = {step for language, text in blocks(TUTORIAL) if language == "sh" for step in commands(text)}
    shown = {step for language, text in blocks(README) if language == "sh" for step in commands(text)}
    assert shown - taught == {"pip install .", "make demo", "make test"}
    assert yaml.safe_load(block("yaml", "program:")) == yaml.safe_load(block("yaml", "program:", TUTORIAL))


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_what_the_action_and_the_dockerfile_need(checkout, project, tmp_path):
    repository = shutil.copytree(
        checkout, tmp_path / "repository", ignore=shutil.ignore_patterns("build", "*.egg-info")
    )
    script = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test"
    assert run("bash", "-c", script, cwd=repository).returncode == 0
    prefix = new_environment(tmp_path / "venv")
    assert install(f"git+file://{repository}", prefix) == sources(checkout)
    assert run("magicc", "init", "demo", cwd=tmp_path, prefix=prefix).returncode == 0

    # Both start from the tutorial's bundle, so that nothing is compiled again.
    folder, dockerfile = project[0], (ROOT / "deploy/Dockerfile").read_text()
    bundle = shutil.copytree(folder / "dist/bundle", folder / "dist/image")
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    inputs = {"COMMAND": "python serve.py", "OUT": str(bundle), "REMOTE": str(tmp_path / "remote"), "PUSH": "true"}
    done = run("bash", "-ec", step, cwd=folder, prefix=prefix, GITHUB_OUTPUT=str(tmp_path / "output"), **inputs)
    assert done.returncode == 0, done.stdout + done.stderr
    digest = (tmp_path / "output").read_text().strip().removeprefix("digest=")
    assert (tmp_path / f"remote/bundles/{digest}.tar.zst").exists()

    (warming,) = re.findall(r"^RUN (.*magicc warm.*)", dockerfile, re.M)
    threads = str(read_manifest(bundle).serving.threads)
    done = run("sh", "-c", warming, cwd=folder, prefix=prefix, THREADS=threads, WARM_COMMAND="python serve.py")
    assert done.returncode == 0, done.stdout + done.stderr
    words = [word for line in re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", dockerfile, re.M) for word in json.loads(line)]
    done = run(*(str(bundle) if word == "/bundle" else word for word in words), cwd=folder, prefix=prefix)
    assert done.returncode == 0 and "1 hit, 0 graph compiles, 0 kernel builds" in done.stderr, done.stderr


def test_the_finding_is_what_the_command_prints():
    command, *shown = block("console", "over-unification").replace("\\\n", "").splitlines()
    done = run("bash", "-c", f"{sys.executable} -m {command.removeprefix('$ ')}", cwd=ROOT)
    assert done.returncode == 1
    assert "".join(" ".join(shown).split()) in "".join(done.stdout.split())


def test_the_make_targets_exist():
    for line in [*block("sh", "make test").splitlines()[1:], "make docs"]:
        assert run("make", "--dry-run", line.split()[1], cwd=ROOT).returncode == 0
