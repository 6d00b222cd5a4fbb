"""Other compile backends, Triton kernels and real ranks on a GPU."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from kit import CONFIGS, environment, magicc_json, reseal

pytestmark = pytest.mark.gpu

KERNELS = """
import torch, triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256})], key=["width"])
@triton.jit
def double(x, out, count, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < count), at < count)

def launch(x: torch.Tensor) -> torch.Tensor:
    out, count = torch.empty_like(x), x.numel()
    double[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](x, out, count, x.shape[1])
    return out

opaque = torch.library.custom_op("tests::double", launch, mutates_args=())
opaque.register_fake(torch.empty_like)

def traced():
    return lambda x: launch(x.sin()) + 1

def hidden():
    return lambda x: opaque(x.sin()) + 1
"""
MAGI = """
import multimodal
from magi_compiler import magi_compile

def build():
    return magi_compile(multimodal.split_block(), dynamic_arg_dims={"x": 0})
"""
# The model is imported before `load`, as a service would, and torch's own counters are the witness.
SERVICE = """
import json, sys, torch, magicc, model, multimodal
from magi_compiler.utils import compilation_counter

served, eager = magicc.load(sys.argv[1], model.build().cuda()), multimodal.split_block().cuda()
with torch.no_grad():
    for sizes in ([128, 0, 0], [60, 21, 20], [0, 40, 1], [1, 1, 30], [9000, 300, 0]):
        x = torch.randn(sum(sizes), 64, device="cuda")
        torch.testing.assert_close(served(x, sizes), eager(x, sizes), rtol=1e-4, atol=1e-4)
print(json.dumps(compilation_counter.num_inductor_compiles))
"""


@pytest.mark.parametrize(("name", "evidence"), [("traced", "proved"), ("hidden", "sampled")])
def test_a_users_triton_kernel_and_its_autotuning_are_in_the_bundle(name, evidence, tmp_path):
    (tmp_path / "model.py").write_text(KERNELS)
    config = "sizes: {n: 1..4096}\ninputs: [{shape: [n, 3]}]\ncompile: {dynamic: true, fullgraph: true}"
    (tmp_path / "magicc.yaml").write_text(f"model: model.py:{name}\n{config}")
    status, warmed = magicc_json("warm", tmp_path, "--out", tmp_path / "bundle", "-j", 4)
    assert (status, warmed["coverage"]["evidence"]) == (0, evidence), warmed
    status, report = magicc_json("validate", tmp_path / "bundle")
    assert (status, report["counts"]["kernel_builds"], report["counts"]["autotunes"]) == (0, 0, 0), json.dumps(
        report["findings"]
    )
    for result in [*(tmp_path / "bundle").rglob("*.autotune.json"), *(tmp_path / "bundle").rglob("*.best_config")]:
        result.unlink()
    reseal(tmp_path / "bundle")
    status, report = magicc_json("validate", tmp_path / "bundle", "--random", 0)
    assert status == 1 and report["counts"]["autotunes"] > 0


def test_real_ranks_use_nccl_where_each_has_a_gpu(tmp_path):
    sizes = ("--set", "context_parallel.sizes=[1, 2]")
    assert magicc_json("warm", CONFIGS / "ulysses.yaml", *sizes, "--out", tmp_path / "bundle")[0] == 0
    status, report = magicc_json("validate", tmp_path / "bundle", "--real-ranks", "--random", 4)
    assert (status, report["findings"]) == (0, [])
    assert "1 real rank, nccl" in report["orders"] and any(each.startswith("2 real") for each in report["orders"])
    print(report["orders"], report["counts"])


@pytest.mark.skipif(not find_spec("magi_compiler"), reason="needs MagiCompiler")
class TestMagiCompiler:
    @pytest.fixture
    def config(self, tmp_path):
        (tmp_path / "model.py").write_text(MAGI)
        shutil.copy(CONFIGS / "multimodal.py", tmp_path)
        shutil.copy(CONFIGS / "split_block.yaml", tmp_path / "magicc.yaml")
        # It refuses a first request of fewer than 2 tokens.
        changes = ("model=model.py:build", "compile=false", "where=[video + audio + text >= 16]")
        return [tmp_path, *(word for change in changes for word in ("--set", change))]

    def test_the_video_only_fault_is_found(self, config):
        status, report = magicc_json("inspect-guards", *config, "--first", "video=128,audio=0,text=0")
        finding = report["findings"][0]
        assert (status, finding["code"], finding["effect"]) == (1, "over-unification", "crash")
        print(finding)

    def test_a_moved_bundle_serves_video_only_and_mixed_requests(self, config, tmp_path):
        remedy = "settings={torch.fx.experimental._config.backed_size_oblivious: true}"
        status, report = magicc_json("warm", *config, "--set", remedy, "--out", tmp_path / "built", "-j", 8)
        assert (status, report["coverage"]["evidence"], report["coverage"]["complete"]) == (0, "proved", True), (
            json.dumps(report["findings"])
        )
        elsewhere = tmp_path / "elsewhere"
        shutil.move(tmp_path / "built", elsewhere / "bundle")
        for name in ("model.py", "multimodal.py"):
            shutil.copy(tmp_path / name, elsewhere)
        done = subprocess.run(
            [sys.executable, "-c", SERVICE, "bundle"], cwd=elsewhere, env=environment(), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-2000:]
        assert json.loads(done.stdout.splitlines()[-1]) == 0
        status, validated = magicc_json("validate", elsewhere / "bundle")
        assert status == 0, json.dumps([validated["findings"], validated["counts"]])
        print(report["coverage"], report["seconds"], validated["counts"], len(validated["checks"]))
