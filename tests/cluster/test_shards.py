"""The split and the merge. tests/cluster/test_ci_page.py has them with Inductor, through to a validated bundle."""

from dataclasses import replace

import pytest
from bundle import synthetic
from kit import ROOT, codes, magicc, reseal

from magicc.bundle.manage.merge import merge
from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Shard
from magicc.bundle.remote.ship import push
from magicc.errors import InputError
from magicc.prove.signature import parse_signature
from magicc.prove.warm import warm

# A backend that adds a guard of its own, as Inductor does for a long sum, and that can fail.
BACKEND = """
import pathlib

@torch._dynamo.register_backend
def picky(graph, inputs):
    rows = next(node for node in graph.graph.nodes if node.op == "placeholder").meta["example_value"]
    if isinstance(rows, torch.SymInt) and rows > 150 and pathlib.Path(__file__).with_name("trouble").exists():
        raise RuntimeError("too many rows")
    return graph
"""


def shards(config, options, place, count):
    return [warm(config, place / str(index), options, shard=Shard(index, count)) for index in range(1, count + 1)]


def test_the_split_is_even_whatever_the_workers_and_merge_proves_an_inputs_function(cheap, options, tmp_path):
    config = cheap("inputs=model.py:inputs")
    one = warm(config, tmp_path / "1", options, shard=Shard(1, 2))
    two = warm(config, tmp_path / "2", replace(options, jobs=3), shard=Shard(2, 2))
    assert one.shard.split == two.shard.split
    assert {(each.coverage.graphs, each.coverage.complete, each.findings) for each in (one, two)} == {(2, False, ())}
    parts = [tmp_path / "1", tmp_path / "2"]
    coverage = merge(parts, tmp_path / "whole", ()).coverage
    assert (coverage.evidence, coverage.complete, coverage.graphs) == ("proved", True, 4)
    assert merge(parts, tmp_path / "wider", ["sizes.n=0..999"]).coverage.evidence == "sampled"
    alone = merge(parts[:1], tmp_path / "half", ())
    assert alone.coverage.complete is False and alone.findings[0].message == "shards are missing: 2/2"
    unproved = merge(parts[:1], tmp_path / "half", ["sizes.n=0..999"])
    assert (unproved.coverage.complete, unproved.findings) == (False, alone.findings[:1])
    with pytest.raises(InputError, match="only shard 1/2"):
        push(parts[0], str(tmp_path / "remote"))
    with pytest.raises(InputError, match="would replace the whole bundle"):
        warm(config, tmp_path / "whole", options, shard=Shard(1, 2))


def test_a_hole_that_only_the_backend_opens_has_one_owner(cheap, folder, options, tmp_path):
    with (folder / "model.py").open("a") as model:
        model.write(BACKEND)
    config, parts = cheap("compile.backend=picky", "sizes.n=2..200"), [tmp_path / name for name in "123"]
    (folder / "trouble").touch()
    reports = shards(config, options, tmp_path, 3)
    assert [codes(report) for report in reports] == [[], ["compile-error"], []]
    assert reports[2].coverage.graphs == 0 and "gets none" in reports[2].notes[0]
    assert "shard 2/3 did not build" in merge(parts, tmp_path / "whole", ()).findings[0].message
    (folder / "trouble").unlink()
    again = warm(config, parts[1], options, shard=Shard(2, 3))
    assert sorted(point["n"] for point in again.points) == [101, 151]
    coverage = merge(parts, tmp_path / "whole", ()).coverage
    assert (coverage.complete, coverage.graphs, read_manifest(tmp_path / "whole").shard) == (True, 3, None)


def test_a_range_past_the_budget_fails_though_each_share_is_within_it(cheap, options, tmp_path):
    report = warm(cheap("max_graphs=3"), tmp_path / "2", options, shard=Shard(2, 2))
    assert (codes(report), report.bundle) == (["graph-budget"], None)


@pytest.mark.parametrize("typed", ["0/2", "3/2", "1", ""])
def test_a_bad_shard_is_refused(folder, typed):
    done = magicc("warm", folder / "magicc.yaml", "--shard", typed)
    assert done.returncode == 2 and "I from 1 to N" in done.stderr


def test_a_format_1_signature_opens():
    signature = parse_signature((ROOT / "tests/samples/signature_1.json").read_bytes())
    assert (signature.varying, signature.doubt) == (("n",), None)


def test_two_caches_of_another_stack_are_not_mixed(tmp_path):
    parts = [synthetic.warm(tmp_path / name) for name in "ab"]
    for part in parts:
        synthetic.put(part / "cache/magicc-stack/any/model_rank_0/graph.py", part.name)
        reseal(part)
    with pytest.raises(InputError, match="another compile backend"):
        merge(parts, tmp_path / "whole", ())
    assert merge([parts[0], parts[0]], tmp_path / "whole", ()).coverage.complete


def test_gpu_shards_merge_across_host_cpus_unless_they_have_cpu_code(tmp_path):
    hosts = [replace(host, device="cuda:0", gpu="H100") for host in (synthetic.HERE, synthetic.ELSEWHERE)]
    parts = [synthetic.warm(tmp_path / str(host.cpu), environment=host) for host in hosts]
    with pytest.raises(InputError, match="differ in cpu"):
        merge(parts, tmp_path / "whole", ())
    for kernel in parts[0].rglob("*.so"):
        kernel.unlink()
    reseal(parts[0])
    assert merge(parts, tmp_path / "whole", ()).environment == hosts[1]
