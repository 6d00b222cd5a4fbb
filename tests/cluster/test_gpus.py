"""Several GPUs, acted out on the CPU: workers are real, and only what they are told and say of their device is not."""

import os
from dataclasses import replace

import pytest
from bundle import synthetic
from kit import codes

from magicc.bundle.manage.merge import merge
from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Shard
from magicc.errors import CannotRunError
from magicc.procs.gpus import visible_gpus
from magicc.procs.job import Described
from magicc.procs.launcher import Launcher
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import warm
from magicc.serve import fit
from magicc.trace.outcome import Fault, Outcome

TWO_GRAPHS = ("device=cuda", "sizes.n=1..100")


class Machine:
    """A launcher for a machine with these cards. `calls` has the card and the device of each compiled call."""

    def __init__(self, launcher, cards, broken=None, calls=None):
        self.launcher, self.cards, self.broken, self.log = launcher, cards, broken, launcher.log
        self.calls = [] if calls is None else calls

    def seeing(self, names):
        return Machine(self.launcher, {name: self.cards[name] for name in names.split(",")}, self.broken, self.calls)

    def kill_workers(self):
        self.launcher.kill_workers()

    def spawn(self, env):
        return self.fork()

    def fork(self):
        worker, placed = self.launcher.fork(), {}
        set_up, ask, call = worker.set_up, worker.ask, worker.call

        def set_up_on_a_card(setup):
            index = int(setup.config.device.partition(":")[2] or 0)
            if index >= len(self.cards):
                raise CannotRunError("no-device", "no such GPU")
            placed.update(device=f"cuda:{index}", card=list(self.cards)[index])
            built = set_up(replace(setup, config=replace(setup.config, device="cpu"), bundle=None))
            return replace(built, device=placed["device"])

        def describe(job, expected):
            answer = ask(job, expected)
            if expected is Described:
                return Described(replace(answer.environment, device=placed["device"], gpu=self.cards[placed["card"]]))
            return answer

        def noted(job):
            self.calls.append((placed["card"], placed["device"]))
            return Outcome(Fault("died", "SIGSEGV", "")) if placed["card"] == self.broken else call(job)

        worker.set_up, worker.ask, worker.call = set_up_on_a_card, describe, noted
        return worker


@pytest.fixture
def smi(tmp_path, monkeypatch):
    """Make nvidia-smi list these models, as GPU-0 and so on."""

    def install(*models):
        rows = "".join(f"{at}, GPU-{at}, 80000, {model}\n" for at, model in enumerate(models))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return {f"GPU-{at}": model for at, model in enumerate(models)}

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.fixture
def machine(options, smi):
    return lambda *models, broken=None: replace(options, launcher=Machine(options.launcher, smi(*models), broken))


