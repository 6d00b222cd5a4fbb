"""The README's commands, from a wheel and from a git URL, outside the checkout and with the torch that is here."""

import os
import re
import shutil
import site
import subprocess
import sys
import venv

import pytest
from kit import ROOT

README = (ROOT / "README.md").read_text()
PIP = ["-m", "pip", "--disable-pip-version-check", "--quiet"]
# With no index, pip can only use what is installed, so it shows that the user's torch is kept.
OFFLINE = ["--no-index", "--no-build-isolation"]
SERVICE = """
import sys, torch
sys.path.insert(0, "demo")
from model import build
model = build(32)
{}
with torch.no_grad():
    model(torch.randn(3, 7, 32))
assert magicc.__file__.startswith(sys.prefix)
assert torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"] == 1
"""


def block(language, holding):
    (text,) = (each for each in re.findall(rf"^```{language}\n(.*?)^```", README, re.M | re.S) if holding in each)
    return text


def run(*command, cwd, prefix=None):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"CUDA_VISIBLE_DEVICES": ""}
    env["PATH"] = f"{prefix}/bin:{env['PATH']}" if prefix else env["PATH"]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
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


def test_the_first_steps_work_from_a_wheel(checkout, tmp_path):
    assert run(sys.executable, *PIP, "wheel", *OFFLINE, "--no-deps", checkout, cwd=tmp_path).returncode == 0
    prefix = new_environment(tmp_path / "venv")
    assert install(next(tmp_path.glob("*.whl")), prefix) == sources(checkout)
    (empty := tmp_path / "empty").mkdir()
    installing, *steps = block("sh", "magicc init").splitlines()
    assert installing.startswith("pip install .")
    for step in steps:
        done = run("bash", "-c", step, cwd=empty, prefix=prefix)
        assert done.returncode == ("exit 1" in step), f"{step}\n{done.stdout}\n{done.stderr}"
    assert "complete with 2 graphs (proved)" in done.stdout
    done = run("python", "-c", SERVICE.format(block("python", "magicc.load")), cwd=empty, prefix=prefix)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_the_same_files(checkout, tmp_path):
    repository = shutil.copytree(
        checkout, tmp_path / "repository", ignore=shutil.ignore_patterns("build", "*.egg-info")
    )
    script = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm test"
    assert run("bash", "-c", script, cwd=repository).returncode == 0
    prefix = new_environment(tmp_path / "venv")
    assert install(f"git+file://{repository}", prefix) == sources(checkout)
    assert run("magicc", "init", "demo", cwd=tmp_path, prefix=prefix).returncode == 0


def test_the_finding_is_what_the_command_prints():
    command, *shown = block("console", "over-unification").replace("\\\n", "").splitlines()
    done = run("bash", "-c", f"{sys.executable} -m {command.removeprefix('$ ')}", cwd=ROOT)
    assert done.returncode == 1
    assert "".join(" ".join(shown).split()) in "".join(done.stdout.split())


def test_the_make_targets_exist():
    for line in block("sh", "make test").splitlines():
        assert run("make", "--dry-run", line.split()[1], cwd=ROOT).returncode == 0


def test_every_link_and_page_is_there():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*/*.md")]
    for page in pages:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.+)", file.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {target}#{anchor}"
    assert all(str(page.relative_to(ROOT)) in README for page in pages[1:])
