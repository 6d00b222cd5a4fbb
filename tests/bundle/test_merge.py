import pytest
from bundle.synthetic import CONFIG, ELSEWHERE, sound_digest, trace, warm

from magicc.bundle.manifest import read_manifest

LOW, HIGH = trace("low", 4, "q0 <= 10"), trace("high", 40, "q0 > 10")


@pytest.fixture
def low(tmp_path):
    return warm(tmp_path / "low", ["low"], traces=[LOW])


def test_two_halves_are_proved_whole_and_duplicates_go(cache, low, tmp_path):
    other = warm(tmp_path / "other", ["low", "high"], salt="built again", traces=[LOW, HIGH])
    code, report = cache("merge", low, other, "--out", tmp_path / "whole")
    assert (code, report["coverage"]["evidence"], report["coverage"]["complete"]) == (0, "proved", True)
    assert report["digest"] == sound_digest(tmp_path / "whole")
    assert report["files"] == len(read_manifest(other).files) + 1 and report["duplicates"] == 11


def test_a_hole_has_a_witness_whatever_the_parts_claim(cache, low, tmp_path):
    code, report = cache("merge", low, low, "--out", tmp_path / "out")
    assert (code, report["coverage"]["complete"], report["findings"][0]["witness"]) == (1, False, {"n": 11})
    assert cache("merge", low, "--out", tmp_path / "out", "--set", "sizes.n=2..10")[0] == 0
    assert cache("merge", low, "--out", tmp_path / "out", "--set", "dtype=float16")[0] == 2


def test_an_inputs_function_is_said_not_to_be_proved(cache, tmp_path):
    part = warm(tmp_path / "part", config=CONFIG | {"inputs": "model.py:inputs"})
    coverage = cache("merge", part, part, "--out", tmp_path / "out")[1]["coverage"]
    assert (coverage["evidence"], coverage["complete"]) == ("sampled", None) and "validate" in coverage["reason"]


def test_another_fingerprint_or_damage_is_refused(cache, low, tmp_path):
    other = warm(tmp_path / "other", ["high"], ELSEWHERE, traces=[HIGH])
    code, report = cache("merge", low, other, "--out", tmp_path / "out")
    assert code == 2 and "cpu" in report["error"]["message"]
    next(low.glob("cache/*/*.so")).write_bytes(b"")
    assert cache("merge", low, low, "--out", tmp_path / "out")[0] == 1 and not (tmp_path / "out").exists()
