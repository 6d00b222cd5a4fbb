"""Real scripts, through the command line."""

import json
import shutil
import sys

from kit import magicc, magicc_json

from magicc.bench.children import Children
from magicc.bench.race import time_recording
from magicc.config.load import load_config
from magicc.procs.job import Call
from magicc.record.read import read_recording
from magicc.repro.player import open_player
from magicc.repro.read import read_case

# Library calls alone, so that Inductor has no kernel to build.
SERVICE = """
import os
import torch

class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(8, 8, bias=False) for _ in range(2))

    def forward(self, x, counts):
        return [layer(part) for layer, part in zip(self.layers, x.split(counts))]

model = torch.compile(Experts().eval())
requests = [[4, 7], [9, 3], [5, 12], [20, 6], [6, 6]]
with torch.no_grad():
    for counts in requests[:: int(os.environ["ORDER"])]:
        model(torch.randn(sum(counts), 8), counts)
"""

FAILING = """
import torch
from parts.lookup import lookup

step = torch.compile(lookup, backend="eager")
table = torch.randn(6)
for ids in ([1, 2], [0, 3, 5], [4, 4, 1, 2], [2, 7, 1, 0, 3]):
    step(table, torch.tensor(ids))
"""
LOOKUP = """
import torch
BIAS = torch.ones(1)
def lookup(table, ids):
    rows = ids.clone()
    ids.zero_()
    return table[rows] + BIAS
"""


def test_a_script_is_recorded_drafted_warmed_and_served_in_another_order(tmp_path):
    (tmp_path / "serve.py").write_text(SERVICE)
    command = ["--", sys.executable, "serve.py"]
    env = {"cwd": tmp_path, "TORCHINDUCTOR_VEC_ISA_OK": 1}
    done = magicc("run", "--record", "traffic", *command, ORDER=1, TORCHINDUCTOR_CACHE_DIR=tmp_path / "own", **env)
    assert "Experts.forward: 5 calls in 5 shapes, 2 traced" in done.stderr
    code, drafted = magicc_json("init", "--from", "traffic", cwd=tmp_path)
    assert (code, drafted["drafted"]["relations"]) == (0, ["x.shape[0] == counts_0 + counts_1"])
    assert magicc("warm", "magicc.yaml", "--out", "bundle", "--jobs=1", cwd=tmp_path, ORDER=1).returncode == 0
    done = magicc("run", "--bundle", "bundle", "--strict", "--report", "run.json", *command, ORDER=-1, **env)
    counts = json.loads((tmp_path / "run.json").read_text())["counts"]
    assert (done.returncode, counts) == (0, {"traces": 0, "graph_compiles": 0, "kernel_builds": 0, "autotunes": 0})


def test_a_failure_that_needs_its_values_is_replayed_without_the_project(tmp_path, options):
    project = tmp_path / "project"
    (project / "parts").mkdir(parents=True)
    (project / "main.py").write_text(FAILING)
    (project / "parts/lookup.py").write_text(LOOKUP)
    flags = ["--record", tmp_path / "recording", "--record-values"]
    done = magicc("run", *flags, "--", sys.executable, project / "main.py", cwd=project)
    assert (done.returncode, "magicc repro" in done.stderr) == (1, True)
    shutil.rmtree(project)
    case = read_case(shutil.move(tmp_path / "recording/cases/1-crash", tmp_path / "moved"))
    assert [step.sizes["ids_dim0"] for step in case.calls] == [2, 3, 5]
    with open_player(options) as player:  # one of a replay's three runs, each of which starts the program
        failure = player.play(case, "cold", player.new_cache()).failure
    assert (failure.call, failure.signature, failure.signature.name) == (3, case.failure, "IndexError")


TRAINING = """
import json, os, sys
import torch

settings = json.load(open(os.path.join("..", "configs", sys.argv[1] + ".json")))
for name in os.listdir("."):
    if not name.endswith(".py") and os.path.isfile(name):
        open(name, "rb").read()
open("log.txt", "w").write("started")

@torch.library.custom_op("test::fragile", mutates_args=())
def fragile(x: torch.Tensor) -> torch.Tensor:
    if len(x) > settings["rows"]:
        raise ValueError("too many rows")
    return x.clone()

@torch.library.custom_op("test::passes", mutates_args=())
def passes(x: torch.Tensor) -> torch.Tensor:
    return x.clone()

for operator in (fragile, passes):
    operator.register_fake(torch.empty_like)
passes.register_autograd(lambda context, gradient: fragile(gradient))
first = torch.compile(lambda x: passes(x) * 2, backend="aot_eager", dynamic=True)
second = torch.compile(torch.nn.Tanh(), backend="aot_eager", dynamic=True)
for rows in (3, 4, 9):
    second(first(torch.ones(rows, requires_grad=True))).sum().backward()
"""


def test_a_failure_in_a_backward_replays_elsewhere_with_the_files_that_were_read(tmp_path, options):
    work, configs = tmp_path / "project/work", tmp_path / "project/configs"
    files = {work / "train.py": TRAINING, work / "big.bin": "0" * 2**21, work / ".env": "A=1"}
    for file, text in {**files, configs / "small.json": '{"rows": 5}', configs / "unread.json": ""}.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    done = magicc("run", "--record", tmp_path / "recording", "--", sys.executable, "train.py", "small", cwd=work)
    assert "<lambda>: in its backward, ValueError: too many rows" in done.stderr
    assert "carries    ../configs/small.json;" in done.stderr
    assert "big.bin, left out for its size" in done.stderr and ".env, left out since" in done.stderr
    shutil.rmtree(tmp_path / "project")
    case = read_case(shutil.move(tmp_path / "recording/cases/1-crash", tmp_path / "moved"))
    assert [name for name in case.files if name.startswith("program/")] == [
        "program/configs/small.json",
        "program/work/train.py",
    ]
    with open_player(options) as player:
        failure = player.play(case, "cold", player.new_cache()).failure
    assert (failure.call, failure.signature) == (len(case.calls), case.failure)
    code, explained = magicc_json("explain", tmp_path / "recording")
    assert (code, explained["counts"]["traces"], len(explained["calls"])) == (0, 2, 2)


def test_bench_times_calls_that_were_really_recorded(project, tmp_path):
    project("def build(): pass", "inputs: [{shape: [4, 4]}]")
    children = Children({}, tmp_path, tmp_path / "log")
    overhead = time_recording(children, load_config(tmp_path, ["device=cpu"]), Call({}))
    assert (overhead.problem, overhead.calls) == (None, read_recording(tmp_path / "recording").calls.total())
    assert overhead.share == overhead.added_seconds / overhead.seconds
