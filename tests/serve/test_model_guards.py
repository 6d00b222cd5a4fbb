"""A package's conditions are Dynamo's guards. Nothing here builds one: `random_models.py` can."""

import copy
import inspect
import pickle
import random
import sys
import types
from pathlib import Path

import pytest
import torch
from random_models import SPECIAL, X, checks_alone, checks_of_a_frame, draw, trial
from torch import nn

from magicc.bundle.manifest import read_manifest
from magicc.bundle.native import advice_on_native, read_index
from magicc.doctor.checks import _old_bundles
from magicc.dynamo.portable.guards import Match
from magicc.dynamo.portable.model_guards import trace_guards
from magicc.dynamo.portable.objects import MismatchError, UnportableError
from magicc.dynamo.portable.state import ProcessState
from magicc.serve.native.state import ModelGuards
from magicc.serve.stand_in import stand_in


@pytest.mark.parametrize("seed", range(3 * len(SPECIAL)))
@pytest.mark.parametrize("build", [checks_alone, checks_of_a_frame])
def test_a_changed_model_gets_eagers_result_or_a_refusal(build, seed, tmp_path):
    assert trial(draw(seed), tmp_path, build) in ("refused", "right")


class Holder:
    flag = False


def writing(statement):
    scope = vars(sys.modules.setdefault("writing_model", types.ModuleType("writing_model")))
    scope |= {"random": random, "holder": Holder(), "items": [], "table": {}}
    exec(f"def model(x):\n    global count\n    {statement}\n    return x + 1", scope)
    return scope["model"], scope


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("holder.scores = x.sum()", "a call changes writing_model.holder.scores"),
        ("holder.flag = True", "a call changes writing_model.holder.flag"),
        ("items.append(1)", "a call changes writing_model.items"),
        ("table['k'] = 1", "a call changes writing_model.table"),
        ("count = 1", "a call changes writing_model.count"),
        ("x = x * random.uniform(0, 1)", "Python's `random`"),
        ("print(1)", "cannot trace it whole"),
    ],
)
def test_a_side_effect_that_a_package_would_drop_is_refused(statement, why):
    with pytest.raises(UnportableError, match=why):
        trace_guards(writing(statement)[0], (X,), {}, [X])


