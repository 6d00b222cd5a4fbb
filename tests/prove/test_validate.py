"""`validate` and `load` on one real Inductor bundle, with a forward and a backward graph."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from forking import forking
from kit import codes, reseal, serve, work

from magicc.bundle.files import find_damage, list_artifacts
from magicc.bundle.manifest import read_manifest
from magicc.config.load import load_config
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import warm
from magicc.trace.outcome import Counts

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(1.5))
        self.shift = 0.25

    def forward(self, x, y):
        return (x * self.gain + self.shift).sin().amax() + y.shape[0]
"""
CONFIG = """
model: model.py:Model
device: cpu
sizes: {n: 2..64, m: 1..64}
inputs: [{shape: [n]}, {shape: [m]}]
modes: [train]
compile: {dynamic: true, fullgraph: true}
"""
FEW = Sampling(random_points=2)
STAND_IN = """
    @torch._dynamo.register_backend
    def sloppy(graph, inputs):
        def run(*args):
            out = graph(*args)[0]
            return (FAULT if len(out) == 2 else out,)
        return run

    def build():
        return torch.nn.Linear(3, 3)
"""
STAND_IN_CONFIG = "sizes: {n: 2..30}\ninputs: [{shape: [n, 3]}]\ncompile: {dynamic: true, backend: sloppy}\n"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "model.py").write_text(MODEL)
    (folder / "magicc.yaml").write_text(CONFIG)
    return folder / "magicc.yaml"


@pytest.fixture(scope="module")
def warmed(source, tmp_path_factory, options):
    """Moved away from where it was built, with the project that it was built from deleted."""
    first_home, home = tmp_path_factory.mktemp("built"), tmp_path_factory.mktemp("moved") / "bundle"
    project = Path(shutil.copytree(source.parent, first_home / "project"))
    report = warm(load_config(project), first_home / "bundle", options)
    assert report.coverage.complete and report.counts.kernel_builds > 0
    shutil.move(first_home / "bundle", home)
    shutil.rmtree(first_home)
    return home


@pytest.fixture
def bundle(warmed, tmp_path):
    return Path(shutil.copytree(warmed, tmp_path / "bundle"))


@pytest.fixture
def check(options):
    def run(bundle, *overrides, config=None, spawns=False):
        return validate(bundle, config, overrides, FEW, replace(options, jobs=2) if spawns else forking(options))

    return run


def test_a_moved_bundle_compiles_nothing(warmed, check):
    report = check(warmed, spawns=True)
    assert not report.findings and report.coverage.complete
    assert replace(report.counts, traces=0) == Counts() and report.counts.traces == 2  # for the cached tier
    assert {"planned", "smallest", "largest", "random"} <= {each.why for each in report.checks}
    assert {"n": 2, "m": 2} in [each.point for each in report.checks]


def test_a_service_with_torch_at_another_path_builds_nothing_and_changes_nothing(bundle, source, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    # Links to its files, so that neither the folder's name nor its real path is the one that warmed.
    subprocess.run(["cp", "-rs", Path(torch.__file__).parent, tmp_path / "elsewhere"], check=True)
    subprocess.run(["chmod", "-R", "a-w", bundle], check=True)
    files = list_artifacts(bundle)
    seen = serve(bundle, source, tmp_path, PYTHONPATH=f"{tmp_path / 'elsewhere'}:{Path(__file__).parents[2]}")
    assert seen["torch"].startswith(str(tmp_path / "elsewhere"))
    assert (work(seen), seen["hits"]) == ((0, 0, 0), 2) and seen["gap"] < 1e-4
    assert list_artifacts(bundle) == files


def test_a_deleted_kernel_is_found_by_its_checksum_and_by_counting(bundle, check):
    kernel = next(bundle.rglob("*.main.so"))
    kernel.unlink()
    assert list(find_damage(bundle, read_manifest(bundle))) == [str(kernel.relative_to(bundle))]
    assert codes(check(bundle)) == ["damaged"]
    reseal(bundle)
    report = check(bundle)
    assert codes(report) == ["cache-miss"]
    assert report.counts.kernel_builds > 0 and report.counts.graph_compiles == 0


def test_a_missing_graph_fails(bundle, check):
    shutil.rmtree(bundle / "cache/aotautograd" / read_manifest(bundle).regions[0].graphs[0].key)
    reseal(bundle)
    report = check(bundle)
    assert (codes(report), report.coverage.complete) == (["cache-miss"], False)
    assert {each.order for each in report.checks if each.status == "miss"} == {"cached tier"}
    assert report.counts.graph_compiles > 0


def test_a_wider_config_names_what_is_missing(warmed, source, check):
    report = check(warmed, "sizes.m=0..99", config=source)
    assert [(finding.code, finding.witness) for finding in report.findings] == [("uncovered", {"n": 2, "m": 0})]


def test_dropped_guards_fail_on_a_range_that_needs_two_graphs(warmed, check):
    finding = check(warmed, "guards=dropped").findings[0]
    assert (finding.code, finding.assumes, finding.witness) == ("uncovered", "m >= 2", {"n": 2, "m": 1})


def test_a_silent_fall_back_to_eager_fails(warmed, check):
    report = check(warmed, "env.TORCHDYNAMO_DISABLE=1", spawns=True)
    assert "eager-fallback" in codes(report) and report.counts == Counts()


@pytest.mark.parametrize(
    ("fault", "mode", "seen"),
    [("out + 0.01", "inference", "wrong value"), ("2 * out - out.detach()", "train", "wrong gradient")],
)
def test_a_wrong_result_at_a_boundary_fails(project, options, check, tmp_path, fault, mode, seen):
    config = project(STAND_IN.replace("FAULT", fault), STAND_IN_CONFIG, f"modes={mode}")
    assert warm(config, tmp_path / "bundle", options).coverage.complete
    (finding,) = check(tmp_path / "bundle").findings
    assert (finding.effect, finding.witness, finding.fault.name) == ("wrong-result", {"n": 2}, seen)
