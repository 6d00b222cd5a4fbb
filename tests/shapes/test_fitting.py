import itertools
import random

import pytest

from magicc.shapes.expr import evaluate, holds
from magicc.shapes.fitting import fit

RANGE = {"batch": range(1, 5), "height": range(16, 65), "width": range(16, 65), "words": range(78)}


def draw(generator):
    return {name: generator.choice(values) for name, values in RANGE.items()}


def fitted(truth):
    """As a survey does it: corners and random requests, then one in each gap, until the fit holds on new ones."""
    generator = random.Random(1)
    corners = itertools.product(*((values[0], values[-1]) for values in RANGE.values()))
    rows = [dict(zip(RANGE, corner, strict=True)) for corner in corners] + [draw(generator) for _ in range(20)]
    others = [draw(generator) for _ in range(3000)]
    for _ in range(20):
        found = fit(rows, [evaluate(truth, row) for row in rows])
        more = [draw(generator) for _ in range(8)]
        if found:
            in_gaps = [next((row for row in others if holds(gap, row)), None) for gap in found.gaps]
            if not any(in_gaps) and all(evaluate(found.expression, row) == evaluate(truth, row) for row in more):
                return found.expression, others
            more += filter(None, in_gaps)
        rows += more
    return None, others


@pytest.mark.parametrize(
    "truth",
    [
        "3 * words + 2",
        "height + width + words",
        "(height // 4) * (width // 4)",
        "(height // 4) * (width // 4) + words",
        "(height // 16) * (width // 16) + 1",
        "3072 * batch * ((height + 1) // 2) * (width // 8)",
        "32 * max(words, 1)",
        "(words + 15) // 16 * 16",
        "(height - 5) // 3 + 1",
        "(words - 1) % 16 + 1",
        "min(words, 50)",
        "1 if height * width > 2304 else 0",
        "1 if height > 48 or width > 40 else 0",
        "8 if words <= 8 else 16 if words <= 16 else 32 if words <= 32 else 64 if words <= 64 else 128",
        "7 if batch == 1 else 64 * words",
    ],
)
def test_a_relation_is_found_from_samples_and_holds_elsewhere(truth):
    expression, others = fitted(truth)
    assert expression is not None
    assert [row for row in others if evaluate(expression, row) != evaluate(truth, row)] == []


def test_a_known_expression_is_used_as_a_part():
    generator = random.Random(0)
    rows = [draw(generator) for _ in range(12)]
    tokens = "(height // 5) * (width // 7)"
    values = [evaluate(f"{tokens} + words", row) for row in rows]
    assert fit(rows, values, pieces=False) is None
    assert fit(rows, values, [tokens]).expression == "words + height // 5 * (width // 7)"


def test_padding_to_a_power_of_two_is_found_however_many_buckets_it_has():
    rows = [{"n": n} for n in (1, 5, 8, 9, 70, 300, 1025, 3000, 6000)]
    expression = fit(rows, [8, 8, 8, 16, 128, 512, 2048, 4096, 6000]).expression
    assert [evaluate(expression, {"n": n}) for n in (17, 32, 33, 1024, 4097)] == [32, 32, 64, 1024, 6000]


def test_noise_and_two_values_at_one_point_have_no_relation():
    generator = random.Random(0)
    rows = [draw(generator) for _ in range(40)]
    assert fit(rows, [generator.randrange(row["height"]) for row in rows]) is None
    assert fit([*rows, rows[0]], [*(row["words"] for row in rows), 1000]) is None
