import itertools
import random

import pytest
from generated import random_condition

from magicc.config.records import Config, ContextParallel, ListInput, Reference, Size
from magicc.shapes.classes import zero_one_classes
from magicc.shapes.range import Range
from magicc.shapes.search import Search

SPLITS = ["contiguous", "padded", "zigzag", "per-modality"]


def declared(*sizes, **keys):
    return Range(Config("/", Reference("m", "f"), ListInput(()), sizes, **keys))


def owned_tokens(split, lengths, cp, rank):
    """Each split written out token by token."""
    modalities = [[kind] * length for kind, length in enumerate(lengths)]

    def dealt(tokens):
        start = sum(len(tokens[earlier::cp]) for earlier in range(rank))
        return tokens[start : start + len(tokens[rank::cp])]

    if split == "per-modality":
        return [token for tokens in modalities for token in dealt(tokens)]
    tokens = list(itertools.chain(*modalities))
    if split == "contiguous":
        return dealt(tokens)
    chunks = cp if split == "padded" else 2 * cp
    tokens += [len(lengths) - 1] * (-len(tokens) % chunks)
    width = len(tokens) // chunks
    owned = [rank] if split == "padded" else [rank, chunks - 1 - rank]
    return [token for chunk in owned for token in tokens[chunk * width : (chunk + 1) * width]]


@pytest.mark.parametrize("split", SPLITS)
def test_each_split_gives_a_rank_the_tokens_it_owns(split):
    sizes = Size("v", 0, 6), Size("a", 0, 3), Size("t", 0, 2)
    space = declared(*sizes, context_parallel=ContextParallel((1, 2, 3), ("v", "a", "t"), split))
    for point in space:
        tokens = owned_tokens(split, [point[name] for name in "vat"], point["cp"], point["rank"])
        assert [space.local_sizes(point)[name] for name in "vat"] == [tokens.count(kind) for kind in range(3)]


@pytest.mark.parametrize("seed", range(40))
def test_the_solver_agrees_with_brute_force(seed):
    generator = random.Random(seed)
    parallel = ContextParallel((1, 2), ("a", "b"), generator.choice(SPLITS)) if seed % 2 else None
    sizes = Size("a", 0, 9, generator.choice([1, 3])), Size("b", 1, 7, listed=(1, 2, 5, 7))
    space = declared(*sizes, where=("a + b >= 2",), context_parallel=parallel)
    search = Search(space)
    for _ in range(4):
        condition = random_condition(generator, ["a", "b"])
        meeting = [point for point in space if space.satisfies(point, condition)]
        simplest = min(meeting, key=lambda p: (p.get("cp"), p.get("rank"), p["a"] + p["b"], p["b"]), default=None)
        assert search.smallest(condition) == simplest, condition
    assert not search.enumerated and search.doubt is None


def test_three_modalities_under_cp_fall_into_26_classes():
    sizes = Size("v", 0, 100_000), Size("a", 0, 4096), Size("t", 0, 512)
    parallel = ContextParallel((1, 2, 4, 8), ("v", "a", "t"))
    search = Search(declared(*sizes, where=("v + a + t >= 8",), context_parallel=parallel))
    assert len(list(zero_one_classes(search, ["v + a + t", "v", "a", "t"]))) == 26


def test_a_rounded_quotient_is_solved_exactly():
    search = Search(declared(Size("n", 0, 10**9)))
    assert search.smallest("ceil(n / 4) == 1000") == {"n": 3997}
    assert search.always("floor(n / 2) == n // 2") and search.doubt is None


@pytest.mark.parametrize("sign", ["<", "<=", ">", ">="])
@pytest.mark.parametrize("bound", [0.1, 0.3, 1 / 3, 0.5])
def test_a_quotient_is_compared_with_a_float_as_python_does(sign, bound):
    space, condition = declared(Size("a", 0, 12), Size("b", 1, 30)), f"a / b {sign} {bound}"
    search = Search(space)
    meeting = " or ".join(f"a == {p['a']} and b == {p['b']}" for p in space if space.satisfies(p, condition))
    assert search.equivalent(condition, meeting) and not search.enumerated


def test_what_the_solver_cannot_read_is_enumerated_in_a_small_range():
    search = Search(declared(Size("n", 0, 100)))
    assert search.smallest("sqrt(n) > 7.5") == {"n": 57}
    assert not search.enumerated
    assert search.any("sqrt(n) > 11") is None
    assert search.enumerated and search.doubt is None


def test_in_a_large_range_it_is_only_sampled():
    search = Search(declared(Size("n", 0, 10**12)))
    assert search.any("sqrt(n) == 777777.0") is None
    assert "sqrt(n)" in search.doubt


def test_a_solver_that_gives_up_leaves_a_doubt():
    search = Search(declared(*(Size(name, 1, 10**6) for name in "abc")), solver_seconds=0.05)
    assert search.any("a ** 3 + b ** 3 == c ** 3") is None
    assert "gave up" in search.doubt
