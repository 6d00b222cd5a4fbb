"""Control groups and MIG, laid out as the kernel's and NVIDIA's manuals show them."""

import os

import pytest
from bundle.synthetic import put

from magicc.procs import cgroups
from magicc.procs.gpus import visible_gpus

GIB = 1 << 30
V2 = "30 23 0:26 {root} {folder}/fs rw - cgroup2 cgroup2 rw\n"
V1 = (
    "31 23 0:27 {root} {folder}/fs/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
    "32 23 0:28 {root} {folder}/fs/memory rw - cgroup cgroup rw,memory\n"
)


@pytest.fixture
def limits(tmp_path, monkeypatch):
    def read(groups, mounts, files, root="/"):
        folder = tmp_path / "a b"
        monkeypatch.setattr(cgroups, "PROCESS", folder)
        put(folder / "cgroup", groups)
        escaped = str(folder).replace(" ", "\\040")
        put(folder / "mountinfo", "23 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts.format(root=root, folder=escaped))
        for name, value in files.items():
            put(folder / "fs" / name, f"{value}\n")
        return cgroups.core_limit(), cgroups.memory_left()

    return read


def test_the_tightest_ancestor_counts_with_what_its_other_children_use(limits):
    files = {
        "pod/app/cpu.max": "max 100000",
        "pod/app/memory.max": 6 * GIB,
        "pod/app/memory.current": GIB,
        "pod/cpu.max": "250000 100000",
        "pod/memory.max": "max",
        "pod/memory.high": 8 * GIB,
        "pod/memory.current": 7 * GIB,
        "pod/memory.stat": f"anon 1\ninactive_file {2 * GIB}",
    }
    assert limits("0::/pod/app\n", V2, files) == (3, 3 * GIB)


@pytest.mark.parametrize(("root", "inner"), [("/", "docker/1f/"), ("/docker/1f", "")])
def test_v1_on_a_host_and_in_a_container(limits, root, inner):
    files = {
        f"cpu,cpuacct/{inner}cpu.cfs_quota_us": 200000,
        f"cpu,cpuacct/{inner}cpu.cfs_period_us": 100000,
        f"memory/{inner}memory.limit_in_bytes": 4 * GIB,
        f"memory/{inner}memory.usage_in_bytes": 2 * GIB,
        f"memory/{inner}memory.stat": f"inactive_file 5\ntotal_inactive_file {GIB}",
    }
    assert limits("4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n0::/\n", V1, files, root) == (2, 3 * GIB)


def test_no_limit(limits):
    files = {"cpu,cpuacct/cpu.cfs_quota_us": -1, "cpu,cpuacct/cpu.cfs_period_us": 100000}
    assert limits("2:cpu,cpuacct:/\n", V1, files) == (None, None)


LISTING = """GPU 0: NVIDIA H100 (UUID: GPU-a)
  MIG 3g.40gb     Device  0: (UUID: MIG-large)
  MIG 1g.10gb+me  Device  1: (UUID: MIG-small)
GPU 1: NVIDIA H100 (UUID: GPU-b)
"""


@pytest.mark.parametrize("free", ["[N/A]", "[Insufficient Permissions]", "81000"])
@pytest.mark.parametrize(
    ("visible", "megabytes"),
    [
        (None, [9000]),
        ("MIG-large", [36000]),
        ("MIG-GPU-a/1/0", [9000]),
        ("0", [9000]),
        ("1", [80000]),
        ("1,-1,0", [80000]),
    ],
)
def test_a_mig_slice_has_only_its_own_memory(tmp_path, monkeypatch, free, visible, megabytes):
    put(tmp_path / "listing", LISTING)
    put(tmp_path / "rows", f"0, GPU-a, {free}, NVIDIA H100\n1, GPU-b, 80000, NVIDIA H100\n")
    script = f'#!/bin/sh\ncd {tmp_path}\nif [ "$1" = -L ]; then cat listing; else cat rows; fi\n'
    put(tmp_path / "nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    cards = visible_gpus({"CUDA_VISIBLE_DEVICES": visible} if visible else {}).cards
    assert [card.free_bytes >> 20 for card in cards] == megabytes
