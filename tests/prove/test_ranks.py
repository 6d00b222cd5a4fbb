"""Models with collectives in the graph."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from forking import forking
from kit import CONFIGS, codes, magicc

from magicc.bundle.manifest import read_manifest
from magicc.cluster.torchrun import RankLostError, Ranks
from magicc.config.load import from_document, load_config
from magicc.errors import CannotRunError, InputError
from magicc.explain.guards.inspection import Questions, inspect_guards
from magicc.procs.job import Call, Placement, Setup
from magicc.prove.plan import plan
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import warm
from magicc.shapes.range import Range
from magicc.trace.outcome import Counts, Fault, Outcome

GATHER = """
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives

def build():
    scale = dist.get_rank() + 1
    return lambda x: collectives.all_gather_tensor(x.sum(0, keepdim=True) * scale, 0, dist.group.WORLD)
"""
RANGE = """
sizes: {tokens: 3..32}
context_parallel: {sizes: [2], over: [tokens], collectives: true}
inputs: [{shape: [tokens, 4]}]
compile: {dynamic: true, backend: aot_eager}
"""


@pytest.fixture(scope="module")
def ulysses(tmp_path_factory, options):
    config = load_config(CONFIGS / "ulysses.yaml", ["device=cpu", "sizes.tokens=4..64"])
    return warm(config, tmp_path_factory.mktemp("ranks") / "bundle", options)


def test_ranks_share_a_graph_where_the_key_allows(ulysses):
    assert (ulysses.coverage.evidence, ulysses.coverage.complete, ulysses.coverage.graphs) == ("proved", True, 1)
    assert sorted(point["rank"] for point in ulysses.points) == [0, 1]
    assert ulysses.counts.graph_compiles == 1


def test_real_ranks_of_unequal_size_compile_nothing_and_match_eager(ulysses, options):
    report = validate(Path(ulysses.bundle), None, [], Sampling(3, real_ranks="auto"), forking(options))
    assert not report.findings
    assert replace(report.counts, traces=0) == Counts()
    real = [check for check in report.checks if check.order == "2 real ranks, gloo"]
    assert {(check.status, check.compared) for check in real} == {("hit", True)}
    assert {check.point["tokens"] % 2 for check in real} == {0, 1}
    assert not any(check.compared for check in report.checks if check not in real)
    assert "SignalException" not in Path(report.log).read_text()


def test_cp_groups_inside_a_larger_world_hit_and_each_runs_on_its_own_ranks(ulysses, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", 4, Path(__file__).with_name("command") / "two_by_two.py", CONFIGS]
    run = ["run", "--bundle", ulysses.bundle, "--strict", "--report", tmp_path / "report.json"]
    done = magicc(*run, "--", *command, GLOO_SOCKET_IFNAME="lo")
    assert done.returncode == 0 and done.stdout.count("matches eager") == 4, done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["hits"], report["misses"]) == (4, [])


def test_real_ranks_on_which_nothing_fits_are_not_clean(ulysses, options, monkeypatch):
    def run_out(ranks, calls, seconds):
        raise RankLostError(1, Fault("out-of-memory", "OutOfMemoryError", ""))

    monkeypatch.setattr("magicc.prove.validate._send", lambda *_: [])
    monkeypatch.setattr(Ranks, "set_up", lambda ranks, setup: None)
    monkeypatch.setattr(Ranks, "call", run_out)
    report = validate(Path(ulysses.bundle), None, [], Sampling(0, real_ranks="auto"), forking(options))
    assert codes(report) == ["out-of-memory"]
    assert any(note.startswith("skipped on real ranks") for note in report.notes)


def test_nccl_without_gpus_is_not_reported_as_clean(ulysses, options):
    assert read_manifest(Path(ulysses.bundle)).fingerprint.environment.device == "cpu"
    with pytest.raises(CannotRunError, match="NCCL needs a GPU for each of 2 ranks"):
        validate(Path(ulysses.bundle), None, [], Sampling(0, real_ranks="nccl"), options)


def test_real_ranks_need_a_config_with_ranks(tmp_path, options):
    bundle = shutil.copytree(Path(__file__).parents[1] / "samples/bundle_1", tmp_path / "bundle")
    with pytest.raises(InputError, match="needs a config with ranks"):
        validate(bundle, None, ["context_parallel=null", "first=null"], Sampling(0, real_ranks="auto"), options)


def test_every_rank_of_every_world_size_is_planned_apart(project, options):
    report = plan(project(GATHER, RANGE, "context_parallel.sizes=[1, 2]", "sizes.tokens=4..32"), options)
    assert sorted((point["cp"], point["rank"]) for point in report.points) == [(1, 0), (2, 0), (2, 1)]
    assert (report.coverage.evidence, report.coverage.complete) == ("proved", True)


def test_the_default_budget_is_for_each_rank_and_a_given_one_for_all(project):
    sizes = "context_parallel.sizes=[1, 2, 4, 8]"
    assert project(GATHER, RANGE, sizes).max_graphs == 15 * 64
    assert project(GATHER, RANGE, sizes, "max_graphs=64").max_graphs == 64
    assert project(GATHER, RANGE, sizes, "context_parallel.collectives=false").max_graphs == 64


def test_a_request_that_compiles_on_one_rank_only_is_reported(project, options):
    report = inspect_guards(project(GATHER, RANGE, "first={tokens: 16}"), Questions(), options)
    assert sorted(codes(report)) == ["uneven-compile", "zero-one"]
    (uneven,) = (finding for finding in report.findings if finding.code == "uneven-compile")
    assert uneven.witness == {"tokens": 3, "cp": 2, "rank": 1}
    assert uneven.seen == "a compile on rank 1, and none on rank 0"


def test_an_inputs_function_gets_the_shares_of_every_rank(project, options):
    model = """
    def build():
        return lambda x, whole: x.new_ones(whole).sum() + x

    def make(tokens, ranks):
        return torch.randn(tokens), sum(each["tokens"] for each in ranks)
    """
    config = project(model, RANGE, "inputs=model.py:make", "sizes.tokens=4..32")
    assert Range(config).local_sizes({"tokens": 7, "cp": 2, "rank": 1})["tokens_on_rank0"] == 4
    report = plan(config, options)
    assert (report.coverage.evidence, report.coverage.complete, len(report.points)) == ("proved", True, 2)


@pytest.mark.parametrize(
    ("mishap", "seconds", "name"),
    [("os._exit(3)", 600, "rank 1 died"), ("time.sleep(600)", 3, "rank 1 hung")],
)
def test_a_lost_rank_is_named(project, tmp_path, mishap, seconds, name):
    model = f"""
    import os, time
    import torch.distributed as dist

    def build():
        dist.init_process_group("nccl")
        group = dist.new_group(backend="nccl")

        def step(x):
            if dist.get_rank() == 1 and len(x) == 4:
                {mishap}
            dist.all_reduce(x, group=group)
            return x
        return step
    """
    config = project(model, RANGE)

    def calls(tokens):
        return [
            Call(Range(config).local_sizes({"tokens": tokens, "cp": 2, "rank": rank}), run="eager") for rank in range(2)
        ]

    with Ranks([Placement(2, rank, "gloo") for rank in range(2)], {}, tmp_path / "log") as ranks:
        ranks.set_up(Setup(config))
        assert ranks.call(calls(6), 600) == [Outcome()] * 2
        with pytest.raises(RankLostError) as lost:
            ranks.call(calls(8), seconds)
    assert (lost.value.rank, lost.value.fault.name) == (1, name)


def test_ddp_trains_in_a_fake_group(tmp_path, options):
    (tmp_path / "program.py").write_text("""
import torch
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

class Net(torch.nn.Linear):
    def forward(self, x):
        return x @ self.weight

def build():
    model = torch.nn.parallel.DistributedDataParallel(Net(4, 4, bias=False))
    model.register_comm_hook(None, fp16_compress_hook)
    compiled = torch.compile(model, backend="eager", dynamic=True)
    return lambda batch: compiled(torch.ones(batch, 4)).sum().backward()
""")
    parallel = {"sizes": [2], "over": ["batch"], "collectives": True}
    document = {"program": "program.py:build", "sizes": {"batch": [4, 6]}, "context_parallel": parallel}
    report = plan(from_document(document | {"device": "cpu"}, tmp_path, "ddp"), options)
    assert (report.coverage.complete, report.findings) == (True, ())
    assert sorted(point["rank"] for point in report.points) == [0, 1]
