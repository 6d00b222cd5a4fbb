import shutil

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
