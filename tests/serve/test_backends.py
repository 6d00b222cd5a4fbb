"""Models that compile themselves."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from forking import forking
from kit import CONFIGS, codes, reseal

from magicc.bundle.manifest import read_manifest
from magicc.bundle.torch_cache.backends import BACKEND_CACHE, backend_root, relocate
from magicc.config.load import load_config
from magicc.explain.guards.inspection import Questions, inspect_guards
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import warm

MODEL = """
import multimodal
from bypassing import bypassing

def build():
    return bypassing(multimodal.split_block(8))
"""
CONFIG = """
model: model.py:build
device: cpu
sizes: {video: 2..64, audio: 0..8, text: 0}
first: {video: 32, audio: 0, text: 0}
inputs: [{shape: [video + audio + text, 8]}, [video, audio, text]]
compile: false
"""
REMEDY = "settings={torch.fx.experimental._config.backed_size_oblivious: true}"


@pytest.fixture(scope="module")
def config_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    shutil.copy(CONFIGS / "multimodal.py", folder)
    shutil.copy(Path(__file__).with_name("bypassing.py"), folder)
    (folder / "model.py").write_text(MODEL)
    (folder / "magicc.yaml").write_text(CONFIG)
    return folder / "magicc.yaml"


@pytest.fixture(scope="module")
def bundle(config_file, options):
    config = load_config(config_file, [REMEDY])
    report = warm(replace(config, first=None), config_file.with_name("bundle"), options)
    assert not report.findings
    return Path(report.bundle)


def test_the_video_only_graph_is_found_to_crash_though_the_config_says_guards_are_kept(config_file, options):
    report = inspect_guards(load_config(config_file), Questions(), options)
    finding = report.findings[0]
    assert (finding.code, finding.effect, finding.assumes) == ("over-unification", "crash", "audio == 0")
    assert (Path(finding.location.file).name, finding.location.line) == ("multimodal.py", 17)


def test_one_graph_that_does_not_cover_the_range_is_not_followed_by_more(config_file, options, tmp_path):
    report = warm(load_config(config_file), tmp_path / "bundle", options)
    assert (codes(report), report.coverage.complete, report.coverage.graphs) == (["uncovered"], False, 1)


def test_its_cache_is_in_the_bundle_and_serves_new_processes_from_another_folder(bundle, options):
    assert f"cache/{BACKEND_CACHE}/any/graphs/PerModality_rank_0/graph.py" in read_manifest(bundle).files
    report = validate(bundle, None, [], Sampling(2), forking(options))
    assert not report.findings
    assert {(check.status, check.compared) for check in report.checks} == {("hit", True)}
    assert {0, 1, 8} <= {check.point["audio"] for check in report.checks}


def test_a_wrong_stored_graph_is_seen_against_eager(bundle, options, tmp_path):
    copy = Path(shutil.copytree(bundle, tmp_path / "bundle"))
    (graph,) = copy.glob(f"cache/{BACKEND_CACHE}/**/graph.py")
    graph.write_text(graph.read_text().replace("return (cat,)", "return (cat + 1,)"))
    reseal(copy)
    report = validate(copy, None, ["sizes.audio=2..8", "first=null"], Sampling(2), forking(options))
    assert {check.status for check in report.checks} == {"failed"}


def test_a_new_file_in_its_cache_counts_as_a_compile(bundle, options, tmp_path):
    copy = Path(shutil.copytree(bundle, tmp_path / "bundle"))
    shutil.rmtree(copy / "cache" / BACKEND_CACHE)
    reseal(copy)
    report = validate(copy, None, ["sizes.audio=2..8", "first=null"], Sampling(0), forking(options))
    assert "cache-miss" in codes(report)


def test_paths_follow_the_cache_and_rank_0_serves_the_other_ranks(tmp_path):
    slot = tmp_path / BACKEND_CACHE / "any" / "graphs" / "block_rank_0"
    slot.mkdir(parents=True)
    (slot / "index.py").write_text(repr({0: f"/an old place/{BACKEND_CACHE}/any/graphs/x"}))
    relocate(tmp_path)
    root = backend_root(tmp_path, world=4, rank=3)
    assert (root / "graphs/block_rank_3/index.py").read_text() == repr({0: f"{root}/graphs/x"})


def test_with_collectives_each_world_size_has_a_root_of_its_own(tmp_path):
    (tmp_path / BACKEND_CACHE / "cp2").mkdir(parents=True)
    assert [backend_root(tmp_path, world, 1).name for world in (2, 4)] == ["cp2", "cp4"]


def test_a_two_level_compile_is_warmed_and_never_called_proved(project, options, tmp_path):
    model = """
    compiled = torch.compile(lambda x: x.cos() * 2, backend="aot_eager", dynamic=True)
    inner = torch.compiler.disable(lambda x: compiled(x))

    def build():
        return torch.compile(lambda x: inner(x + 1).sum(0), backend="aot_eager", dynamic=True)
    """
    config = project(model, "sizes: {n: 1..9}\ninputs: [{shape: [n, 4]}]\ncompile: false")
    report = warm(config, tmp_path / "bundle", options)
    assert (codes(report), report.coverage.evidence, report.coverage.graphs) == ([], "inferred", 6)
