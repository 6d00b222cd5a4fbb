"""One real package, built once, for a model that uses every kind of argument and output."""

import json
import shutil
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from forking import forking
from kit import environment

from magicc.bundle.native import read_index
from magicc.config.load import load_config
from magicc.errors import MagiccError
from magicc.procs.job import Export, Exported
from magicc.prove.session import open_session
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import warm
from magicc.serve.native.model import NativeModel
from magicc.serve.stand_in import stand_in

MODEL = """
import dataclasses
import torch
from scaling import scaled

@dataclasses.dataclass
class Output:
    parts: list
    extra: dict
    unused: None = None

class Settings:
    def __init__(self, **values):
        vars(self).update(values)

class Model(torch.nn.Module):
    floor = -99

    def __init__(self, width=4):
        super().__init__()
        self.proj = torch.nn.Linear(4, width)
        self.gain = torch.nn.Parameter(torch.ones(width))
        self.shift, self.loaded_from = 0.5, "here"
        self.settings = Settings(inner=Settings(scale=1.5))
        self.eval()

    def forward(self, x, counts, offset, loud=False):
        x = x.clamp(min=self.floor) * self.settings.inner.scale
        first, second = torch.split(scaled(self.proj(x)) * self.gain + self.shift, counts)
        return Output([first + offset, second * (9 if loud else 1)], {"rows": len(second), "kind": "split"})
"""
CONFIG = """
model: native_model.py:Model
device: cpu
sizes: {a: 0..40, b: 0..40, offset: 2..9}
where: a + b >= 1
inputs: {x: {shape: [a + b, 4]}, counts: [a, b], offset: offset}
compile: {dynamic: true, fullgraph: true}
settings: {torch.fx.experimental._config.backed_size_oblivious: true}
"""
SERVICE = """
import json, sys, warnings
import torch, magicc
from native_model import Model

torch.manual_seed(7)
model = Model()
served = magicc.load(sys.argv[1], model)

def matches(rows, counts):
    request = dict(x=torch.randn(rows, 4), counts=counts, offset=3)
    with torch.no_grad():
        return all(map(lambda a, b: torch.allclose(a, b, atol=1e-5), served(**request).parts, model(**request).parts))

seen = {"inside": matches(5, [2, 3])}
seen["imported"] = [name for name in ("torch._dynamo", "torch._inductor", "triton", "sympy") if name in sys.modules]
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    seen["outside"] = matches(50, [45, 5]) and matches(60, [55, 5])
seen["warnings"] = [str(each.message) for each in caught if "native" in str(each.message)]
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("native")
    files = {"native_model.py": MODEL, "scaling.py": "def scaled(x):\n    return 2 * x\n", "magicc.yaml": CONFIG}
    for name, text in (files | {"service.py": SERVICE}).items():
        (folder / name).write_text(text)
    report = warm(load_config(folder), folder / "bundle", options, native=True)
    assert (report.native.packages, report.native.coverage.evidence, report.native.coverage.complete) == (
        1,
        "proved",
        True,
    )
    return folder


@pytest.fixture
def model(home, monkeypatch):
    monkeypatch.syspath_prepend(home)
    torch.manual_seed(1)
    built = __import__("native_model").Model()
    torch.nn.init.normal_(built.gain)
    with torch.no_grad():
        yield built


def serving(home, model, strict=True):
    # A copy, as `load` makes: a package is unpacked beside its file.
    folder = Path(shutil.copytree(home / "bundle/native", tempfile.mkdtemp(dir=home), dirs_exist_ok=True))
    fallback = None if strict else lambda: (model, "in eager")
    return stand_in(model, NativeModel(model, read_index(folder), folder, "cpu", fallback))


def request(a=3, b=2, **changes):
    return {"x": torch.randn(a + b, 4), "counts": [a, b], "offset": 4} | changes


def assert_same(got, expected):
    assert type(got) is type(expected) and (got.extra, got.unused) == (expected.extra, None)
    torch.testing.assert_close(got.parts, expected.parts)


def run_service(home, folder=None, **env):
    command = [sys.executable, (folder or home) / "service.py", home / "bundle"]
    return subprocess.run(command, env=environment(**env), capture_output=True, text=True)


@pytest.mark.parametrize("sizes", [(3, 2), (0, 1), (1, 0), (1, 1), (0, 40), (40, 40)])
def test_other_weights_give_eagers_results(home, model, sizes):
    arguments = request(*sizes)
    assert_same(serving(home, model)(**arguments), model(**arguments))


def test_arguments_may_be_given_by_position(home, model):
    arguments = request()
    assert_same(serving(home, model)(*arguments.values()), model(**arguments))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"x": torch.randn(4, 5).t()}, "stride"),
        ({"x": torch.randn(45, 4), "counts": [43, 2]}, "<= 40"),
        ({"x": torch._neg_view(torch.ones(5, 4))}, "negated"),
        ({"counts": (3, 2)}, "is not a list"),
        ({"offset": 4.0}, "is not an int"),
        ({"loud": True}, "does not have the keys"),
    ],
)
def test_a_request_that_no_graph_covers_never_reaches_one(home, model, changes, reason):
    arguments = request(**changes)
    with pytest.raises(MagiccError, match=reason):
        serving(home, model)(**arguments)
    served = serving(home, model, strict=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_same(served(**arguments), model(**arguments))
    assert len(caught) == 1 and reason in str(caught[0].message)


def test_sizes_that_do_not_add_up_and_other_modes_are_kept_out(home, model):
    served = serving(home, model)
    for arguments, reason in [(request(counts=[9, 9]), "it needs"), (request(x=torch.ones(5, 4).double()), "float32")]:
        with pytest.raises(MagiccError, match=reason):
            served(**arguments)
    for mode, reason in [(torch.enable_grad, "grad mode"), (lambda: torch.autocast("cpu"), "autocast")]:
        with mode(), pytest.raises(MagiccError, match=reason):
            served(**request())
    assert served.train()(**request()).extra["rows"] == 2  # its code never reads the flag


CHANGES = {
    "proj.weight has dtype float64": lambda model: model.double(),
    "gain has shape": lambda model: setattr(model, "gain", torch.nn.Parameter(torch.ones(1))),
    "shift is 0.25 here and 0.5": lambda model: setattr(model, "shift", 0.25),
    "proj has a forward hook": lambda model: model.proj.register_forward_hook(lambda *_: None),
    "proj is Linear with a forward of its own": lambda model: setattr(model.proj, "forward", torch.sin),
    "proj is Bilinear here": lambda model: setattr(model.proj, "__class__", torch.nn.Bilinear),
    "proj.weight has stride": lambda model: setattr(model.proj.weight, "data", model.proj.weight.data.t()),
    "extra is ReLU here and absent": lambda model: model.add_module("extra", torch.nn.ReLU()),
    "settings.inner.scale is 3": lambda model: setattr(model.settings.inner, "scale", 3),
    "model has 'floor' here": lambda model: setattr(model, "floor", 1),
    "proj is Identity here": lambda model: setattr(model, "proj", torch.nn.Identity()),
}


@pytest.mark.parametrize("words", CHANGES)
def test_another_model_is_refused_by_name_at_load_and_later(home, model, words):
    served = serving(home, model)
    served(**request())
    CHANGES[words](model)
    with pytest.raises(MagiccError, match=words):
        serving(home, model)
    with pytest.raises(MagiccError, match="no native graph covers"):
        served(**request())


def test_new_parameters_are_bound_again_and_unread_attributes_are_free(home, model):
    served, arguments = serving(home, model), request()
    model.loaded_from = "elsewhere"
    for change in (
        lambda: model.gain.mul_(3),
        lambda: setattr(model.gain, "data", torch.randn(4)),
        lambda: setattr(served, "proj", torch.nn.Linear(4, 4).eval()),
    ):
        before = model(**arguments).parts[0]
        change()
        assert not torch.equal(before, model(**arguments).parts[0])
        assert_same(served.to("cpu")(**arguments), model(**arguments))
    assert served.to("cpu") is served


def test_calls_from_several_threads(home, model):
    served = serving(home, model)

    def call(number):
        with torch.no_grad():
            arguments = request(number % 40, 1 + number % 7)
            assert_same(served(**arguments), model(**arguments))
        return number

    with ThreadPoolExecutor(8) as threads:
        assert len(list(threads.map(call, range(200)))) == 200


def test_a_service_without_a_compiler(home):
    done = run_service(home, PATH="/nowhere", CXX="g++")
    seen = json.loads(done.stdout)
    assert (seen["inside"], seen["outside"], seen["imported"]) == (True, True, [])
    assert len(seen["warnings"]) == 1 and "in eager" in seen["warnings"][0]


def test_a_request_outside_the_range_goes_to_the_ordinary_cache(home):
    seen = json.loads(run_service(home).stdout)
    assert seen["outside"] and len(seen["warnings"]) == 1 and "the bundle's cache" in seen["warnings"][0]


def test_an_edited_helper_file_is_refused(home, tmp_path):
    for name, text in {"native_model.py": MODEL, "service.py": SERVICE, "scaling.py": "scaled = abs\n"}.items():
        (tmp_path / name).write_text(text)
    assert "was warmed from other source than" in run_service(home, tmp_path).stderr


def test_validate_runs_the_native_graphs_and_a_rerun_keeps_them(home, options):
    report = validate(home / "bundle", None, [], Sampling(random_points=2), forking(options))
    native = [check for check in report.checks if check.order == "native"]
    assert not report.findings and report.native.coverage.complete
    assert {check.point["a"] for check in native} >= {0, 1, 2, 40} and {check.status for check in native} == {"hit"}
    again = warm(load_config(home), home / "bundle", options, native=True)
    assert (again.unchanged, again.native.packages) == (True, 1)


SMALL = "sizes: {n: 2..9}\ninputs: [{shape: [n]}]\ncompile: {dynamic: true}\n"


@pytest.mark.parametrize(
    ("source", "obstacle"),
    [
        ("TABLE = torch.ones(1)\ndef build(): return lambda x: x * TABLE", "not a parameter, buffer or attribute"),
        ("def build(): return lambda x: x.add_(1)", "a call changes args[0]"),
        ("def build(): return lambda x: {x.sum()}", "output is a set"),
        ("def build(): return lambda x: x if x.sum() > 0 else -x", "Data-dependent"),
    ],
)
def test_what_cannot_be_exported_says_why(project, options, tmp_path, source, obstacle):
    with open_session(project(source, SMALL), options) as session, session.launcher.fork() as worker:
        worker.set_up(session.setup())
        exported = worker.ask(Export({"n": 5}, ("args[0].size[0]",), True, str(tmp_path / "a.pt2")), Exported)
    assert exported.package is None and obstacle in exported.obstacle


@pytest.mark.parametrize(
    ("override", "why"), [("modes=train", "training needs autograd"), ("modes=inference", "aot_eager")]
)
def test_warm_says_what_stays_on_the_ordinary_cache(project, options, tmp_path, override, why):
    config = project("def build(): return torch.nn.PReLU()", SMALL, override, "compile.backend=aot_eager")
    report = warm(config, tmp_path / "bundle", options, native=True)
    assert report.coverage.complete and report.native.packages == 0 and why in report.native.left[0]
    assert [(each.code, each.severity) for each in report.findings] == [("not-native", "error")]
    assert why in report.findings[0].because
