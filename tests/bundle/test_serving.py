"""A real Inductor bundle in plain processes: each way in which stock torch serves a wrong hit."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from bundle.synthetic import harms, sound_digest, tree
from kit import MAGICC, environment, magicc_json

from magicc.bundle.manage.verify import verify
from magicc.bundle.manifest import read_manifest, write_manifest

PROJECT = Path(__file__).parent / "project"
CHANGES = ["backward:, 2):, 7)", "composite:, 3):, 4)", "narrow:float32:float64", "passes:, 5):, 6)"]
WARMED = {"gradient": 2, "body": 3, "narrow": ["torch.float32", 0.841], "passed": 5}
CHANGED = {"gradient": 7, "body": 4, "narrow": ["torch.float64", 0.841], "passed": 6}
FOREIGN = {
    "cpu": ("AVX9000", "instruction set"),
    "cpu_features": (("avx9000",), "lacks avx9000"),
    "torch": ("1.0", "torch is"),
    "python": ("2.7", "Python is"),
    "gpu": ("NVIDIA H100", "needs NVIDIA H100"),
}


def variables(**more):
    made = environment(**more)
    return made | {"PYTHONPATH": f"{made['PYTHONPATH']}{os.pathsep}{PROJECT / 'site-packages'}"}


def warm_command(out):
    return [*MAGICC, "warm", PROJECT, "--out", out, "--jobs", "1", "--json"]


def output_of(*command, **more):
    done = subprocess.run(command, env=variables(**more), capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def warm_until(out, pattern, **more):
    """`kill -9` the real command as soon as its staging folder has such a file."""
    with subprocess.Popen(warm_command(out), env=variables(**more), stdout=subprocess.DEVNULL) as warming:
        while warming.poll() is None and not any(out.parent.glob(f".{out.name}.staging/{pattern}")):
            time.sleep(0.01)
        warming.kill()
    assert warming.returncode == -signal.SIGKILL


def serve(bundle, folder, *arguments):
    """The model is at another path, under another module name, with other weights."""
    source = shutil.copy(PROJECT / "model.py", folder / "moved.py")
    return output_of(sys.executable, PROJECT / "service.py", bundle, source, *arguments)


def results(start):
    return {name: start[name] for name in WARMED}


@pytest.fixture(scope="module")
def real(tmp_path_factory, private_home):
    """Every test here uses a bundle whose first `warm` was killed while g++ ran."""
    out = tmp_path_factory.mktemp("real") / "bundle"
    warm_until(out, "cache/*/*.main.cpp", TORCH_UPLOAD="token-in-the-shell")
    assert not out.exists()
    output_of(*warm_command(out), TORCH_UPLOAD="token-in-the-shell")
    return out


@pytest.fixture(scope="module")
def repaired(real, tmp_path_factory):
    """A copy that lost a kernel and a graph, and the report of the `warm` that mended it."""
    copy = shutil.copytree(real, tmp_path_factory.mktemp("repaired") / "bundle")
    for pattern in ("cache/*/*.so", "cache/fxgraph/*/*/*"):
        min(copy.glob(pattern), key=os.path.getsize).write_bytes(b"cut")
    assert len(verify(copy, repair=True).quarantined) == 2
    return copy, output_of(*warm_command(copy))


@pytest.fixture(scope="module")
def starts(repaired, tmp_path_factory):
    return serve(repaired[0], tmp_path_factory.mktemp("service"), "after", *CHANGES, "autocast::", "default::float64")


@pytest.fixture(scope="module")
def refusals(real, tmp_path_factory):
    folder, manifest, expected = tmp_path_factory.mktemp("refusals"), read_manifest(real), {}
    one_of_each = {artifact.kind: name for name, artifact in manifest.files.items()} | {"manifest": "manifest.json"}
    for kind, name in one_of_each.items():
        for how, harmed in harms((real / name).read_bytes()).items():
            (shutil.copytree(real, copy := folder / f"damaged-{kind}-{how}") / name).write_bytes(harmed)
            assert verify(copy, False).damaged == (str(copy / name),)
            expected[copy.name] = name
    for field, (value, _) in FOREIGN.items():
        fingerprint = replace(
            manifest.fingerprint, environment=replace(manifest.fingerprint.environment, **{field: value})
        )
        write_manifest(shutil.copytree(real, folder / f"foreign-{field}"), replace(manifest, fingerprint=fingerprint))
    sound = shutil.copytree(real, folder / "sound")
    return output_of(sys.executable, PROJECT / "refusals.py", sound, PROJECT / "model.py", folder), expected, sound


def test_no_secret_is_in_the_bundle(real):
    assert not [name for name, content in tree(real).items() if b"token-in-the" in content]
    assert read_manifest(real).serving.withheld == ("env.TORCH_HUB_TOKEN",)


def test_warm_builds_only_what_was_damaged(repaired):
    copy, report = repaired
    assert (report["counts"]["graph_compiles"], report["counts"]["kernel_builds"]) == (1, 1)
    assert sound_digest(copy)


def test_unchanged_code_compiles_nothing(starts):
    assert (results(starts[0]), starts[0]["compiles"], starts[0]["builds"], starts[0]["said"]) == (WARMED, 0, 0, "")


@pytest.mark.parametrize(
    ("step", "result", "cause"),
    [
        (1, "gradient", "the code of the custom op extras::through has changed"),
        (2, "body", ""),  # it is traced again, and Inductor's own key misses
        (3, "narrow", "the result of the custom op extras::narrow is float64"),
        (4, "passed", "the custom pass post_grad_custom_post_pass has changed"),
    ],
)
def test_a_change_after_load_gives_the_new_result(starts, step, result, cause):
    assert (starts[step - 1][result], starts[step][result]) == (WARMED[result], CHANGED[result])
    assert cause in starts[step]["said"]


def test_changes_before_load_give_the_new_results(real, tmp_path):
    # Without the pass, whose change alone would miss every graph.
    assert results(serve(real, tmp_path, "before", *CHANGES[:2])[0]) == WARMED | {"gradient": 7, "body": 4}


def test_other_autocast_and_default_dtypes_give_those_dtypes(starts):
    assert [start["autocast"] for start in starts[4:6]] == ["torch.bfloat16", "torch.float16"]
    assert [start["default"] for start in starts[5:7]] == ["torch.float32", "torch.float64"]


def test_each_harm_to_each_kind_of_file_is_refused_by_name(refusals):
    answers, expected, _ = refusals
    assert len(expected) >= 27
    assert all(f"{name} " in (answers[copy] or "") and "is damaged" in answers[copy] for copy, name in expected.items())


def test_another_machine_is_refused_by_name_without_the_compiler(refusals):
    assert all(cause in refusals[0][f"foreign-{field}"] for field, (_, cause) in FOREIGN.items())
    assert not refusals[0]["imported the compiler"]


def test_an_edited_model_is_refused_by_name(refusals):
    assert all("Net in " in refusals[0][name] for name in ("edited", "edited, to compile"))


def test_gc_spares_a_loaded_bundle_until_its_process_ends(refusals):
    answers, _, sound = refusals
    assert answers["sound"] is None and sound_digest(sound)
    assert magicc_json("cache", "gc", sound, "--max-size", "0")[0] == 0 and not sound.exists()


def test_real_files_are_listed_and_checked_without_a_manifest(cache, real):
    graphs = cache("ls", real / "cache")[1]["graphs"]
    assert {graph["role"] for graph in graphs} == {"forward", "backward", "inference"}
    assert [graph["targets"] for graph in graphs if graph["kernels"]] == [["cpu"]]
    code, report = cache("verify", real / "cache")
    assert (code, report["unchecked"]) == (0, 0) and report["by_checksum"] > 10


def test_pull_asks_torch_about_this_machine(cache, real, tmp_path):
    digest = cache("push", real, tmp_path / "remote")[1]["digest"]
    assert cache("pull", tmp_path / "remote", tmp_path / "out")[1]["digest"] == digest
