import json
import shutil
import sys

import pytest
from kit import CONFIGS, magicc, reseal

pytestmark = pytest.mark.gpu

SCRIPT = """
import sys, torch, multimodal

model = torch.compile(multimodal.split_block().cuda(), dynamic=True)
with torch.no_grad():
    for sizes in [[60, 21, 20], [200, 5, 9], [31, 17, 2], [90, 40, 33]][:: int(sys.argv[1])]:
        model(torch.randn(sum(sizes), 64, device="cuda"), sizes)
"""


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
