"""A proof and an "up to date" are earned: state that requests change, and files that the model is built from."""

import json
import math
from dataclasses import replace

import pytest
import torch
from kit import codes

from magicc.bundle.manage.key import key
from magicc.procs.job import Call
from magicc.prove.plan import plan
from magicc.prove.planner import Planner
from magicc.prove.session import open_session
from magicc.prove.warm import Reuse, warm

CONFIG = """
    sizes: {n: 2..64}
    inputs: [{shape: [n, 4]}]
    compile: {dynamic: true, fullgraph: true, backend: eager}
"""
STATEFUL = """
class Holder:
    flag = False

LONG = False

def build():
    seen = False

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.flag, self.held, self.table, self.log, self.last = False, Holder(), {{"flag": False}}, [], None
            self.register_buffer("scale", torch.ones(1))

        def forward(self, x):
            global LONG
            nonlocal seen
            if x.shape[0] > 32:
                {write}
                return x.cos()
            return x.sin() if {read} else x.exp()

    return Net()
"""


@pytest.mark.parametrize(
    ("write", "read", "name"),
    [
        ("self.flag = True", "self.flag", "flag"),
        ("self.held.flag = True", "self.held.flag", "flag"),
        ("self.table['flag'] = True", "self.table['flag']", "flag"),
        ("self.last = x", "self.last is None", "last"),
        ("self.extra = 1", "hasattr(self, 'extra')", "extra"),
        ("LONG = True", "LONG", "LONG"),
        ("seen = True", "seen", "seen"),
    ],
)
def test_a_guard_on_state_that_another_request_writes_costs_the_proof(project, options, write, read, name):
    coverage = plan(project(STATEFUL.format(write=write, read=read), CONFIG), options).coverage
    assert coverage.evidence == "sampled" and coverage.complete is not True
    assert f"changes `{name}`" in coverage.reason


@pytest.mark.parametrize(
    ("write", "read"),
    [
        ("self.table['long'] = 1", "len(self.table) > 1"),
        ("self.log.append(1)", "self.log"),
        ("self.scale = torch.ones(2)", "len(self.scale) > 1"),
    ],
)
def test_a_write_that_fails_its_own_guard_is_a_finding(project, options, write, read):
    report = plan(project(STATEFUL.format(write=write, read=read), CONFIG), options)
    assert codes(report) == ["unstable-guards"] and report.coverage.complete is False


@pytest.mark.parametrize("write", ["self.last = x", "self.flag = True; self.flag = False", "self.scale.add_(1)"])
def test_a_write_that_no_guard_can_see_keeps_the_proof(project, options, write):
    coverage = plan(project(STATEFUL.format(write=write, read="self.flag"), CONFIG), options).coverage
    assert (coverage.evidence, coverage.complete) == ("proved", True)


def test_a_rerun_follows_what_the_model_was_built_from(project, options, tmp_path):
    source = """
        import json, os, pathlib
        HERE = pathlib.Path(__file__).parent

        class Net(torch.nn.Module):
            def forward(self, x):
                return x.t() if self.settings["transpose"] else x[None]

        def build():
            net = Net()
            net.settings = json.loads((HERE / "config.json").read_text())
            net.weight = torch.nn.Parameter(torch.load(HERE / "weights.pt"))
            net.depth = (HERE / "depth").stat().st_size  # as a reader outside Python would, it opens nothing
            (HERE / "written").write_text(str(os.getpid()))
            (HERE / "written").read_text()
            return net
    """
    settings, depth = tmp_path / "config.json", tmp_path / "depth"
    settings.write_text(json.dumps({"transpose": True}, indent=1))
    depth.write_text("1")
    torch.save(torch.ones(4), tmp_path / "weights.pt")
    config = project(source, CONFIG)

    def rerun():
        report = warm(config, tmp_path / "bundle", options)
        return "unchanged" if report.unchanged else " ".join(report.notes)

    rerun()
    first_key = key(config, options).key
    torch.save(torch.zeros(4), tmp_path / "weights.pt")
    for file in (settings, tmp_path / "model.py"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert (rerun(), key(config, options).key) == ("unchanged", first_key)
    settings.write_text(json.dumps({"transpose": False}))
    assert "because config.json changed" in rerun()
    assert key(config, options).key != first_key
    depth.write_text("12")
    assert "because the model's structure changed" in rerun()


def test_each_first_request_finds_the_model_as_it_was_built(project, options):
    source = """
        class Net(torch.nn.Module):
            is_set_up = False

            def forward(self, x):
                x = x.sin()
                if not self.is_set_up:
                    self.set_up()
                return x.cos()

            @torch.compiler.disable
            def set_up(self):
                self.is_set_up = True

        def build():
            return Net()
    """
    config = project(source, CONFIG.replace("fullgraph: true, ", ""))
    with open_session(config, options) as session, session.spread_pool(session.setup()) as pool:
        names = [
            [frame.name for frame in pool.call(Call({"n": n}, "inference", first=True, read_frames=True)).frames]
            for n in (4, 5)
        ]
    assert len(names[0]) == 2 and names[1] == names[0]


def test_state_that_is_written_between_graphs_costs_the_proof(project, options):
    source = """
        class Net(torch.nn.Module):
            is_long = False

            def forward(self, x):
                x = x.sin() if self.is_long else x.cos()
                self.note(x)
                return x + 1

            @torch.compiler.disable
            def note(self, x):
                if len(x) == 64:
                    self.is_long = True

        def build():
            return Net()
    """
    coverage = plan(project(source, CONFIG.replace("fullgraph: true, ", "")), options).coverage
    assert coverage.evidence == "sampled" and "self.is_long" in coverage.reason


@pytest.mark.parametrize("has_seed", [False, True])
def test_a_rerun_makes_the_checks_that_the_budget_left_out(project, options, tmp_path, monkeypatch, has_seed):
    source = """
        def build():
            return torch.nn.ReLU()

        def make(n):
            return (torch.randn(n, 4),)
    """
    config = project(source, CONFIG.replace("[{shape: [n, 4]}]", "model.py:make"))
    if has_seed:  # a finished bundle of a part of the range, which says nothing of the rest
        part = replace(config, sizes=(replace(config.sizes[0], high=8),))
        assert warm(part, tmp_path / "seed", options).coverage.evidence == "proved"
    seeded = Reuse(seeds=lambda session: [tmp_path / "seed"] * has_seed)
    checks, reuses = [], Planner._reuses
    monkeypatch.setattr(Planner, "_reuses", lambda *args: checks.append(args) or reuses(*args))

    def rerun(deadline, **more):
        checks.clear()
        report = warm(config, tmp_path / "bundle", replace(options, deadline=deadline), **more)
        return report.coverage.evidence, bool(checks)

    assert [rerun(-math.inf), rerun(math.inf, reuse=seeded), rerun(math.inf)] == [
        ("sampled", False),
        ("proved", True),
        ("proved", False),
    ]