@pytest.mark.parametrize(
    ("models", "env", "index", "expected"),
    [
        ("HHH", {}, 1, [None, "GPU-1,GPU-0,GPU-2", "GPU-0,GPU-2,GPU-1"]),
        ("HHHH", {"CUDA_VISIBLE_DEVICES": "3, 1"}, 0, [None, "1,3"]),
        # CUDA's own order of unlike cards is unknown, so each is named, and a number names none for certain.
        ("AHH", {}, 0, ["GPU-1,GPU-0,GPU-2", "GPU-2,GPU-1,GPU-0"]),
        ("AHH", {"CUDA_VISIBLE_DEVICES": "1,2"}, 0, []),
        ("AHH", {"CUDA_VISIBLE_DEVICES": "1,0,2", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, 0, [None, "2,0,1"]),
        ("HH", {"CUDA_VISIBLE_DEVICES": "MIG-1234"}, 0, []),
        ("HH", {"CUDA_VISIBLE_DEVICES": ""}, 0, []),
    ],
)
def test_each_card_of_the_model_can_be_seen_at_the_index(smi, models, env, index, expected):
    smi(*models)
    assert [names for names, _ in visible_gpus(env).views(index, "H")] == expected


def test_workers_spread_over_like_cards_under_one_index(cheap, machine, tmp_path):
    options = replace(machine("H100", "T4", "H100"), jobs=2)
    assert warm(cheap(*TWO_GRAPHS), tmp_path / "bundle", options).coverage.complete
    assert sorted(options.launcher.calls) == [("GPU-0", "cuda:0"), ("GPU-2", "cuda:0")]


def test_a_launcher_for_other_cards_sets_them_and_ends_with_its_owner(monkeypatch):
    started = []
    monkeypatch.setattr("subprocess.Popen", lambda command, env, **_: started.append(env) or 1 / 0)
    with Launcher({"KEPT": "1"}) as launcher:
        other = launcher.seeing("1,0")
        with pytest.raises(ZeroDivisionError):
            other.prepare()
    assert (started[0]["CUDA_VISIBLE_DEVICES"], started[0]["KEPT"]) == ("1,0", "1")
    with pytest.raises(CannotRunError, match="stopping"):
        other.prepare()


def test_each_listed_index_is_warmed_once_and_validated_or_named(cheap, machine, tmp_path):
    out, options = tmp_path / "bundle", machine("H100", "H100", "H100")
    calls = options.launcher.calls
    warm(cheap(*TWO_GRAPHS, "gpu_indices=[0, 2]"), out, options)
    assert calls == [("GPU-0", "cuda:0")] * 2 + [("GPU-2", "cuda:2")] * 2
    calls.clear()
    warm(cheap(*TWO_GRAPHS, "gpu_indices=[0, 1, 2]"), out, options)
    assert (calls, read_manifest(out).serving.gpu_indices) == ([("GPU-1", "cuda:1")] * 2, (0, 1, 2))

    smaller = machine("H100", "H100")
    report = validate(out, None, (), Sampling(0), smaller)
    assert not report.findings and "cuda:2 was not checked: this machine has no such GPU" in report.notes
    assert smaller.launcher.calls.count(("GPU-1", "cuda:1")) == len(report.checks) / 2


def test_an_index_that_failed_is_not_claimed(cheap, machine, tmp_path):
    config = cheap(*TWO_GRAPHS, "gpu_indices=[0, 1]")
    report = warm(config, tmp_path / "1", machine("H100", "H100", broken="GPU-1"), shard=Shard(1, 2))
    assert codes(report) == ["worker-died"] and "on cuda:1" in report.findings[0].message
    warm(config, tmp_path / "2", machine("H100", "H100"), shard=Shard(2, 2))
    merged = merge([tmp_path / "2", tmp_path / "1"], tmp_path / "whole", ())
    assert merged.coverage.complete is False and read_manifest(tmp_path / "whole").devices == ("cuda:0",)


@pytest.mark.parametrize(("models", "cause"), [(["H100"], "has no cuda:1"), (["H100", "T4"], "different models")])
def test_a_machine_without_the_listed_cards_cannot_warm(cheap, machine, tmp_path, models, cause):
    options = machine(*models)
    with pytest.raises(CannotRunError, match=cause):
        warm(cheap(*TWO_GRAPHS, "gpu_indices=[0, 1]"), tmp_path / "bundle", options)
    assert not options.launcher.calls


def test_load_accepts_a_machine_on_which_any_served_index_fits(tmp_path, monkeypatch):
    built = replace(synthetic.HERE, device="cuda:0", gpu="H100")
    manifest = read_manifest(synthetic.warm(tmp_path / "bundle", environment=built))
    cards = {"cuda:0": "T4", "cuda:1": "H100"}
    monkeypatch.setattr(fit, "describe_environment", lambda device: replace(built, device=device, gpu=cards[device]))
    with pytest.raises(CannotRunError, match="the GPU is T4"):
        fit.require_environment(tmp_path, manifest, [])
    fit.require_environment(tmp_path, replace(manifest, serving=replace(manifest.serving, gpu_indices=(0, 1))), [])


@pytest.mark.gpu
def test_real_indices(cheap, options, tmp_path):
    count = len(visible_gpus(os.environ).cards)
    real = (*TWO_GRAPHS, "compile.backend=inductor", "sizes.n=2..200")
    with pytest.raises(CannotRunError, match=f"has no cuda:{count}"):
        warm(cheap(*real, f"gpu_indices=[0, {count}]"), tmp_path / "bundle", options)
    warm(cheap(*real, f"gpu_indices={list(range(count))}"), tmp_path / "bundle", replace(options, jobs=None))
    report = validate(tmp_path / "bundle", None, (), Sampling(2), options)
    assert (report.findings, report.notes, report.counts.missed) == ((), (), False)
