"""Configs that name a command instead of a model."""

import sys
from dataclasses import replace

import pytest
from kit import codes

from magicc.agent.worker import command as program
from magicc.config.load import load_config
from magicc.errors import InputError
from magicc.explain.guards.inspection import Questions, inspect_guards
from magicc.procs.job import Call, Placement, Setup
from magicc.prove.plan import plan

PROGRAM = """
import sys
import torch

@torch.compile(backend="aot_eager")
def prepare(x):
    return x + 1

class Block(torch.nn.Module):
    def forward(self, x):
        return x * float(sys.argv[1]) if x.shape[0] < 20 else x.cos()

block = torch.compile(Block(), backend="aot_eager", dynamic=True)
block(prepare(torch.ones(3, 4)))
open("went on", "w")
"""
THREADED = """
import os, threading, time
import torch
import torch.distributed as dist

assert dist.is_torchelastic_launched() and os.environ["MASTER_PORT"] and not dist.is_initialized()
dist.init_process_group("nccl")
assert (dist.get_rank(), dist.get_world_size()) == (1, 2)

@torch.compile(backend="eager")
def step(x):
    return os._exit(3) if len(x) == 9 else x

for _ in range(3):
    threading.Thread(target=step, args=(torch.ones(3, 4),)).start()
time.sleep(600)
"""


@pytest.fixture
def command(tmp_path):
    def write(program=PROGRAM, region="Block.forward", cwd="the app", run=f"{sys.executable}, serve.py, 2"):
        (tmp_path / "the app").mkdir()
        (tmp_path / "the app/serve.py").write_text(program)
        (tmp_path / "magicc.yaml").write_text(
            f"command: {{run: [{run}], cwd: {cwd}, region: {region}}}\n"
            "device: cpu\nsizes: {n: 2..64}\nfirst: {n: 8}\ninputs: [{shape: [n, 4]}]\n"
        )
        return load_config(tmp_path / "magicc.yaml")

    return write


def test_the_named_region_is_driven_and_the_program_goes_no_further(command, options, tmp_path):
    report = inspect_guards(command(), Questions(), options)
    assert (codes(report), report.coverage.evidence) == (["range"], "proved")
    assert (report.findings[0].witness, report.findings[0].location.line) == ({"n": 20}, 11)
    assert not (tmp_path / "the app/went on").exists()


def test_a_threaded_rank_under_a_shell_is_driven_and_its_crash_is_no_lack_of_memory(command, options, tmp_path):
    config = command(THREADED, region="step", run=f"sh, -c, '{sys.executable} serve.py; sleep 0.5; exit 7'")
    with options.launcher.fork() as worker:
        worker.set_up(Setup(config, cache=str(tmp_path / "cache"), placement=Placement(2, 1)))
        served, died = (worker.call(Call({"n": n}, run="eager")) for n in (8, 9))
    assert served.fault is None
    assert (died.fault.kind, died.fault.is_lack_of_memory) == ("died", False)


def test_a_service_that_waits_for_requests_is_told_to_send_one(command, monkeypatch):
    monkeypatch.setattr(program, "SETUP_SECONDS", 0)
    with pytest.raises(InputError, match=r"(?s)had not called Block.forward.*sends it one"):
        program.start_command(Setup(replace(command("import time\ntime.sleep(600)"), timeout=0.2)))


def test_a_region_that_is_never_called_is_named_with_the_nearest(command, options):
    with pytest.raises(InputError, match=r"(?s)status 0 before it called Blok.forward.*did you mean `Block.forward`"):
        plan(command(region="Blok.forward"), options)


def test_a_program_that_fails_first_shows_its_last_words(command, options):
    with pytest.raises(InputError, match=r"(?s)ended with status 1.*no weights here"):
        plan(command(program="raise OSError('no weights here')"), options)


def test_a_missing_working_folder_is_named(command, options):
    with pytest.raises(InputError, match=r"cannot be started in .*nowhere"):
        plan(command(cwd="nowhere"), options)


def test_a_model_that_takes_its_cache_elsewhere_is_refused(project, options):
    model = "import os\nos.environ['TORCHINDUCTOR_CACHE_DIR'] = 'mine'\ndef build():\n    return torch.sin"
    with pytest.raises(InputError, match="sets TORCHINDUCTOR_CACHE_DIR"):
        plan(project(model, "inputs: [{shape: [4]}]"), options)
