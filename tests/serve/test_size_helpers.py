import pytest
import torch

import magicc

SPLITS = [(8, 0, 0), (3, 2, 3), (1, 1, 0), (0, 0, 1), (4, 4, 4)]


@pytest.fixture
def graphs():
    torch.compiler.reset()
    yield []
    torch.compiler.reset()


def counting(graphs):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    return backend


def block(x, carrier):
    return torch.cat([part * (at + 1) for at, part in enumerate(torch.split(x, list(carrier.shape)))])


def tokens(sizes):
    x = torch.randn(sum(sizes), 2)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    return x


def test_a_carrier_holds_no_data_whatever_its_sizes():
    carrier = magicc.size_carrier([100_000, 4096, 1])
    assert carrier.shape == (100_000, 4096, 1)
    assert carrier.stride() == (0, 0, 0)
    assert carrier.untyped_storage().nbytes() <= 1
    assert magicc.size_carrier(torch.tensor([2, 0])).shape == (2, 0)
    with pytest.raises(ValueError, match="negative"):
        magicc.size_carrier([3, -1])


def test_one_graph_serves_zeros_ones_and_equal_sizes(graphs):
    compiled = torch.compile(block, backend=counting(graphs), fullgraph=True)
    for sizes in SPLITS:
        x = tokens(sizes)
        assert torch.equal(compiled(x, magicc.size_carrier(sizes)), block(x, magicc.size_carrier(sizes)))
    assert len(graphs) == 1


def test_the_inner_block_of_a_two_level_compile_has_one_graph(graphs):
    inner = torch.compile(block, backend=counting(graphs))

    def outer(x, counts):
        return run_inner(x, magicc.size_carrier(counts.tolist()))

    run_inner = torch.compiler.disable(lambda *arguments: inner(*arguments), recursive=False)
    compiled = torch.compile(outer, backend="eager", dynamic=True)
    for sizes in SPLITS:
        x = tokens(sizes)
        assert torch.equal(compiled(x, torch.tensor(sizes)), block(x, magicc.size_carrier(sizes)))
    assert len(graphs) == 1


@pytest.mark.parametrize("fullgraph", [False, True])
def test_both_helpers_work_inside_compiled_code(graphs, fullgraph):
    def model(x, sizes):
        return block(magicc.require_dynamic(x, 0), magicc.size_carrier(sizes))

    compiled = torch.compile(model, backend=counting(graphs), fullgraph=fullgraph)
    for sizes in SPLITS[:2]:
        x = torch.randn(sum(sizes), 2)
        assert torch.equal(compiled(x, sizes), block(x, magicc.size_carrier(sizes)))
    assert graphs


@pytest.mark.parametrize("size", [0, 1])
def test_a_first_call_that_would_be_static_is_refused(graphs, size):
    with pytest.raises(ValueError, match=f"dimension -2 has size {size}"):
        magicc.require_dynamic(torch.ones(size, 4), -2)


def test_a_size_of_one_is_accepted_after_a_dynamic_graph_exists(graphs):
    compiled = torch.compile(torch.sin, backend=counting(graphs))
    counts = []
    for size in (5, 9, 1):
        compiled(magicc.require_dynamic(torch.ones(size), 0))
        counts.append(len(graphs))
    assert counts == [1, 1, 2]
