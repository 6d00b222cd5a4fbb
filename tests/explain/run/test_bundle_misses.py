"""One process meets a bundle in many ways, and ends by os._exit. Each test reads the verdict on one of them."""

import pytest

from magicc.bundle.files import find_damage, list_artifacts
from magicc.bundle.manifest import read_manifest


@pytest.fixture(scope="module")
def seen(run, bundle, tmp_path_factory):
    python = ["from_bundle.py", tmp_path_factory.mktemp("scratch")]
    return run("--bundle", bundle, "--strict", python=python, OMP_NUM_THREADS=2)


def test_requests_of_the_range_hit_with_the_bundles_thread_count(seen):
    assert seen.stdout.startswith("threads 1\n")
    assert seen.misses("hit") == []


def test_an_edit_that_changes_no_graph_is_no_miss(seen):
    assert seen.misses("comment") == []


@pytest.mark.parametrize(
    ("step", "reason", "because"),
    [
        ("threads", "threads", "the thread count is 2 here and 1 in the bundle"),
        ("flag", "setting", "torch._inductor.config.epilogue_fusion is False here and True in the bundle"),
        ("autograd flag", "setting", "torch._functorch.config.cse is False here and True in the bundle"),
        ("dtype", "dtype", "is float64 here and float32 in the bundle"),
        ("grad mode", "grad-mode", "grad mode is on here and off in the bundle"),
        ("stride", "stride", "x.stride() is (1, 5) here and (4, 1) in the bundle"),
        ("size", "size", "x.shape[0] is 100, and the nearest graph in the bundle needs x.shape[0] <= 64"),
        ("one", "size", "x.shape[0] is 1, and the nearest graph in the bundle needs 2 <= x.shape[0]"),
        ("rank", "size", "x.shape is (2, 5, 4) here and (x.shape[0], 4) in the bundle"),
        ("source", "source", "model.py changed after warming: the graph has `aten.permute"),
        ("other code", "new-graph", "nothing in the bundle is like cube"),
        ("guard", "guard", "self.twice == False"),
        ("uncacheable", "uncacheable", "custom pass"),
        ("off", "caches-off", "did not look"),
        ("moved", "other-folder", "the program moved torch's cache"),
    ],
)
def test_the_reason(seen, step, reason, because):
    (miss,) = seen.misses(step)
    assert (miss["reason"], miss["also"] if step != "grad mode" else []) == (reason, [])
    assert because in miss["because"]
    assert miss["seconds"] > 0


def test_training_on_a_bundle_for_inference_misses_for_its_grad_mode(seen):
    assert {miss["reason"] for miss in seen.misses("training")} == {"grad-mode"}


def test_a_decoding_step_is_told_why_the_bundle_did_not_have_it(seen):
    _, step = seen.misses("decode")
    assert (step["changed"]["kind"], step["reason"]) == ("decode-step", "setting")


def test_a_module_of_torchs_own_is_named_by_its_region(seen):
    (miss,) = seen.misses("layer")
    assert (miss["reason"], miss["frame"]) == ("new-graph", "Linear.forward")
    assert miss["location"]["text"].endswith("# layer")


def test_each_miss_takes_five_lines_or_fewer(seen):
    blocks = [block.splitlines() for block in seen.stderr.split("miss[")[1:]]
    lengths = [next((at for at, line in enumerate(lines) if at and line[:1] != " "), len(lines)) for lines in blocks]
    assert len(lengths) == len(seen.report["misses"])
    assert max(lengths) <= 5


def test_only_the_request_that_breaks_an_unguarded_graph_is_flagged(seen):
    (finding,) = seen.findings("violated-assumption")
    assert finding["message"].endswith("assumes x.shape[0] <= 64")
    assert finding["because"].startswith("x.shape[0] is 70 in call 3")
    assert "unguarded 2.0" in seen.stdout  # eager gives 4


def test_graphs_that_keep_their_guards_are_left_alone(seen):
    assert seen.report["unguarded"] == ["Block.forward"]


def test_strict_fails_and_every_compile_has_its_miss(seen):
    assert (seen.status, seen.report["status"], seen.report["ok"]) == (1, 0, False)
    assert seen.report["counts"]["graph_compiles"] == len(seen.report["misses"])
    assert [finding["code"] for finding in seen.report["findings"]] == ["violated-assumption"]


def test_the_bundle_is_left_as_it_was(seen, bundle):
    manifest = read_manifest(bundle)
    assert not find_damage(bundle, manifest)
    assert list_artifacts(bundle) == manifest.files
