import math
import time
from dataclasses import replace
from pathlib import Path

import pytest
from kit import codes

from magicc.bundle.manifest import read_manifest
from magicc.bundle.staging import read_traces
from magicc.config.dump import to_document
from magicc.config.load import from_document
from magicc.errors import InputError
from magicc.prove.cover import Cover
from magicc.prove.plan import plan
from magicc.prove.planner import Planner
from magicc.prove.sampling import settle
from magicc.prove.session import open_session
from magicc.prove.validate import Sampling, validate
from magicc.prove.warm import warm
from magicc.report.progress import Progress
from magicc.shapes.expr import holds

HERE = Path(__file__).parent


def program(name, sizes, **more):
    return from_document({"program": f"programs.py:{name}", "sizes": sizes, "device": "cpu", **more}, HERE, name)


def relations(report):
    return {(each.frame, each.source): each.expression for each in report.coverage.relations}


def cell_of(report, **point):
    return next(cell for cell in report.cells if all(holds(each, point) for each in cell.conditions))


class Stages(Progress):
    def __init__(self):
        self.titles = []

    def stage(self, title, total=None):
        self.titles.append(title)


def test_a_frame_that_only_large_requests_reach_is_found_and_covered(options):
    report = plan(program("tiled", {"n": "2..300"}), options)
    assert (report.coverage.evidence, report.coverage.complete, report.findings) == ("inferred", True, ())
    assert relations(report)["decode_whole", "entered"] == "1 if n <= 200 else 0"
    assert [cell_of(report, n=n).frames for n in (200, 201)] == [("decode_whole",), ("decode_tile",)]
    # 257 is the only request whose last tile has one row.
    assert {"n": 257} in report.points and len(cell_of(report, n=257).graphs) == 2


def test_a_relation_that_holds_only_for_small_sizes_is_refitted(options):
    report = plan(program("capped", {"n": "2..4096"}), options)
    assert report.coverage.complete and report.coverage.graphs == 2
    assert cell_of(report, n=90) != cell_of(report, n=91) == cell_of(report, n=4096)


def test_a_cache_that_only_grows_is_a_free_number(options):
    report = plan(program("growing", {"prompt": "1..60", "new": "2..5"}), options)
    assert (report.coverage.evidence, report.coverage.complete, report.coverage.graphs) == ("inferred", True, 2)
    assert relations(report)["attend", "cache.shape[0]"] == "[prompt + new, or an earlier request's]"


def test_a_loop_has_a_free_index_and_may_be_empty(options):
    report = plan(program("looping", {"new": "0..40"}), options)
    assert (report.coverage.complete, report.coverage.graphs) == (True, 2)
    assert max(point["new"] for point in report.points) >= 20


def test_a_backend_that_returns_other_strides_than_its_stand_in_is_surveyed_itself(options):
    report = plan(program("padded", {"n": "2..300"}), options)
    assert (report.coverage.evidence, report.coverage.complete, report.coverage.graphs) == ("inferred", True, 2)


def test_a_count_from_data_that_no_graph_takes_is_not_called_complete(options):
    coverage = plan(program("filtered", {"n": "40..200"}), options).coverage
    assert (coverage.evidence, coverage.complete) == ("sampled", None)
    assert "no graph takes a call of decode_whole" in coverage.reason and "x.shape[0] is 0" in coverage.reason


def test_a_training_step_is_warmed_once_and_compared_from_the_same_weights(options, tmp_path):
    config, bundle = program("training", {"batch": "1..16"}), tmp_path / "bundle"
    first = warm(config, bundle, options)
    assert (first.coverage.evidence, first.coverage.complete, first.findings) == ("inferred", True, ())
    stages = Stages()
    assert warm(config, bundle, replace(options, progress=stages)).unchanged
    assert stages.titles == ["Building the model"]
    report = validate(bundle, None, (), Sampling(random_points=2), options)
    assert report.findings == () and report.coverage.evidence == "inferred"
    assert {(check.status, check.compared) for check in report.checks} == {("hit", True)}
    wider = validate(bundle, None, ("sizes.batch=1..32", "model_args.wrong=true"), Sampling(random_points=0), options)
    assert "mismatch" in codes(wider) and "no request was run at batch=32" in wider.coverage.reason


def test_random_numbers_in_compiled_code_are_said_to_be_uncompared(options, tmp_path):
    warm(program("noisy", {"n": "2..3"}), tmp_path / "bundle", options)
    report = validate(tmp_path / "bundle", None, (), Sampling(random_points=0), options)
    assert report.findings == () and not any(check.compared for check in report.checks)
    assert any("random numbers in compiled code" in note for note in report.notes)


def test_a_budget_leaves_a_bundle_that_names_its_holes_and_a_rerun_goes_on(options, tmp_path):
    config, bundle = program("capped", {"n": "2..100"}), tmp_path / "bundle"
    cut = warm(config, bundle, replace(options, deadline=-math.inf))
    assert (codes(cut), cut.coverage.complete, cut.bundle) == (["time-budget"], False, str(bundle))
    assert cut.findings[0].witness == {"n": 91}
    stages = Stages()
    rest = warm(config, bundle, replace(options, progress=stages))
    assert (rest.coverage.complete, rest.reused) == (True, 1)
    assert stages.titles[1] == "Compiling"


