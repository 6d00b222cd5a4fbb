"""What a whole model's package would get wrong is refused. The exported program stands in for the package."""

import dataclasses
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from magicc.agent import export
from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.export import ExportError, _Flat
from magicc.dynamo.portable.objects import UnportableError
from magicc.dynamo.portable.state import ProcessState
from magicc.errors import MagiccError
from magicc.procs.job import Export
from magicc.serve.native import model as native
from magicc.serve.native.records import Index

X, Y = torch.ones(2), torch.zeros(2)


@pytest.fixture
def serve(monkeypatch):
    def build(call, flat, *_):
        program = torch.export.export(_Flat(call), (flat,), strict=False).module()
        monkeypatch.setattr(native, "PackageRunner", lambda *_: program)
        return []

    def served(model, /, *args, **kwargs):
        package = export._export(Export({}, (), False, "unbuilt.pt2"), model, Arguments(args, kwargs), "cpu", {})
        return native.NativeModel(model, Index((package,)), Path(), "cpu", None)

    monkeypatch.setattr(export, "build_package", build)
    with torch.no_grad():
        yield served


@torch.compiler.allow_in_graph
def opaque(x):
    return x * 2


class Rebinding(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.ones(2))

    def forward(self, x):
        y = x * self.steps
        self.steps.data = self.steps + 1
        return y


@dataclasses.dataclass
class Labelled:
    y: torch.Tensor

    def __post_init__(self):
        self.label = "plain"


@dataclasses.dataclass
class Doubled:
    y: torch.Tensor

    def __post_init__(self):
        self.y = self.y * 2


def relabelled(x):
    output = Labelled(x * 2)
    output.label = "scaled"
    return output


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (lambda x: opaque(x) + 1, "calls opaque, whose code has no guards"),
        (Rebinding(), "a call changes steps"),
        (relabelled, "Labelled that its fields alone"),
        (lambda x: Doubled(x), "Doubled that its fields alone"),
        (lambda x: x * 2 if torch.compiler.is_dynamo_compiling() else x, "asks is_dynamo_compiling"),
        (lambda x: x * 2 if torch.compiler.is_exporting() else x, "asks is_exporting"),
    ],
)
def test_it_is_not_exported(serve, model, why):
    with pytest.raises((ExportError, UnportableError), match=why):
        serve(model, X)


def test_an_output_that_its_fields_make_again_is_served(serve):
    output = serve(lambda x: Labelled(x * 2 if torch.compiler.is_compiling() else x + x), X)(X)
    assert torch.equal(output.y, X * 2) and output.label == "plain"


def test_only_keywords_that_the_model_names_may_move(serve):
    served = serve(lambda first, **rest: torch.cat([first, *rest.values()]), first=X + 1, a=X, b=Y)
    assert served(a=X, b=Y, first=X + 1).tolist() == [2, 2, 1, 1, 0, 0]
    with pytest.raises(MagiccError, match="not in that order"):
        served(first=X + 1, b=Y, a=X)


def test_an_argument_must_be_as_bare_as_it_was_traced(serve):
    def model(x):
        return x * getattr(x, "scale", 2.0) * (3 if x.requires_grad else 1)

    served, marked, scaled = serve(model, X), X.clone(), X.clone()
    torch._dynamo.mark_dynamic(marked, 0)
    scaled.scale = 5.0
    assert torch.equal(served(marked), X * 2)
    with pytest.raises(MagiccError, match="attributes of its own"):
        served(scaled)
    with pytest.raises(MagiccError, match="requires grad"):
        served(X.clone().requires_grad_())
    with pytest.raises(ExportError, match="has the attribute scale"):
        serve(model, scaled)


def test_a_change_to_the_process_after_the_first_call_is_noticed(serve, monkeypatch):
    served = serve(lambda x: x.sigmoid(), X)
    assert torch.equal(served(X.clone().requires_grad_()), X.sigmoid())
    with FlopCounterMode(display=False), pytest.raises(MagiccError, match="TorchDispatchMode"):
        served(X)
    with monkeypatch.context() as patch, pytest.raises(MagiccError, match="replaced tensor methods"):
        patch.setattr(torch.Tensor, "sigmoid", lambda x: x * 7)
        served(X)
    assert torch.equal(served(X), X.sigmoid())


def test_a_process_group_that_starts_later_is_noticed():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    state = ProcessState()
    assert state.is_current()
    torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    try:
        assert not state.is_current() and ProcessState().is_current()
    finally:
        torch.distributed.destroy_process_group()
