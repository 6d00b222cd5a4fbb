"""The search alone, against failures that are plain functions of the calls."""

import pytest

from magicc.prove.session import searchable
from magicc.repro.bisect import smallest_needed
from magicc.repro.case import CaseCall
from magicc.repro.shrink import Shrinker


@pytest.fixture
def shrink(project):
    def shrink(declared, calls, fails, width=1):
        search = searchable(project("", f"inputs: []\n{declared}"))

        def fail(batch):
            assert all(call.sizes in search.range for calls in batch for call in calls)
            return [fails(calls) for calls in batch]

        steps = tuple(call if isinstance(call, CaseCall) else CaseCall(call) for call in calls)
        assert fails(steps)
        shrinker = Shrinker(steps, search, fail, width)
        shrinker.shrink()
        return shrinker

    return shrink


def sizes(shrinker):
    return [tuple(call.sizes.values()) for call in shrinker.calls]


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize(
    ("declared", "fails", "least"),
    [
        ("0..100000", lambda n: n > 4096, 4097),
        ("0..100000", lambda n: n in (9, 10, 13) or n > 5000, 9),
        ("0..100000", lambda n: n > 100 and n % 8 == 0, 104),
        ("{min: 64, max: 99968, step: 64}", lambda n: n > 1000, 1024),
        ("[0, 77, 256, 64000]", lambda n: n > 0, 77),
    ],
)
def test_one_size_reaches_its_exact_minimum(shrink, declared, fails, least, width):
    shrinker = shrink(f"sizes: {{n: {declared}}}", [{"n": 64000}], lambda calls: fails(calls[-1].sizes["n"]), width)
    assert sizes(shrinker) == [(least,)]


def test_only_the_calls_that_matter_stay(shrink):
    def fails(calls):
        seen = [call.sizes["n"] for call in calls]
        return 500 in seen[:-1] and seen[-1] > 700

    shrinker = shrink("sizes: {n: 1..999}", [{"n": n} for n in [*range(470, 530), 900]], fails)
    assert sizes(shrinker) == [(500,), (701,)]
    assert shrinker.trials < 100


def test_sizes_that_must_be_equal_move_together(shrink):
    def fails(calls):
        first, last = calls[0].sizes, calls[-1].sizes
        return first["a"] == first["b"] > 40 and last["a"] != last["b"]

    calls = [{"a": 700, "b": 700}, {"a": 300, "b": 20}]
    assert sizes(shrink("sizes: {a: 1..999, b: 1..999}", calls, fails)) == [(41, 41), (2, 1)]


def test_other_sizes_make_up_for_a_where_condition(shrink):
    declared = "sizes: {a: 0..999, b: 0..999}\nwhere: [a + b >= 500]"
    assert sizes(shrink(declared, [{"a": 90, "b": 900}], lambda calls: calls[-1].sizes["b"] >= 50)) == [(450, 50)]


def test_a_restart_stays_only_if_it_is_needed(shrink):
    calls = [{"n": 9}, CaseCall({"n": 8}, restart=True), {"n": 7}, CaseCall({"n": 6}, restart=True)]
    needed = shrink("sizes: {n: 1..9}", calls, lambda calls: any(call.restart for call in calls))
    assert needed.calls == (CaseCall({"n": 1}), CaseCall({"n": 1}, restart=True))
    assert shrink("sizes: {n: 1..9}", calls, lambda calls: len(calls) > 1).calls == (CaseCall({"n": 1}),) * 2


def test_ranks_go_before_sizes(shrink):
    declared = "sizes: {n: 1..999}\ncontext_parallel: {sizes: [1, 2, 4], over: [n]}"

    def fails(calls):
        return calls[-1].sizes["n"] // calls[-1].sizes["cp"] >= 100

    assert sizes(shrink(declared, [{"n": 800, "cp": 4, "rank": 3}], fails)) == [(100, 1, 0)]


@pytest.mark.parametrize(
    ("fails", "needed", "rounds"),
    [
        (lambda kept: {"b", "e"} <= kept, "be", 2),
        (lambda kept: True, "", 2),
        (lambda kept: len(kept) == 7, "abcdefg", 1),
        (lambda kept: "c" in kept and bool({"a", "f"} & kept), "ac", 6),
    ],
)
def test_the_smallest_set_of_settings(fails, needed, rounds):
    asked = []

    def fail(subsets):
        asked.append(subsets)
        return [fails(set(subset)) for subset in subsets]

    assert smallest_needed(tuple("abcdefg"), fail) == tuple(needed)
    assert len(asked) <= rounds
