"""Eager leaves any model as it found it, and a failure of magicc's own is never the model's."""

import functools
from collections import OrderedDict

import pytest
import torch
from judging import judged
from torch import nn

from magicc.agent.compare.restore import state_restored
from magicc.errors import CannotRunError, InputError
from magicc.explain.guards.inspection import Questions, inspect_guards


class FrozenDict(OrderedDict):
    """Like the config of a diffusers model."""

    def refuse(self, *_):
        raise TypeError("frozen")

    __delitem__ = update = pop = clear = setdefault = refuse


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.config = FrozenDict(history=[])

    def forward(self, x):
        self.config["history"].append(1)
        self.config[len(self.config)] = 1
        return x * len(self.config["history"]) + len(self.config)


class Slotted:
    __slots__ = ("calls", "total")

    def __init__(self):
        self.total = torch.zeros(3)

    def __call__(self, x):
        self.calls = getattr(self, "calls", 0) + 1
        return self.total.add_(x) * self.calls


def closure():
    calls, total = 0, torch.zeros(3)

    def step(x):
        nonlocal calls
        calls += 1
        return total.add_(x) * calls

    return step


CALLS = 0


def counts_in_a_global(x):
    global CALLS
    CALLS += 1
    return x * CALLS


def draws():
    generator = torch.Generator()
    return lambda x: x + torch.rand(3, generator=generator)


@pytest.mark.parametrize(
    "build",
    [
        Configured,
        Slotted,
        closure,
        draws,
        lambda: counts_in_a_global,
        lambda: Slotted().__call__,
        lambda: Configured().forward,
        lambda: functools.partial(Slotted.__call__, Slotted()),
    ],
)
def test_a_call_is_undone(build):
    model, x = build(), torch.ones(3)
    with state_restored(model):
        first = model(x).clone()
    assert torch.equal(model(x), first)
    assert not torch.equal(model(x), first)


def test_a_large_buffer_is_copied_only_when_it_is_written(monkeypatch):
    monkeypatch.setattr("magicc.agent.compare.restore._COPY_BUDGET", 0)
    model = Slotted()
    with state_restored(model):
        model(torch.ones(3))
    assert not model.total.any()


def test_weights_are_never_written_since_other_workers_share_them():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    versions = [weight._version for weight in model.parameters()]
    with state_restored(model):
        model(torch.randn(4, 3))
    assert not model[1].running_mean.any() and versions == [weight._version for weight in model.parameters()]


def test_a_model_that_writes_its_weights_is_said_to_be_uncompared():
    model = nn.Linear(3, 3)
    model.register_forward_pre_hook(lambda layer, _: (layer.bias.add_(1), None)[1])
    verdict = judged(model, model, lambda: torch.ones(3))
    assert verdict.fault is None and "bias" in verdict.uncompared


@pytest.mark.parametrize(
    ("model", "compiled", "is_compared"),
    [
        (lambda x: x + 1 if torch.rand(()) < 2 else x, lambda x: x + 1, True),
        (lambda x: x + 1 if torch.rand(()) < 2 else x, lambda x: x + 2, False),
        (lambda x: x + torch.rand(3), lambda x: x + torch.rand(3), False),
    ],
)
def test_a_model_that_draws_is_compared_if_its_result_does_not_depend_on_that(model, compiled, is_compared):
    verdict = judged(compiled, model, lambda: torch.ones(3))
    assert (verdict.fault, verdict.uncompared) == (None, None if is_compared else "it draws random numbers")


CONFIG = "inputs: [{shape: [4]}]\ncompile: {backend: eager}"


@pytest.mark.parametrize(
    "broken", ["compare.restore.ModelState.restore", "compare.eager.compare", "worker.subject.read_frame"]
)
def test_a_failure_of_magicc_is_an_internal_error(project, options, broken):
    source = f"""
        import magicc.agent

        def build():
            magicc.agent.{broken} = None
            return lambda x: x.sin()
    """
    with pytest.raises(CannotRunError, match=r"magicc/.*magicc itself failed.*TypeError") as raised:
        inspect_guards(project(source, CONFIG), Questions(), options)
    assert raised.value.code == "internal"


@pytest.mark.parametrize("model", ["lambda x: x.view(3)", "lambda: 0", "torch.mm"])
def test_a_failure_of_the_model_stays_its_own(project, options, model):
    with pytest.raises(InputError, match="the model fails on these inputs") as raised:
        inspect_guards(project(f"def build():\n    return {model}", CONFIG), Questions(), options)
    assert raised.value.code == "user-code"