@pytest.mark.parametrize(
    "key", [{"inputs": [1]}, {"compile": True}, {"modes": ["train"]}, {"model": "programs.py:tiled"}]
)
def test_a_key_that_the_program_decides_is_refused(key):
    with pytest.raises(InputError, match=f"`{next(iter(key))}`"):
        program("tiled", {"n": 2}, **key)


def test_a_program_is_stored_as_it_was_written():
    config = program("tiled", {"n": "2..9"})
    assert from_document(to_document(config), HERE, "stored") == config


def test_sizes_that_the_function_does_not_take_are_refused(options):
    with pytest.raises(InputError, match=r"cannot take the sizes as keywords.*'n'"):
        plan(program("tiled", {"rows": "2..9"}), options)


def test_the_survey_samples_what_only_a_saved_graph_guards(options, tmp_path):
    coverage = warm(program("probing", {"n": "2..300"}), tmp_path / "bundle", options).coverage
    assert (coverage.evidence, coverage.complete, coverage.reason) == ("inferred", True, None)


@pytest.mark.parametrize("what", ["layer", "autocast"])
def test_a_graph_that_differs_in_no_number_is_found_and_covered(options, what):
    report = plan(program("choosing", {"n": "2..300"}, model_args={"what": what}), options)
    assert (report.coverage.evidence, report.coverage.complete, report.coverage.graphs) == ("inferred", True, 2)
    assert cell_of(report, n=2) == cell_of(report, n=200) != cell_of(report, n=201)


@pytest.mark.parametrize(
    ("name", "at", "sizes"),
    [
        ("bias", 40, "2..40"),
        ("late", 40, "2..40"),
        ("is_cold", 1, "1..40"),  # surveyed in a process of its own
        ("is_cold", None, "2..4096"),  # only the solver finds the request that sets it
    ],
)
def test_state_that_a_rare_request_leaves_is_not_called_complete(options, name, at, sizes):
    config = program("leaving", {"n": sizes}, model_args={"name": name, "at": at})
    coverage = plan(config, replace(options, jobs=2)).coverage
    assert (coverage.evidence, coverage.complete) == ("sampled", None) and f"self.{name}" in coverage.reason


def test_what_the_first_request_fixes_is_no_constant(options):
    coverage = plan(program("sized_by_the_first", {"n": "2..40"}), options).coverage
    assert (coverage.evidence, coverage.complete) == ("sampled", None) and "cache.shape[0]" in coverage.reason


def test_a_count_of_requests_is_not_bounded_by_the_sizes(options):
    plain, scheduled = (
        plan(program("counting", {"n": "512..1024"}, model_args={"has_warmup": each}), options).coverage
        for each in (False, True)
    )
    assert (plain.evidence, plain.complete, plain.graphs) == ("inferred", True, 1)
    assert scheduled.complete is None and "step is 5000" in scheduled.reason


def test_an_int_that_no_guard_reads_is_dynamic_and_a_request_may_be_async(options):
    report = plan(program("asynchronous", {"n": "2..300"}), options)
    assert (report.coverage.complete, report.coverage.graphs, report.findings) == (True, 1, ())
    assert report.pins.dynamic["scaled"] == ("L['factor']",)


def test_a_rerun_goes_on_with_the_backend_that_the_survey_was_made_on(options, tmp_path):
    config, bundle = program("padded", {"n": "2..300"}), tmp_path / "bundle"
    pins = warm(config, bundle, options).pins
    traces = read_traces(bundle, read_manifest(bundle))
    with open_session(config, options) as session:
        session.survey.adopt(traces)
        settle(session, session.setup(), pins, [{"n": 9}], traces, rare=[(traces[0].mode, {"n": 123})])
        cover = Cover(session.search, session.signature, session.survey.attached(traces))
        assert {"n": 123} in session.survey.tried(traces[0].mode) and cover.doubts() == []


def test_a_stand_in_hands_on_inductors_views_so_a_helper_compiles_the_very_graph(options, tmp_path, monkeypatch):
    whole = Planner._compile

    def after_the_helper(planner, pool, *rest):
        deadline = time.monotonic() + 300
        while not any(tmp_path.rglob("aotautograd/*/[!.]*")) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert len(list(tmp_path.rglob("fxgraph/*/*"))) == 1
        return whole(planner, pool, *rest)

    monkeypatch.setattr(Planner, "_compile", after_the_helper)
    config, bundle = program("two_stages", {"n": "4..40"}), tmp_path / "bundle"
    report = warm(config, bundle, replace(options, jobs=2))
    assert (report.coverage.complete, report.coverage.graphs, report.counts.graph_compiles) == (True, 2, 2)
    survey = read_traces(bundle, read_manifest(bundle))[0].survey
    assert survey and not any(sample.is_on_backend for run in survey for sample in run)
