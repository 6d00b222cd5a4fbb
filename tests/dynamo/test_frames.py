import pytest
import torch

from magicc.dynamo.frames import watch_frames, watch_graph_runs


def branching(x):
    return x + 1 if x.shape[0] > 7 else x - 1


def watched(read, drop_guards=False):
    """What `read` makes of each frame, which is valid only while it compiles."""
    seen = []
    watch_frames(lambda frame: seen.append(read(frame)), drop_guards=drop_guards)
    return seen


def admitted(guards, lengths):
    scopes = {length: {"L": {"x": torch.ones(length)}} for length in lengths}
    return [length for length in lengths if all(eval(guard.code, scopes[length]) for guard in guards)]


def test_guards_include_those_that_the_backend_adds():
    def backend(graph, inputs):
        assert next(each for each in inputs if isinstance(each, torch.SymInt)) <= 20
        return graph

    seen = watched(lambda frame: list(frame.shape_guards()))
    torch.compile(branching, backend=backend, dynamic=True)(torch.ones(9))
    assert admitted(seen[0], [7, 8, 20, 21]) == [8, 20]


def test_static_sizes_and_constants_are_seen():
    seen = watched(lambda frame: {guard.source.name: guard for guard in frame.source_guards()})
    torch.compile(lambda x, n: x + n, backend="eager", dynamic=True)(torch.ones(1, 5), 0)
    sizes = seen[0]["L['x']"].sizes
    assert sizes[0] == 1
    assert [type(size) for size in sizes] == [int, torch.SymInt]
    assert seen[0]["L['n']"].source.value == 0


def test_equal_sizes_share_a_symbol():
    seen = watched(lambda frame: [frame.symbol(f"L['x'].size()[{dim}]") for dim in range(3)])
    torch.compile(lambda x: x + 1, backend="eager", dynamic=True)(torch.ones(4, 4, 5))
    [[first, second, third]] = seen
    assert None not in (first, third)
    assert first == second != third


@pytest.mark.parametrize(("drop_guards", "guarded", "result"), [(False, [True, True], 0), (True, [False], 2)])
def test_dropped_guards_reuse_the_first_graph(drop_guards, guarded, result):
    seen = watched(lambda frame: frame.guarded, drop_guards)
    compiled = torch.compile(branching, backend="eager", dynamic=True)
    compiled(torch.ones(9))
    assert compiled(torch.ones(3))[0] == result
    assert seen == guarded


def test_a_graph_break_is_placed():
    def broken(x):
        x = x + 1
        torch._dynamo.graph_break()
        return x * 2

    seen = watched(lambda frame: (frame.has_graph, frame.graph_break()))
    torch.compile(broken, backend="eager")(torch.ones(3))
    assert seen == [(True, f"{__file__}:{broken.__code__.co_firstlineno + 2}"), (True, None)]


def test_graph_runs_are_told_from_eager_ones():
    ran = []
    watch_graph_runs(ran.append)
    compiled = torch.compile(branching, backend="aot_eager")
    for _ in range(2):
        compiled(torch.ones(3))
    with torch.compiler.set_stance("force_eager"):
        compiled(torch.ones(3))
    assert ran == ["branching"] * 2
