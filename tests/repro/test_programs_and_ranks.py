"""Cases of whole programs, and of models with collectives."""

import subprocess
import sys

import pytest

TRAINING = """
def build():
    weight = torch.nn.Parameter(torch.randn(4))
    optimizer = torch.optim.SGD([weight], lr=0.1)

    @torch.compile(backend="eager")
    def loss_of(x):
        return (x * weight).square().mean() + (len(x) > 2 and torch.compiler.is_compiling())

    def request(batch, device):
        loss = loss_of(torch.randn(batch, 4, device=device))
        loss.backward()
        optimizer.step()
        return loss.detach()

    return request
"""
SUMMING = """
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives

def build():
    dist.init_process_group("nccl")

    def step(x, lengths):
        assert len(x) == lengths[dist.get_rank()]
        how = "max" if torch.compiler.is_compiling() else "sum"
        return collectives.all_reduce(x.sum(0), how, dist.group.WORLD) * 2

    return step
"""
# Correct, but gloo's threads run only while the rank waits, so they still hold a tensor when it ends.
LATE_THREADS = """
import os
import sys
from pathlib import Path

import torch.distributed as dist

def build():
    cores = sorted(os.sched_getaffinity(0))
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {cores[dist.get_rank() % len(cores)]})
        if "gloo_runloop" in (thread / "comm").read_text():
            os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
    sys.setswitchinterval(5)
    sys.group_in_use = dist.group.WORLD

    def step(x, lengths):
        total = x.sum(0)
        dist.all_reduce(total)
        return total * 2

    return step
"""
TWO_RANKS = [
    "sizes: {n: 4..9}",
    "context_parallel: {sizes: [2], over: [n], collectives: true}",
    "inputs: [{shape: [n, 4]}, {per_rank: n}]",
    "compile: {backend: eager}",
    "device: cpu",
]
WRONG_ON_RANK_1 = "calls: [{sizes: {n: 5, cp: 2, rank: 1}}]\nfailure: {kind: wrong-result, name: wrong value}"


def test_a_programs_case_is_shrunk_bisected_and_exported(write, replay, tmp_path):
    rest = "calls: [{sizes: {batch: 2}}, {sizes: {batch: 4}}]\nfailure: {kind: wrong-result}"
    folder = write(TRAINING, ["sizes: {batch: 2..4}", "device: cpu"], rest)
    (folder / "case.yaml").write_text((folder / "case.yaml").read_text().replace("  model:", "  program:"))
    report = replay(folder, shrink=tmp_path / "small", bisect=True, export=tmp_path / "bug.py")
    assert report.reproduced and [call.sizes for call in report.calls] == [{"batch": 3}]
    assert report.bisected.stage == "eager"
    assert report.exported.fails_alike, report.exported.last_words
    assert "program: " in (tmp_path / "small/case.yaml").read_text()


def test_a_script_starts_real_ranks_and_shows_what_a_fake_group_hides(write, replay, tmp_path):
    report = replay(write(SUMMING, TWO_RANKS, WRONG_ON_RANK_1), export=tmp_path / "bug.py")
    assert report.verdict == "cannot-run"
    assert report.exported.fails_alike, report.exported.last_words


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduling of single threads")
def test_a_script_does_not_take_the_end_of_gloos_threads_for_a_failure(write, replay, tmp_path):
    replay(write(LATE_THREADS, TWO_RANKS, WRONG_ON_RANK_1), export=tmp_path / "bug.py")
    done = subprocess.run([sys.executable, tmp_path / "bug.py"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "no failure\n"), done.stderr
