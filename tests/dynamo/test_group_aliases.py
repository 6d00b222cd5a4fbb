import pytest
import torch
import torch.distributed as dist

from magicc.dynamo import group_aliases
from magicc.dynamo.group_aliases import alias_groups, groups_in, other_group
from magicc.dynamo.patches import Patch


def join(rank):
    dist.init_process_group("fake", store=Patch.FAKE_STORE.find()(), rank=rank, world_size=4)


def reducing_over(*groups):
    graph = torch.fx.Graph()
    x = graph.placeholder("x")
    for group in groups:
        x = graph.call_function(torch.ops._c10d_functional.all_reduce, (x, "sum", group.group_name))
    graph.output(x)
    return torch.fx.GraphModule({}, graph)


@pytest.fixture(autouse=True)
def world(monkeypatch):
    monkeypatch.setattr(group_aliases, "_aliases", {})
    monkeypatch.setattr(group_aliases, "_is_on", [])
    alias_groups()
    join(0)
    yield
    dist.destroy_process_group()
    Patch.CALL_BACKEND.forget(group_aliases._compile_with_aliases)
    Patch.REGISTER_GROUP.undo()


def test_groups_of_one_size_never_share_an_alias():
    groups = [dist.new_group([0, 1]), dist.new_group([0, 2]), dist.group.WORLD]
    aliases = [alias for alias, _ in groups_in(reducing_over(*groups)).values()]
    assert aliases == ["group-of-2.0", "group-of-2.1", "group-of-4.0"]
    assert [*map(Patch.FIND_GROUP.find(), aliases)] == groups


def test_a_saved_graph_is_refused_where_its_alias_would_be_another_group():
    first, second = dist.new_group([0, 1]), dist.new_group([0, 2])
    saved = groups_in(reducing_over(first))
    assert other_group(saved) is None
    assert "goes by group-of-2.1 here" in other_group({second.group_name: ["group-of-2.0", [0, 2]]})
    assert "has the ranks [0, 1] here" in other_group({first.group_name: ["group-of-2.0", [0, 3]]})
    assert "no process group" in other_group({"absent": ["group-of-2.0", [0, 1]]})


def test_an_alias_passes_to_the_group_that_takes_the_name():
    groups_in(reducing_over(dist.group.WORLD))
    dist.destroy_process_group()
    join(3)
    assert Patch.FIND_GROUP.find()("group-of-4.0").rank() == 3
