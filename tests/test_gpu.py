import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from kit import CONFIGS, magicc_json, reseal, serve, work

pytestmark = pytest.mark.gpu

# The largest error against eager, as a share of the largest value.
GAPS = {"transformer.yaml": 0.05, "split_block.yaml": 1e-4, "training.yaml": 1e-4}


@pytest.mark.parametrize("name", GAPS)
def test_a_moved_bundle_serves_without_compiling(name, tmp_path):
    status, report = magicc_json("warm", CONFIGS / name, "--out", tmp_path / "built/bundle")
    assert (status, report["coverage"]["complete"]) == (0, True), report["findings"]
    shutil.copytree(tmp_path / "built/bundle", tmp_path / "moved")
    shutil.rmtree(tmp_path / "built")
    seen = serve(tmp_path / "moved", CONFIGS / name, tmp_path, requests=40)
    print(name, report["coverage"], report["seconds"], seen)
    assert work(seen) == (0, 0, 0) and seen["hits"] > 1 and seen["gap"] < GAPS[name]
    assert not (tmp_path / "built").exists()


HEAVY = """
    def build():
        with torch.device("cuda"):
            layers = [torch.nn.Linear(1 << 15, 1 << 15, dtype=torch.bfloat16) for _ in range(3)]
        return torch.nn.Sequential(*layers)
"""


@pytest.mark.whole_card
def test_workers_share_one_copy_of_the_weights(project, tmp_path):
    project(HEAVY, "device: cuda\nsizes: {a: 1..4, b: 1..9}\ninputs: [{shape: [a, b, 32768], dtype: bfloat16}]")
    weights = 6 << 30
    before = least = torch.cuda.mem_get_info()[0]
    with ThreadPoolExecutor() as threads:
        warming = threads.submit(magicc_json, "warm", tmp_path / "magicc.yaml", "--out", tmp_path / "bundle", "-j", 4)
        while not warming.done():
            least = min(least, torch.cuda.mem_get_info()[0])
            time.sleep(0.02)
    status, report = warming.result()
    assert (status, report["jobs"], report["coverage"]["graphs"], report["notes"]) == (0, 4, 4, [])
    assert weights < before - least < 2 * weights
    assert magicc_json("validate", tmp_path / "bundle", "--random", 1)[0] == 0


def test_validate_counts_autotuning_and_triton_builds(tmp_path):
    bundle = tmp_path / "bundle"
    _, warmed = magicc_json("warm", CONFIGS / "training.yaml", "--out", bundle)
    assert warmed["counts"]["kernel_builds"] > 0 and warmed["counts"]["autotunes"] > 0
    assert magicc_json("validate", bundle)[0] == 0
    for result in bundle.rglob("*.best_config"):
        result.unlink()
    reseal(bundle)
    status, report = magicc_json("validate", bundle)
    assert status == 1 and report["counts"]["autotunes"] > 0 and report["counts"]["graph_compiles"] == 0


@pytest.mark.skipif(not torch.__version__.startswith("2.11"), reason="the fault is torch 2.11's")
def test_unbacked_sizes_crash_at_zero_tokens_though_no_guard_fails():
    status, report = magicc_json("inspect-guards", CONFIGS / "carrier.yaml")
    (finding,) = report["findings"]
    assert (status, finding["code"], finding["effect"]) == (1, "mismatch", "crash")
    assert finding["seen"].startswith("ZeroDivisionError") and 0 in finding["shares"].values()


@pytest.mark.skipif(not torch.__version__.startswith("2.11"), reason="the fault is torch 2.11's")
def test_fix_does_not_recommend_unbacked_sizes():
    status, report = magicc_json("fix", CONFIGS / "split_block.yaml")
    unbacked = next(remedy for remedy in report["remedies"] if remedy["name"] == "unbacked sources")
    assert unbacked["verdict"] == "rejected" and "ZeroDivisionError" in unbacked["detail"]
    assert (status, report["best"], report["graphs_before"], report["graphs_after"]) == (
        0,
        "backed_size_oblivious",
        26,
        1,
    )
