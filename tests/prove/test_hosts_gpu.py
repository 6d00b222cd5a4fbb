"""What only a GPU can show of a bundle that moves."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from kit import magicc, magicc_json, serve, work

from magicc.bundle.compilers import stored_caches
from magicc.bundle.fit import cpu_threads, misfits
from magicc.bundle.manifest import read_manifest

pytestmark = pytest.mark.gpu
MODEL = "import torch\ndef build():\n    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU())\n"
CONFIG = "model: model.py:build\nsizes: {n: 2..64}\ninputs: [{shape: [n, 8]}]\ncompile: {dynamic: true}\n"


def warm(folder, *options, **env):
    (folder / "model.py").write_text(MODEL)
    (folder / "magicc.yaml").write_text(CONFIG)
    code, report = magicc_json("warm", folder, "-o", folder / "bundle", "-j", 1, *options, **env)
    assert code == 0, report
    return folder / "bundle"


def test_triton_outside_graphs_and_the_drivers_cache_travel(tmp_path):
    command = ["--", sys.executable, Path(__file__).with_name("command") / "on_gpu.py"]
    done = magicc("warm", "--json", "-o", tmp_path / "bundle", *command)
    assert done.returncode == 0 and json.loads(done.stdout)["confirmed"], done.stdout + done.stderr
    moved = shutil.move(tmp_path / "bundle", tmp_path / "moved")
    manifest = read_manifest(moved)
    assert {"CUDA_CACHE_PATH", "PYTORCH_KERNEL_CACHE_PATH"} <= set(stored_caches(manifest))
    assert any(name.endswith("/double.cubin") for name in manifest.files)
    done = magicc("run", "--bundle", moved, "--update", "--strict", *command, TRITON_HOME=tmp_path, HOME=tmp_path)
    assert done.returncode == 0, done.stderr
    assert read_manifest(moved).files.keys() == manifest.files.keys()


def test_a_native_gpu_bundle_needs_no_particular_cpu(tmp_path):
    manifest = read_manifest(bundle := warm(tmp_path, "--native", "--set", "device=cuda"))
    other = replace(manifest.fingerprint.environment, cpu="DEFAULT", cpu_features=())
    assert (misfits(manifest, other), cpu_threads(manifest)) == ({}, None)
    assert any(version.startswith("GLIBCXX_") for version in manifest.symbol_versions)
    with zipfile.ZipFile(next(bundle.glob("native/*.pt2"))) as package:
        library = package.extract(next(name for name in package.namelist() if name.endswith(".so")), tmp_path)
    code = subprocess.run(["objdump", "-d", library], capture_output=True, text=True, check=True).stdout
    assert "%xmm" in code and not re.search(r"%[yz]mm|\tvmov", code)


def test_a_cpu_bundle_from_a_host_without_a_gpu_hits_on_one_with(tmp_path):
    bundle = warm(tmp_path, "--set", "device=cpu", CUDA_VISIBLE_DEVICES="")
    assert work(serve(bundle, tmp_path / "magicc.yaml", tmp_path, "device=cpu", requests=3)) == (0, 0, 0)
