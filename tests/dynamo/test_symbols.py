import torch

from magicc.dynamo.symbols import run_symbolically, symbolic_expression
from magicc.shapes.expr import evaluate, holds


def measure(sizes):
    packed = torch.cat([torch.empty(sizes["video"], 4), torch.empty(sizes["text"], 4)])
    length = packed.shape[0]
    return {"length": length, "half": length // 2, "longer": torch.sym_max(length, 9), "width": packed.shape[1]}


def test_results_are_expressions_that_hold_at_other_sizes():
    piece = run_symbolically(measure, {"video": 5, "text": 5})
    for sizes in ({"video": 3, "text": 4}, {"video": 20, "text": 7}):
        assert {name: evaluate(text, sizes) for name, text in piece.values.items()} == measure(sizes)


def test_the_branch_taken_becomes_the_condition():
    piece = run_symbolically(lambda sizes: {"n": 1 if sizes["video"] > 8 else 2}, {"video": 10})
    assert [holds(piece.when, {"video": video}) for video in (8, 9)] == [False, True]


def test_a_size_that_was_specialized_is_no_longer_symbolic():
    def specialize(sizes):
        assert symbolic_expression(sizes["video"]) is not None
        int(sizes["video"])
        assert symbolic_expression(sizes["video"]) is None
        return {}

    piece = run_symbolically(specialize, {"video": 10})
    assert not holds(piece.when, {"video": 11})
