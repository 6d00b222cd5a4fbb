import socket

import pytest


@pytest.fixture(scope="module")
def seen(run, bundle, tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    scratch = tmp_path_factory.mktemp("scratch")
    return run("--bundle", bundle, python=[*launch, "ranks.py"], TMPDIR=scratch, GLOO_SOCKET_IFNAME="lo"), scratch


def test_each_rank_is_served_and_a_killed_ranks_miss_is_kept(seen):
    report = seen[0].report
    assert [(miss["reason"], miss["rank"], miss["call"]) for miss in report["misses"]] == [("size", 1, 2)]
    assert (report["hits"], report["regions"][0]["processes"]) == (2, 2)
    assert seen[0].status == report["status"] != 0


def test_a_rank_that_compiles_alone_is_reported(seen):
    (finding,) = seen[0].findings("uneven-compile")
    assert finding["message"] == "in call 2 of Block.forward, rank 1 compiled while rank 0 did not"


def test_no_copy_of_the_bundle_is_left_behind(seen):
    assert not list(seen[1].glob("magicc-*"))
