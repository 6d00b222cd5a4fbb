"""Rounding passes with no tolerance, a fault does not, and every kind of output is looked at."""

import copy
import dataclasses
import threading
from types import SimpleNamespace

import pytest
import torch
from judging import judged
from kit import codes
from torch import nn

from magicc.explain.guards.inspection import Questions, inspect_guards
from magicc.prove.orders import Probe
from magicc.prove.verdicts import Sent, check_of, notes_on
from magicc.report.wording import format_served
from magicc.trace.outcome import Outcome

WIDTH, DEPTH = 64, 24
HALVES = [torch.bfloat16, torch.float16]


@pytest.fixture(autouse=True)
def one_thread():
    """Thousands of tiny operators crawl when their threads must wait for a core."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.mix, self.up = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.down = nn.Linear(2 * WIDTH, WIDTH)
        self.scale = 1.0

    def forward(self, x):
        x = x + nn.functional.scaled_dot_product_attention(*self.mix(self.norm(x)).chunk(3, -1), is_causal=True)
        return x + self.scale * self.down(nn.functional.silu(self.up(self.norm(x))))


def deep(dtype):
    torch.manual_seed(0)
    return nn.Sequential(*(Block() for _ in range(DEPTH))).to(dtype)


def fused(model):
    """As a compiler's kernels do, it rounds far less often than eager."""
    wide = copy.deepcopy(model).float()

    def run(x):
        for block in wide:
            x = block(x.float()).to(x.dtype)
        return x

    return wide, run


def request(dtype, length=24):
    return lambda: torch.randn(2, length, WIDTH, generator=torch.Generator().manual_seed(1)).to(dtype)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("length", [1, 24])
def test_rounding_passes_in_a_deep_model(dtype, length):
    model = deep(dtype)
    weights = copy.deepcopy(model.state_dict())
    verdict = judged(fused(model)[1], model, request(dtype, length))
    assert (verdict.fault, verdict.uncompared, verdict.unjudged) == (None, None, ())
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_given_tolerance_is_held_to():
    model = deep(torch.bfloat16)
    assert judged(fused(model)[1], model, request(torch.bfloat16), rtol=0.01, atol=0.05).fault


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("fault", ["wrong row", "dropped term", "stale constant"])
def test_a_fault_fails_in_a_deep_model(dtype, fault):
    model = deep(dtype)
    wide, run = fused(model)
    if fault == "wrong row":
        wide[3].register_forward_hook(lambda _, __, y: torch.cat([y[:, :-1], y[:, -2:-1]], 1))
    elif fault == "dropped term":
        wide[11].down.bias = None
        wide[11].mix.bias = None
    else:
        wide[11].scale = 0.5
    found = judged(run, model, request(dtype)).fault
    assert found.name == "wrong value" and "float32 run" in found.evidence and found.enough_atol is None


@pytest.mark.parametrize(("factor", "name"), [(1.0, None), (1.25, "wrong gradient")])
def test_gradients_are_judged_in_the_same_way(factor, name):
    model = deep(torch.bfloat16)[:4]

    def compiled(x):
        weights = {key: weight.float() for key, weight in model.named_parameters()}
        weights["1.up.weight"].register_hook(lambda gradient: gradient * factor)
        return torch.func.functional_call(model, weights, x.float()).bfloat16()

    verdict = judged(compiled, model, request(torch.bfloat16), "train")
    assert (verdict.fault and verdict.fault.name) == name and not verdict.unjudged


@dataclasses.dataclass
class Record:
    value: object


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Cache:
    def __init__(self, value):
        self.layers = [SimpleNamespace(keys=value, owner=self)]

    def __call__(self):
        return self.layers


@pytest.mark.parametrize(
    "wrap",
    [
        torch.Tensor.numpy,
        torch.Tensor.tolist,
        torch.Tensor.to_sparse,
        Record,
        Slotted,
        Cache,
        lambda y: y.numpy().sum(),
        lambda y: y.numpy().astype(str),
        lambda y: y.long(),
        lambda y: {int(y[0])},
        lambda y: (each for each in y),
    ],
)
def test_every_kind_of_output_is_compared(wrap):
    right, wrong = (judged(lambda x, by=by: wrap(x + by), wrap, lambda: torch.ones(40)) for by in (0, 1))
    assert (right.fault, right.unjudged) == (None, ())
    assert wrong.fault.name == "wrong value"


def test_an_array_that_is_changed_in_place_is_compared():
    assert judged(lambda x: x.fill(2), lambda x: None, lambda: torch.ones(3).numpy()).fault.is_stray_write


def test_a_value_that_cannot_be_read_is_not_said_to_match():
    def model(x):
        return x, threading.Lock()

    unjudged = judged(model, model, lambda: torch.ones(3)).unjudged
    assert unjudged == ("output[1]: it is a lock, whose content is hidden",)
    sent = Sent("smallest first", Probe({}, "inference", "first", "True", ()), Outcome(unjudged=unjudged))
    check = check_of(sent)
    assert not check.compared and check.unjudged == unjudged
    assert "0 matched eager" in format_served([check]) and unjudged[0] in notes_on([sent])[0]


def test_a_wrong_array_from_a_compiled_function_is_a_finding(project, options):
    source = "def build():\n    return lambda x: (x + 100 * torch.compiler.is_compiling()).numpy()"
    report = inspect_guards(project(source, "inputs: [{shape: [4]}]\ncompile: {backend: eager}"), Questions(), options)
    assert codes(report) == ["mismatch"] and "by up to 100" in report.findings[0].seen
