import json
import shutil
import sys

import pytest
from kit import CONFIGS, magicc, reseal

pytestmark = pytest.mark.gpu

MODEL = "def step(x):\n    return (x.sin() + 1).sum(1)\n\ndef build():\n    return step\n"
CONFIG = "model: stepping.py:build\ndevice: cuda\nsizes: {n: 2..64}\ninputs: [{shape: [n, 256]}]\n"
PROGRAM = """
import sys, torch
from stepping import step

if sys.argv[1:] == ["pooled"]:
    from torch._inductor.async_compile import AsyncCompile

    torch._inductor.config.compile_threads = 2
    AsyncCompile.use_process_pool()
    AsyncCompile.wait_pool_ready()
with torch.no_grad():
    torch.compile(step)(torch.ones(9, 256, device="cuda"))
"""
SCRIPT = """
import sys, torch, multimodal

model = torch.compile(multimodal.split_block().cuda(), dynamic=True)
with torch.no_grad():
    for sizes in [[60, 21, 20], [200, 5, 9], [31, 17, 2], [90, 40, 33]][:: int(sys.argv[1])]:
        model(torch.randn(sum(sizes), 64, device="cuda"), sizes)
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in {"stepping.py": MODEL, "magicc.yaml": CONFIG, "program.py": PROGRAM}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_recorded_program_is_served_and_its_kernel_builds_are_seen(tmp_path):
    shutil.copy(CONFIGS / "multimodal.py", tmp_path)
    (tmp_path / "serve.py").write_text(SCRIPT)

    def run(order, *flags):
        done = magicc("run", *flags, "--report", "r.json", "--", sys.executable, "serve.py", order, cwd=tmp_path)
        print(done.stderr)
        return done.returncode, json.loads((tmp_path / "r.json").read_text())

    status, cold = run(1, "--record", "recording", "--cache", "plain")
    assert status == 0 and cold["counts"]["kernel_builds"] > 0
    for step in (["init", "draft", "--from", "recording"], ["warm", "draft", "--out", "bundle"]):
        assert (done := magicc(*step, cwd=tmp_path)).returncode == 0, done.stdout + done.stderr
    status, served = run(-1, "--bundle", "bundle", "--strict")
    assert (status, served["misses"]) == (0, [])
    shutil.rmtree(tmp_path / "bundle/cache/triton")
    reseal(tmp_path / "bundle")
    status, stripped = run(-1, "--bundle", "bundle", "--strict")
    assert status == 1 and stripped["counts"]["kernel_builds"] > 0 and not stripped["counts"]["graph_compiles"]


def test_triton_builds_in_the_pool_are_counted_and_explained(run, folder):
    cache = folder / "cache"
    env = {"TORCHINDUCTOR_BUNDLE_TRITON_INTO_FX_GRAPH_CACHE": 0, "TRITON_CACHE_DIR": cache / "triton"}
    cold = run("--cache", cache, python=[folder / "program.py", "pooled"], **env)
    assert [miss["reason"] for miss in cold.report["misses"]] == ["empty-cache"], cold.stderr
    for kernel in list(cache.glob("triton/*/*.cubin")):
        shutil.rmtree(kernel.parent)
    seen = run("--cache", cache, "--strict", python=[folder / "program.py", "pooled"], **env)
    assert (seen.status, {miss["reason"] for miss in seen.report["misses"]}) == (1, {"missing-kernel"}), seen.stderr
