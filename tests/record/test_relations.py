import random

import pytest

from magicc.config.records import Size
from magicc.record.draft.ranges import size_of
from magicc.shapes.relations import Table, infer_relations

A, B, C = (3, 10, 7, 21, 4, 13, 9), (40, 17, 33, 25, 61, 19, 52), (5, 2, 11, 2, 8, 6, 3)


def infer(function, lists=()):
    relations = infer_relations(Table({"a": A, "b": B, "c": C, "it": tuple(map(function, A, B, C))}, lists))
    return list(relations.sizes), relations.expressions["it"]


@pytest.mark.parametrize(
    ("function", "expression"),
    [
        (lambda a, b, c: 512, "512"),
        (lambda a, b, c: b, "b"),
        (lambda a, b, c: a + b + c, "a + b + c"),
        (lambda a, b, c: a * b, "a * b"),
        (lambda a, b, c: b * b, "b * b"),
        (lambda a, b, c: 4 * a * c, "4 * a * c"),
        (lambda a, b, c: b + 1, "b + 1"),
        (lambda a, b, c: 3 * a + 2 * b + 77, "3 * a + 2 * b + 77"),
        (lambda a, b, c: a * b + 1, "a * b + 1"),
        (lambda a, b, c: (b + 15) // 16 * 16, "16 * ((b + 15) // 16)"),
        (lambda a, b, c: b // 4, "b // 4"),
        (lambda a, b, c: (b + 3) // 4, "(b + 3) // 4"),
    ],
)
def test_a_number_that_follows_from_others_is_no_size(function, expression):
    assert infer(function) == (["a", "b", "c"], expression)


def test_a_list_gives_its_largest_item():
    assert infer(lambda a, b, c: max(a, c), (("a", "c"),)) == (["a", "b", "c"], "max(a, c)")


def test_two_calls_are_enough_for_the_sum_of_a_list():
    table = Table({"x": (128, 100), "v": (128, 60), "a": (0, 21), "t": (0, 19)}, (("v", "a", "t"),))
    relations = infer_relations(table)
    point = dict.fromkeys(relations.sizes, 1000)
    values = {name: eval(text, point) for name, text in relations.expressions.items()}
    assert values["x"] == values["v"] + values["a"] + values["t"]


def test_a_list_with_a_fixed_sum_has_one_size_less():
    relations = infer_relations(Table({"a": (10, 30), "b": (54, 34)}, (("a", "b"),)))
    assert relations.expressions == {"a": "a", "b": "64 - a"}


def test_one_call_in_thousands_breaks_a_relation():
    generator = random.Random(0)
    a = tuple(generator.sample(range(2, 10**6), 5000))
    b = tuple(2 * value + (at == 4321) for at, value in enumerate(a))
    assert infer_relations(Table({"a": a, "b": b})).expressions["b"] == "b"


def test_a_negative_int_is_a_size_less_a_constant():
    relations = infer_relations(Table({"shift": (-3, 0, 4)}))
    assert (relations.sizes, relations.expressions) == ({"shift": (0, 3, 7)}, {"shift": "shift - 3"})


@pytest.mark.parametrize(
    ("seen", "size"),
    [
        (dict.fromkeys([6, 10], 1), Size("n", 6, 10)),
        (dict.fromkeys([16, 40, 64], 1), Size("n", 16, 64, 8)),
        (dict.fromkeys([17, 33, 49, 97], 1), Size("n", 17, 97, 16)),
        (dict.fromkeys([1, 2, 4, 8], 50), Size("n", 1, 8, listed=(1, 2, 4, 8))),
        (dict.fromkeys([1, 2, 3], 50), Size("n", 1, 3)),
        ({1: 50, 2: 50, 7: 1}, Size("n", 1, 7)),
    ],
)
def test_steps_and_buckets_need_evidence(seen, size):
    assert size_of("n", seen) == size
