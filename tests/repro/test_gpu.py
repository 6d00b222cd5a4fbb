from dataclasses import replace

import pytest
from kit import ROOT

from magicc.repro.case import host_of
from magicc.repro.replay import run_suite

pytestmark = pytest.mark.gpu
CASES = ROOT / "repro_cases"
MATMUL = """
    def build():
        return lambda x: x @ x
"""


def test_every_case_meets_its_expectation(options):
    report = run_suite(CASES, ["device=cuda"], replace(options, jobs=None))
    assert {entry.name: entry.status for entry in report.cases if entry.status != "met"} == {}


def test_bisect_names_the_combo_settings(replay, options):
    report = replay(CASES / "combo_kernels_unbacked", bisect=True, options=replace(options, jobs=None))
    assert report.reproduced, report.failure
    assert report.bisected.stage == "inductor"
    assert [each for each in report.bisected.needed if each.startswith("settings.")] == [
        "settings.torch._inductor.config.combo_kernels=true",
        "settings.torch._inductor.config.benchmark_combo_kernel=true",
    ]
    assert len([each for each in report.bisected.irrelevant if each.startswith("settings.")]) >= 5


def test_aliased_tensors_saved_on_the_cpu_reproduce_on_the_gpu(aliased_case, replay):
    report = replay(aliased_case(), "device=cuda")
    assert report.environment.gpu and report.reproduced
    assert "1 of 16 elements" in report.failure.seen
    assert replay(aliased_case(peak=50.0), "device=cuda").verdict == "passes"


def test_saved_tensors_keep_their_layout_on_the_gpu(tmp_path):
    import torch

    from magicc.agent.worker.inputs import load_arguments
    from magicc.serve.saved import save_arguments

    memory = torch.arange(60.0).view(6, 10)
    save_arguments(tmp_path / "call.pt", memory[1:5, 2::2], memory.t())
    part, whole = load_arguments(tmp_path / "call.pt", "cuda:0").args
    assert (part.is_cuda, part.stride(), part.storage_offset(), whole.stride()) == (True, (10, 2), 12, (1, 10))
    assert part.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr()

    save_arguments(tmp_path / "mixed.pt", part, torch.tensor([3, 4]))
    assert [each.device.type for each in load_arguments(tmp_path / "mixed.pt", "cuda:0").args] == ["cuda", "cpu"]


def test_a_limit_applies_on_its_own_gpu_and_parity_on_any_other(write, replay):
    def timed(gpu, seconds):
        config = ["inputs: [{shape: [256, 256]}]", "device: cuda", "compile: {backend: aot_eager}"]
        rest = f"calls: [{{}}]\nfailure: {{kind: too-slow}}\ntiming: {{limits: {{{gpu}: {seconds}}}, parity: 100000}}"
        report = replay(write(MATMUL, config, rest))
        return report, (report.verdict, report.runs[1].timed.applied)

    # No call takes a nanosecond or an hour, so nothing here depends on the machine's speed.
    report, elsewhere = timed("Z9000", "1.0e-9")
    assert elsewhere == ("passes", "parity")
    this_gpu = host_of(report.environment).partition(" torch")[0]
    assert timed(this_gpu, "1.0e-9")[1] == ("reproduced", "limit")
    assert timed(this_gpu, 3600)[1] == ("passes", "limit")