@pytest.mark.parametrize(
    ("statement", "why"),
    [
        ("x = x * [len(name) for name in names][0]", "the set writing_model.names, whose order differs"),
        ("x = x * (hash('text') % 5)", r"hash\(\), which differs|cannot trace it whole"),  # 2.11 does not trace it
    ],
)
def test_what_differs_by_the_hash_seed_is_not_saved(statement, why, monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    model, scope = writing(statement)
    scope["names"] = {"a", "bb"}
    with pytest.raises(UnportableError, match=why):
        trace_guards(model, (X,), {}, [X])


@pytest.mark.skipif(torch.__version__ < "2.13", reason="Dynamo does not trace find_spec")
def test_a_package_that_was_absent_must_be_absent(tmp_path, monkeypatch):
    model, scope = writing("x = x if importlib.util.find_spec('late_package') is None else -x")
    exec("import importlib.util", scope)
    guards = trace_guards(model, (X,), {}, [X])
    (tmp_path / "late_package.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MismatchError, match="find_spec"):
        Match(guards, {"model": model}, {}, None)
    trace_guards(model, (X,), {}, [X])


def test_a_flag_that_is_set_and_reset_must_start_as_it_ends():
    model, scope = writing("holder.flag = True; holder.flag = False")
    guards = trace_guards(model, (X,), {}, [X])
    scope["holder"].flag = True
    with pytest.raises(MismatchError, match=r"holder\.flag is True here and False"):
        Match(guards, {"model": model}, {}, None)


def test_the_state_of_the_process_counts_but_not_its_threads_or_inference_mode():
    model = nn.Linear(6, 2)
    guards = trace_guards(model, (X,), {}, [X, *model.parameters()])
    assert "num threads" not in guards["state"]
    with torch.inference_mode():
        Match(guards, {"model": model.requires_grad_(False)}, {}, ProcessState())
    with torch.no_grad(), torch.device("meta"), pytest.raises(MismatchError, match="function mode is DeviceContext"):
        Match(guards, {"model": model}, {}, ProcessState())


def test_a_variable_of_the_environment_is_not_stored(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "hunter2")
    model, scope = writing("x = x * len(os.environ['SERVICE_TOKEN'])")
    exec("import os", scope)
    guards = trace_guards(model, (X,), {}, [X])
    assert "hunter2" not in repr(guards) and b"hunter2".hex() not in repr(guards)
    monkeypatch.setenv("SERVICE_TOKEN", "other")
    with pytest.raises(MismatchError, match="SERVICE_TOKEN"):
        Match(guards, {"model": model}, {}, None)


class Registered(nn.Module):
    def __init_subclass__(cls, *, name):
        super().__init_subclass__()

    def generate(self, x):
        return self(self.forward(x))


class Generator(Registered, name="generator"):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(6, 6)

    def forward(self, x, mask=None):
        return self.mix(x)

    def generate(self, x):
        return super().generate(x)


def test_a_loaded_model_is_the_model_and_its_methods_reach_what_serves_it():
    model = Generator()
    served = stand_in(model, torch.neg)
    assert isinstance(served, Generator) and type(served).__name__ == "Generator" and served.eval() is served
    assert torch.equal(served.generate(X), X) and not torch.equal(model.generate(X), X)
    assert served.state_dict().keys() == model.state_dict().keys() and not model.training
    assert list(inspect.signature(served.forward).parameters) == ["x", "mask"]
    assert torch.equal(nn.Sequential(served)(X), -X)
    served.mix = nn.Identity()
    assert torch.equal(model(X), X)
    inner = served.forward
    served.forward = lambda x: inner(x) * 2
    assert torch.equal(served(X), -2 * X) and torch.equal(model(X), X)


def test_stored_methods_and_those_of_a_callable_object_reach_it_too():
    class Pipeline:
        def __call__(self, x):
            return x

        def run(self, x):
            return self(x)

    model = Generator()
    model.step, model.twice = model.forward, model.generate
    served = stand_in(model, torch.neg)
    assert torch.equal(served.step(X), -X) and torch.equal(served.twice(X), X)
    assert torch.equal(stand_in(Pipeline(), torch.neg).run(X), -X)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_compiled_model_can_be_copied(duplicate):
    model = Generator()
    twin = duplicate(stand_in(model, torch.compile(model, backend="eager")))
    twin.mix = nn.Identity()
    assert torch.equal(twin.generate(X), X) and isinstance(model.mix, nn.Linear)


def test_packages_of_the_first_release_are_served_with_advice_and_notice_a_later_patch():
    bundle = Path(__file__).parents[1] / "samples/release_0.1.0/bundle"
    assert [each.status for each in _old_bundles([bundle])] == ["warning"]
    assert "no guards" in advice_on_native(bundle, read_manifest(bundle))

    class Old(nn.Module):
        def forward(self, x):
            return x

    guards = ModelGuards(Old(), read_index(bundle / "native").packages[0])
    assert guards.difference() is None
    Old.forward = lambda self, x: -x
    assert guards.difference() == "forward has changed since the model was loaded"


def test_guards_on_dynamos_own_builtins_are_left_out_so_that_a_start_need_not_import_it():
    def model(x):
        return sum(part * at for at, part in enumerate(iter(x.split(2))))

    assert "torch._dynamo" not in repr(trace_guards(model, (X,), {}, [X]))


@pytest.mark.parametrize("asks", [torch.compiler.is_exporting, torch.compiler.is_dynamo_compiling])
def test_what_only_exports_branch_reads_is_guarded(asks):
    class Net(nn.Module):
        if_true, if_false = 2.0, 2.0

        def forward(self, x):
            return x * (self.if_true if asks() else self.if_false)

    model = Net()
    saved = trace_guards(model, (X,), {}, [X])
    name = "if_true" if asks is torch.compiler.is_exporting else "if_false"
    setattr(Net, name, 3.0)
    with torch.no_grad(), pytest.raises(MismatchError, match=name):
        Match(saved, {"model": model}, {}, ProcessState())


def test_an_address_that_a_table_lacks_is_not_saved():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.holder, self.skipped = Holder(), {}

        def forward(self, x):
            return x if id(self.holder) in self.skipped else x * 2

    with pytest.raises(UnportableError, match=r"id\(\) of model.holder"):
        trace_guards(Net(), (X,), {}, [X])
