"""`warm -- COMMAND` and `run --update`, with real Inductor. tests/bundle/test_update.py has the merging rules."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from kit import MAGICC, environment, magicc, reseal

from magicc.bundle.files import find_damage
from magicc.bundle.manifest import read_manifest

PROJECT = Path(__file__).with_name("command")
STEPS = ["spawn", "own_compiler", *["extension"] * bool(shutil.which("ninja"))]


def warm(folder, *arguments):
    env = {"TORCH_EXTENSIONS_DIR": folder / "extensions", "CI": "true"}  # torch has a setting that follows CI
    done = magicc("warm", "--json", "-o", "bundle", *arguments, cwd=folder, **env)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("command") / "project")
    return folder, *warm(folder, "--keep-cache", "OWN_JIT_DIR", "--", sys.executable, "service.py", *STEPS)


def test_it_ends_with_a_start_that_builds_nothing_in_any_process(warmed):
    _, code, report, stderr = warmed
    assert (code, report["findings"], report["confirmed"]) == (0, [], True), stderr
    assert [(start["counts"]["graph_compiles"], start["hits"]) for start in report["starts"]] == [(2, 0), (0, 2)]
    assert [report["coverage"][name] for name in ("evidence", "complete", "graphs")] == ["recorded", None, 2]


def test_a_moved_bundle_serves_other_compilers_and_keeps_what_a_stopped_service_compiled(warmed, tmp_path):
    folder = shutil.copytree(warmed[0], tmp_path / "moved", ignore=shutil.ignore_patterns("extensions"))
    options = ["--bundle", "bundle", "--update", "--report", "report.json"]
    command = [*MAGICC, "run", *options, "--", sys.executable, "service.py", *STEPS[1:], "until_stopped"]
    env = environment(TORCH_EXTENSIONS_DIR=tmp_path / "extensions", CI="")
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as service:
        said = "".join(iter(lambda: service.stdout.readline() or "ready\n", "ready\n"))
        service.send_signal(signal.SIGTERM)
    assert service.returncode == 0
    assert said == "own found\n" + "answer 42\n" * ("extension" in STEPS)
    assert not list(tmp_path.glob("extensions/*/*.o"))
    report, manifest = json.loads((folder / "report.json").read_text()), read_manifest(folder / "bundle")
    assert (report["hits"], report["counts"]["kernel_builds"], report["stopped"]) == (1, 0, True)
    assert (report["update"]["graphs"], manifest.coverage.graphs) == (1, 3)
    assert not find_damage(folder / "bundle", manifest)


def test_a_recording_is_no_proof_and_has_no_range(warmed):
    done = magicc("validate", warmed[0] / "bundle")
    assert done.returncode == 2 and "recorded from a command" in done.stderr


def test_ddp_under_torchrun_restarts_with_no_compile(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    code, report, stderr = warm(tmp_path, "--require-proof", "--", *launcher, "--nproc-per-node", 2, PROJECT / "ddp.py")
    assert (code, report["findings"], report["confirmed"]) == (1, [], True), stderr
    assert "--require-proof is not met: the cover is only recorded" in stderr
    assert report["starts"][0]["counts"]["graph_compiles"] >= 2 and report["starts"][1]["hits"] >= 2


def test_a_command_that_compiles_nothing_or_fails_leaves_no_bundle(tmp_path):
    code, report, _ = warm(tmp_path, "--", sys.executable, "-c", "print('noise'); raise SystemExit(7)")
    assert (code, report["bundle"], len(report["starts"])) == (1, None, 1)
    assert [finding["code"] for finding in report["findings"]] == ["command-failed", "no-compiled-code"]
    assert not (tmp_path / "bundle").exists()


@pytest.mark.parametrize("ending", ["interrupted", "terminated", "failing"])
def test_a_compile_that_was_cut_short_replaces_no_bundle(warmed, tmp_path, ending):
    folder = shutil.copytree(warmed[0], tmp_path / "copy")
    before = read_manifest(folder / "bundle")
    code, report, stderr = warm(folder, "--fresh", "--", sys.executable, "service.py", "only", ending)
    assert (code, report["bundle"], report["findings"][0]["code"]) == (1, None, "command-failed"), stderr
    assert read_manifest(folder / "bundle") == before


def test_a_command_that_is_stopped_in_its_second_compile_keeps_the_first_and_fails(tmp_path):
    code, report, stderr = warm(tmp_path, "--", sys.executable, PROJECT / "service.py", "interrupted")
    (finding,) = report["findings"]
    assert (code, report["coverage"]["graphs"]) == (1, 1), stderr
    assert "stopped while it compiled" in finding["message"] and "only what is missing" in finding["fix"]


def test_a_new_bundle_is_named_as_the_cause_of_its_first_miss(tmp_path):
    done = magicc("run", "--bundle", "bundle", "--update", "--", sys.executable, PROJECT / "service.py", cwd=tmp_path)
    assert "the bundle is new" in done.stderr and "magicc-run-" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("warm -- true", "--out"),
        ("warm -o b", "CONFIG"),
        ("warm -o b --shard 1/2 -- true", "--shard"),
        ("warm -o b --keep-cache HOME -- true", "HOME"),
        ("warm -o . -- true", "is not a bundle"),
        ("run --update -- true", "--bundle"),
    ],
)
def test_bad_usage_runs_nothing(tmp_path, arguments, words):
    (tmp_path / "notes.txt").touch()
    done = magicc(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr


def test_a_repeated_bundle_flag_serves_them_all(warmed, tmp_path):
    """Each copy keeps the entries of one of the two graphs."""
    manifest, options = read_manifest(warmed[0] / "bundle"), []
    keys = sorted({name.split("/")[3] for name, each in manifest.files.items() if each.kind == "graph-entry"})
    for key in keys:
        copy = shutil.copytree(warmed[0] / "bundle", tmp_path / key)
        shutil.rmtree(next(copy.glob(f"cache/fxgraph/*/{key}")))
        reseal(copy)
        options += ["--bundle", copy]
    done = magicc("run", "--strict", *options, "--", sys.executable, "service.py", "in_worker", cwd=warmed[0])
    assert done.returncode == 0 and len(keys) == 2 and "2 hits" in done.stderr, done.stderr
