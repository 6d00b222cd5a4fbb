"""A `program` through shards, a remote, the cache commands and Ray's shipment."""

from dataclasses import replace

import pytest
from kit import magicc

from magicc.bundle.manage.key import key
from magicc.bundle.manage.merge import merge
from magicc.bundle.records import Shard
from magicc.cluster.ray.jobs import ship
from magicc.cluster.records import WarmOrder
from magicc.config.load import load_config
from magicc.errors import InputError
from magicc.prove.warm import Reuse, warm
from magicc.record.traffic import check_traffic
from magicc.report.progress import Progress

PROGRAM = """
import torch

def build():
    small, large = (torch.compile(each, backend="eager") for each in (lambda x: x.cos(), wide))
    return lambda n: (small if n < 5 else large)(torch.randn(n))

def wide(x):
    return x.sin()
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "magicc.yaml").write_text("{program: 'program.py:build', sizes: {n: 3..6}, device: cpu}")
    return tmp_path / "magicc.yaml"


def test_shards_merge_into_a_whole_that_another_machine_need_not_survey(file, options, tmp_path):
    config, whole, titles = load_config(file), tmp_path / "whole", []
    parts = [tmp_path / "1", tmp_path / "2"]
    for index, part in enumerate(parts, start=1):
        assert warm(config, part, options, shard=Shard(index, 2)).coverage.complete is False
    coverage = merge(parts, whole, ()).coverage
    assert (coverage.evidence, coverage.complete, coverage.graphs) == ("inferred", True, 2)
    assert merge(parts[:1], tmp_path / "half", ()).coverage.complete is False
    assert "program.py:build" in magicc("cache", "ls", whole).stdout

    class Stages(Progress):
        def stage(self, title, total=None):
            titles.append(title)

    pulling = Reuse(seeds=lambda session: [whole])
    assert warm(config, tmp_path / "pulled", replace(options, progress=Stages()), reuse=pulling).coverage.complete
    assert titles == ["Building the model"]


def test_the_cache_key_follows_the_programs_source(file, options):
    before = key(load_config(file), options).key
    file.with_name("program.py").write_text(PROGRAM.replace("sin", "tan"))
    assert key(load_config(file), options).key != before


def test_a_node_finds_a_program_that_has_an_absolute_path(file, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    overrides = (f"program={file.with_name('program.py')}:build",)
    _, job, _ = ship(load_config(file, overrides), WarmOrder(str(file), overrides))
    assert str(load_config(file, job.order.overrides).model) == "program.py:build"


def test_traffic_is_refused_before_anything_is_read(file, tmp_path):
    with pytest.raises(InputError, match="cannot judge a `program`"):
        check_traffic(tmp_path / "absent", load_config(file))
