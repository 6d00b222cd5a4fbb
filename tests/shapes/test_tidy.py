import itertools
import random

import pytest
from generated import random_condition, random_number

from magicc.shapes.expr import all_of, any_of, evaluate, negate, substitute, tidy


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ("64 * audio < 2", "audio <= 0"),
        ("2 <= video", "video >= 2"),
        ("text + audio + video == video + audio + text", "True"),
        ("video == video + audio + text", "audio + text == 0"),
        ("2 * a == 7", "False"),
        ("2 * a + 2 > 2 * b + 2", "a > b"),
        ("2 <= n <= 4096", "n >= 2 and n <= 4096"),
        ("max(1, 6) * max(1, n)", "6 * max(n, 1)"),
        ("not n % 4 == 0", "n % 4 != 0"),
        ("n / 2 > 1.5", "n / 2 > 1.5"),
    ],
)
def test_conditions_read_as_a_person_writes_them(given, plain):
    assert tidy(given) == plain


@pytest.mark.parametrize("seed", range(200))
def test_rewriting_never_changes_a_value(seed):
    generator = random.Random(seed)
    first, second = (random_condition(generator, ["a", "b"]) for _ in range(2))
    number = random_number(generator, ["a", "b"], 3)
    for a, b in itertools.product(range(6), repeat=2):
        values = {"a": a, "b": b}
        one, other = evaluate(first, values), evaluate(second, values)
        assert evaluate(tidy(number), values) == evaluate(number, values)
        assert evaluate(tidy(first), values) == one
        assert evaluate(negate(first), values) == (not one)
        assert evaluate(all_of([first, any_of([second, negate(first)])]), values) == (one and other)
        assert evaluate(substitute(first, {"a": "b + 1", "b": "a"}), values) == evaluate(first, {"a": b + 1, "b": a})
