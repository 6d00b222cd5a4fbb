import copy
import gc
import pickle
import re

import pytest
import torch

from magicc.dynamo.regions import watch_regions


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)

    def forward(self, x):
        return self.linear(x).sin()


def watching():
    seen = []

    def around(region, call, args, kwargs):
        seen.append(region)
        return call(*args, **kwargs)

    watch_regions(around)
    return seen


def test_every_way_to_compile_is_seen_with_its_name_and_options():
    seen = watching()

    @torch.compile(backend="eager", dynamic=True)
    def double(x):
        return x * 2

    first, second, x = Block(), Block(), torch.ones(2)
    wrapped = torch.compile(first, backend="eager")
    second.compile(backend="eager", fullgraph=True)
    for call in (double, wrapped, second, copy.deepcopy(wrapped), pickle.loads(pickle.dumps(wrapped))):
        call(x)
    assert [region.name for region in seen] == ["double", "Block.forward", *(f"Block.forward#{n}" for n in (2, 3, 4))]
    assert [region.target for region in seen[1:3]] == [first, second]
    assert seen[0].options == {"backend": "eager", "dynamic": True}
    assert seen[2].location.text == 'second.compile(backend="eager", fullgraph=True)'
    assert (double.__name__, wrapped.linear) == ("double", first.linear)
    assert torch.equal(wrapped(x), first(x))


def nested_program():
    """The graphs and guards of compiles inside compiles, with graph breaks between them."""
    graphs, guards = [], []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    def keep(entries):
        guards.append(sorted(re.sub(r"\d{6,}", "", f"{entry.guard_type} {entry.name}") for entry in entries))
        return [True] * len(entries)

    def compiled(target):
        return torch.compile(target, backend=backend, options={"guard_filter_fn": keep})

    class Decorated(torch.nn.Module):
        @compiled
        def forward(self, x):
            return x.cos()

    @compiled
    def breaking(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    inner, in_place, decorated = compiled(Block()), Block(), Decorated()
    in_place.compile(backend=backend)
    hidden = torch.compiler.disable(lambda x: inner(x))

    def outer(x):
        x = torch.compile(torch.tanh, backend=backend)(decorated(in_place(inner(x))))
        return hidden(breaking(torch.compile(torch.relu)(x)))

    compiled(outer)(torch.ones(2))
    compiled(Decorated())(torch.ones(3))
    return graphs, guards


def test_nested_compiles_give_the_same_graphs_and_guards_and_only_the_outermost_call_is_seen():
    from torch._dynamo import trace_rules
    from torch._dynamo.variables import TorchInGraphFunctionVariable

    unwatched = nested_program()
    torch.compiler.reset()
    seen = watching()
    # As in a program, where the watching starts before Dynamo fills its tables.
    trace_rules.clear_lru_cache()
    TorchInGraphFunctionVariable._get_handlers.cache_clear()
    assert nested_program() == unwatched
    assert [region.name for region in seen] == ["outer", "Decorated.forward#2"]


def test_an_error_passes_through_and_later_calls_are_still_seen():
    seen = watching()
    compiled = torch.compile(Block(), backend="eager")
    with pytest.raises(RuntimeError):
        compiled(torch.ones(3))
    compiled(torch.ones(2))
    assert len(seen) == 2


def test_a_closure_compiled_for_each_request_keeps_a_few_names():
    seen = watching()
    names = set()
    for _ in range(5):
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(2))
        names.add(seen.pop().name)
        gc.collect()
    assert len(names) <= 2
