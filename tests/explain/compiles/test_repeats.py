"""Work that every process repeats is named with its cure, by `run` and from the log, and each cure works."""

import pytest
import torch

VIEWS = pytest.mark.parametrize("view", ["run", "log"])
HAS_OLD_TORCH = torch.__version__ < "2.13"
BYPASSES = {
    "autocast_inside": ("AOTAutograd", "autocast is entered", "around the compiled call"),
    "autograd_function": ("AOTAutograd", "torch.autograd.Function", "allow_custom_autograd_functions"),
    "plain_pass": ("Inductor", "custom pass has no uuid()", "CustomGraphPass"),
    "opaque_function": ("AOTAutograd", "__main__.cube", "unsafe_marked_cacheable_functions"),
    "checkpoint_policy": ("AOTAutograd", "no cache_hash", "context_fn.cache_hash"),
    "frozen": ("AOTAutograd", "freezing", "freezing"),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def cold(watch, cache):
    return watch("repeats.py", "broken", cache=cache)


@pytest.fixture(scope="module")
def cured(watch, cold, cache):
    return watch("repeats.py", "fixed", cache=cache)


@VIEWS
@pytest.mark.parametrize("case", BYPASSES)
def test_a_bypass_has_its_cure(cold, case, view):
    if case == "autocast_inside" and not torch.__version__.startswith("2.13"):
        pytest.skip("torch 2.11 and 2.16 cache it")
    (cause,) = cold.of(case, "causes", view)
    cache, because, fix = BYPASSES[case]
    assert cause["code"] == "uncacheable"
    assert f"{cache}'s cache" in cause["because"] and because in cause["because"] and fix in cause["fix"]


@VIEWS
@pytest.mark.parametrize(
    ("case", "line", "because", "message"),
    [
        ("logged", 'log.info("half way")', "logging", "cuts"),
        ("printed", 'print("", end="")', "print", "cuts"),
        ("item", "scale = x.max().item()", "read into Python", "cuts"),
        ("branch", "if x.sum() > 0:", "branches", "cuts"),
        ("in_loop", "x = x + x.nonzero().sum()", "depends on data", "run in eager"),
        ("extension", 'return (x + 1) * (seed or zlib.crc32(b"seed"))', "zlib.crc32", "cuts"),
    ],
)
def test_a_graph_break_is_one_finding_with_its_line_and_cost(cold, case, line, because, message, view):
    (finding,) = cold.of(case, "findings", view)
    assert (finding["code"], finding["location"]["text"]) == ("graph-break", line)
    assert because in finding["because"] and message in finding["message"]
    assert cold.of(case, "causes", view)[0]["seconds"] > 0


@VIEWS
def test_a_break_that_was_asked_for_is_no_finding(cold, view):
    assert cold.of("disabled", "findings", view) == []
    assert [cause["level"] for cause in cold.of("disabled", "causes", view)] == ["info"]


@pytest.mark.parametrize(("view", "reason"), [("run", "empty-cache"), ("log", "not-on-disk")])
def test_a_first_backward_has_the_cause_of_its_forward(cold, view, reason):
    misses = cold.of("first_compile", "misses", view)
    assert [(miss["reason"], miss["backward"]) for miss in misses] == [(reason, False), (reason, True)]
    assert len(cold.of("first_compile", "causes", view)) == 1


@VIEWS
def test_a_trace_that_starts_again_compiles_once(cold, view):
    assert '"attempt": 1' in next(
        line for line in cold.log_lines() if "fx_graph_cache_miss" in line and '"frame_id": 1,' in line
    )
    assert len([each for each in cold.views[view]["misses"] if each["frame"] == "float_made_constant"]) == 1


def test_a_hook_that_the_graph_skips(cold):
    assert [each["message"] for each in cold.views["run"]["findings"] if each["code"] == "skipped-hook"] == [
        "the compiled code never runs the forward hook `silence`",
        "the compiled code never runs the forward pre hook `doubled`",
    ]
    assert "hooks" in cold.views["log"]["unknown"][0]


@pytest.mark.skipif(HAS_OLD_TORCH, reason="torch 2.11 has one limit for all threads")
@pytest.mark.parametrize(("view", "because"), [("run", "set to 64 in another"), ("log", "log does not hold")])
def test_a_limit_that_was_raised_in_another_thread(cold, view, because):
    (finding,) = cold.of("limit", "findings", view)
    assert finding["code"] == "recompile-limit"
    assert "is 8 in this thread" in finding["because"] and because in finding["because"]


def test_every_cure_works(cured):
    report = cured.views["run"]
    assert report["findings"] == []
    assert [each["frame"] for each in report["compiles"] if each["served"] == "bypass"] == []


def test_other_code_in_the_cache_is_no_reason(cured):
    assert {miss["reason"] for miss in cured.of("autograd_function", "misses")} <= {"autograd-key"}
    assert cured.of("first_compile", "misses") == []


def test_a_bypass_fails_strict_though_no_graph_is_compiled_and_hits_have_their_price(watch, cold, cache):
    warm = watch("repeats.py", "broken", "first_compile", "opaque_function", options=["--strict"], cache=cache)
    assert warm.status == 1
    for report in warm.views.values():
        assert (report["counts"]["graph_compiles"], report["hits"]) == (0, 3)
        assert [miss["reason"] for miss in report["misses"]] == ["uncacheable"]
        (price,) = [cause for cause in report["causes"] if cause["code"] == "tracing"]
        assert "tracing took" in price["because"] and "loading took" in price["because"]
