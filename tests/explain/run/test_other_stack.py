"""A backend that goes around Dynamo's guards and keeps a cache of its own."""

import shutil
from pathlib import Path

import pytest
from kit import ROOT

from magicc.config.load import load_config
from magicc.prove.warm import warm

STACKED = """
from bypassing import bypassing
from model import Block

def build():
    return bypassing(Block())
"""
PROGRAM = """
import torch
from stacked import build, bypassing

class Other(torch.nn.Module):
    def forward(self, x):
        return x + 1

torch.set_grad_enabled(False)
block = build()
print([block(torch.ones(rows, 4))[0, 0].item() for rows in (70, 80)])
other = bypassing(Other())
other(torch.ones(3))
other(torch.ones(3, dtype=torch.int8))
"""


@pytest.fixture(scope="module")
def seen(run, options, tmp_path_factory):
    folder = Path(shutil.copytree(ROOT / "tests/explain/run/project", tmp_path_factory.mktemp("stack") / "project"))
    shutil.copy(ROOT / "tests/serve/bypassing.py", folder)
    (folder / "stacked.py").write_text(STACKED)
    (folder / "program.py").write_text(PROGRAM)
    config = load_config(folder / "magicc.yaml", ["model=stacked.py:build", "compile=false"])
    assert not warm(config, folder / "bundle", options).findings
    return run("--bundle", folder / "bundle", python=[folder / "program.py"])


def test_a_request_that_gets_the_bundles_graph_and_does_not_fit_it_is_flagged(seen):
    assert seen.stdout == "[2.0, 2.0]\n"  # eager gives 4
    assert seen.findings("violated-assumption")[0]["because"] == "x.shape[0] is 70 in call 1 of Block.forward"


def test_a_request_that_runs_kept_bytecode_is_checked(seen):
    assert seen.findings("violated-assumption")[1]["message"].endswith("assumes x.dtype == torch.float32")


def test_a_graph_that_the_stack_adds_to_its_cache_is_a_miss(seen):
    assert [(miss["reason"], miss["frame"]) for miss in seen.report["misses"]] == [("stack-cache", "Other.forward")]


BOTH_CHECKS = """
import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 4))
no_guards = {"guard_filter_fn": lambda guards: [False] * len(guards)}
compiled = torch.compile(lambda x: model(x), backend="eager", options=no_guards)
compiled(torch.ones(3, 4))
model[0].register_forward_hook(lambda *_: None)
compiled(torch.ones(3, 4))
compiled(torch.ones(5, 4))
"""


def test_the_checks_of_hooks_and_of_assumptions_both_see_the_request(run, tmp_path):
    (tmp_path / "program.py").write_text(BOTH_CHECKS)
    seen = run(python=[tmp_path / "program.py"])
    assert [each["because"] for each in seen.findings("violated-assumption")] == [
        "x.shape[0] is 5 in call 3 of <lambda>"
    ]
    assert len(seen.findings("skipped-hook")) == 1
