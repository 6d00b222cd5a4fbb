import shutil

import pytest

from magicc.config import load_config
from magicc.workflows.warm import warm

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


@pytest.fixture
def folder(tmp_path):
    for name, text in {"stepping.py": MODEL, "magicc.yaml": CONFIG, "program.py": PROGRAM}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_bundle_serves_a_program_with_no_build_or_autotune(run, folder, options):
    warm(load_config(folder / "magicc.yaml", []), folder / "bundle", options)
    seen = run("--bundle", folder / "bundle", "--strict", python=[folder / "program.py"])
    assert (seen.status, seen.report["hits"]) == (0, 1), seen.stderr


def test_triton_builds_in_the_pool_are_counted_and_explained(run, folder):
    cache = folder / "cache"
    env = {"TORCHINDUCTOR_BUNDLE_TRITON_INTO_FX_GRAPH_CACHE": 0, "TRITON_CACHE_DIR": cache / "triton"}
    cold = run("--cache", cache, python=[folder / "program.py", "pooled"], **env)
    assert [miss["reason"] for miss in cold.report["misses"]] == ["empty-cache"], cold.stderr
    for kernel in list(cache.glob("triton/*/*.cubin")):
        shutil.rmtree(kernel.parent)
    seen = run("--cache", cache, "--strict", python=[folder / "program.py", "pooled"], **env)
    assert (seen.status, {miss["reason"] for miss in seen.report["misses"]}) == (1, {"missing-kernel"}), seen.stderr
