"""A plain cache folder, filled by a program that ran without magicc."""

import subprocess
import sys
from pathlib import Path

import pytest
from kit import environment


@pytest.fixture(scope="module")
def seen(run, tmp_path_factory):
    cache, script = tmp_path_factory.mktemp("cache"), Path(__file__).with_name("project") / "from_cache.py"
    subprocess.run([sys.executable, script], env=environment(TORCHINDUCTOR_CACHE_DIR=cache), check=True)
    (kernel,) = cache.glob("*/*.main.so")
    kernel.unlink()
    return run("--cache", cache, python=[script, "again"])


def test_watching_changes_no_key(seen):
    assert seen.misses("hit") == []
    assert seen.report["hits"] == 2


def test_a_missing_kernel(seen):
    (miss,) = seen.misses("kernel")
    assert miss["reason"] == "missing-kernel"
    assert miss["counts"] == {"traces": 0, "graph_compiles": 0, "kernel_builds": 1, "autotunes": 0}
    assert miss["seconds"] > 0


def test_a_build_in_inductors_pool_counts_and_the_programs_own_does_not(seen):
    assert seen.miss("pool") == ("missing-kernel", "no graph missed, but 1 kernel did: pooled.c")
    assert seen.report["counts"]["kernel_builds"] == 2


def test_another_world_size(seen):
    because = "the number of ranks in all_gather_into_tensor is 4 here and 2 in the cache"
    assert seen.miss("world size") == ("world-size", because)


def test_a_first_request_that_a_dynamic_graph_would_have_served(seen):
    reason, because = seen.miss("order")
    assert reason == "request-order"
    assert because.startswith("x.shape was traced as (9, 4); the graph in the cache would fit")


def test_another_dtype(seen):
    assert seen.miss("dtype") == ("dtype", "x is float64 here and float32 in the cache")


def test_misses_do_not_fail_a_run_that_is_not_strict(seen):
    assert (seen.status, seen.report["ok"], seen.report["findings"]) == (0, True, [])
