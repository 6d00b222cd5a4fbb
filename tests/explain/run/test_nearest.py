"""Which stored graph a miss is compared with, and what is claimed of it."""

import pytest

from magicc.explain.misses.key_fields import Keyed
from magicc.explain.misses.nearest import find_nearest
from magicc.trace.events import Input


def graph(size, *calls, tensors=1):
    lines = [f"    out_{at} = torch.ops.aten.{call}" for at, call in enumerate(calls)]
    tensor = f"dtype=torch.float32, shape=torch.Size([{size}, 4]), stride=(4, 1), device=device(type='cpu')"
    fields = {"gm": "\n".join(["def forward(self, arg0_1):", *lines])}
    fields |= {f"example_inputs[{at}]": tensor for at in range(tensors)}
    return Keyed("", {name: (text, text) for name, text in fields.items()})


def nearest(live, *stored):
    return find_nearest(live, [Input("x", (9, 4), (4, 1))] * len(live.tensors), stored, "in the bundle")


@pytest.mark.parametrize(
    ("size", "call", "reason", "words"),
    [
        ("9", "neg.default(arg0_1)", "request-order", "would fit"),
        ("9", "erf.default(arg0_1)", "request-order", "has other operations too"),
        ("s38", "erf.default(arg0_1)", "graph", "`aten.erf.default(_)` where the one in the bundle has `aten.neg"),
    ],
)
def test_only_a_graph_of_the_same_operations_would_fit(size, call, reason, words):
    cause = nearest(graph(size, call), graph("s4", "neg.default(arg0_1)")).shape
    assert cause.reason == reason and words in cause.because


def test_of_graphs_with_like_operations_the_one_with_like_arguments_is_nearest():
    prefill, step = ([f"sum.dim_IntList(arg0_1, [{dim}])"] * 12 for dim in (0, 1))
    unmasked = graph("s4", *prefill, "neg.default(arg0_1)", "abs.default(arg0_1)")
    found = nearest(graph("s4", *prefill, tensors=2), graph("s4", *step, tensors=3), unmasked)
    assert found.graph is unmasked and found.shape.because.endswith("it takes 2 tensors, and that one 1")
