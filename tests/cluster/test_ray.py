import io
import json
import os
import secrets
import select
import signal
import socket
import subprocess
import sys
import tempfile
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from bundle import synthetic
from bundle.synthetic import ELSEWHERE, HERE
from cluster.ray_nodes import QUIET
from kit import MAGICC, environment, magicc

from magicc.bundle.manifest import read_manifest
from magicc.bundle.remote.ship import pack
from magicc.cluster.ray import jobs, warm
from magicc.cluster.ray.client import Cluster, Lost, RayNode, Surveyed, able_nodes, connect, device_for, kinds_of
from magicc.cluster.ray.jobs import ship
from magicc.cluster.records import FleetReport, NodeAnswer, NodeJob, WarmOrder
from magicc.codec import decode, encode
from magicc.config.load import load_config
from magicc.errors import CannotRunError, InputError
from magicc.prove.records import Coverage
from magicc.prove.session import Options
from magicc.report.progress import Progress
from magicc.trace.outcome import Counts

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

# Each process that builds the model says where its code came from. The first to reach the fourth graph waits.
WITNESS = """
import json, os, pathlib, magicc

with open(os.environ["SEEN"], "a") as seen:
    print(json.dumps([__file__, magicc.__file__]), file=seen)


@torch._dynamo.assume_constant_result
def pause():
    try:
        pathlib.Path(os.environ["PIPE"]).rename(os.environ["PIPE"] + ".taken")
    except FileNotFoundError:
        return True
    pathlib.Path(os.environ["PIPE"] + ".taken").write_text(str(os.getpid()))
    __import__("time").sleep(600)
"""


@pytest.fixture
def cluster():
    """The variables and the address of two nodes, which see neither this checkout's path nor the project."""
    variables = QUIET | {"RAY_AUTH_TOKEN": secrets.token_hex(16)}
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as short:  # a socket's path has 107 bytes
        command = [sys.executable, "-P", Path(__file__).with_name("ray_nodes.py"), short]
        env = os.environ | variables | {"PYTHONPATH": "", "TMPDIR": short}
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as nodes:
            yield variables, nodes.stdout.readline().strip(), Path(short)


@needs_ray
def test_two_nodes_build_a_valid_bundle_though_a_worker_is_killed(cluster, folder, tmp_path):
    (variables, address, node_folder), model = cluster, folder / "model.py"
    source = model.read_text().replace("> 100:", "> 100 and pause():")
    model.write_text(source + WITNESS)
    os.mkfifo(pipe := tmp_path / "pipe")
    signal_pipe = os.open(pipe, os.O_RDWR)
    env = json.dumps({"SEEN": str(tmp_path / "seen"), "PIPE": str(pipe)})
    command = [*MAGICC, "warm", "magicc.yaml", "--ray", address, "--set", f"env={env}", "--json"]
    command += ["--out", tmp_path / "bundle", "--remote", tmp_path / "remote"]
    with subprocess.Popen(command, cwd=folder, env=environment(**variables), stdout=subprocess.PIPE) as driver:
        assert select.select([signal_pipe, driver.stdout], [], [], 900)[0] == [signal_pipe]
        compiling = psutil.Process(int(os.read(signal_pipe, 32)))
        worker = next(each for each in compiling.parents() if each.cmdline()[0].startswith("ray::"))
        assert psutil.Process() in worker.parents()
        worker.send_signal(signal.SIGKILL)
        report = json.loads(driver.communicate(timeout=900)[0])

    assert (driver.returncode, report["findings"], report["notes"]) == (0, [], [])
    assert (report["coverage"]["complete"], report["counts"]["graph_compiles"]) == (True, 4)
    assert [(kind["nodes"], kind["tasks"]) for kind in report["kinds"]] == [(2, 3)]
    validation = report["validation"]
    assert {check["status"] for check in validation["checks"]} == {"hit"}
    assert (validation["counts"]["graph_compiles"], validation["counts"]["kernel_builds"]) == (0, 0)
    assert report["remote"]["pushed"] == read_manifest(tmp_path / "bundle").checksum

    places = [file for line in (tmp_path / "seen").read_text().splitlines() for file in json.loads(line)]
    assert all(Path(file).is_relative_to(node_folder) for file in places)
    assert len({Path(file).relative_to(node_folder).parts[0] for file in places}) == 4  # one task ran twice
    assert read_manifest(tmp_path / "bundle").origin == str(folder)
    assert not compiling.is_running() and not list(node_folder.glob("magicc-*"))


def test_each_model_of_gpu_is_a_kind_with_a_task_for_each_card(cheap):
    config = replace(cheap(), device="auto", threads=None)
    nodes = [RayNode("head", "a", 4, 0), RayNode("1", "b", 64, 8), RayNode("2", "c", 32, 2), RayNode("3", "d", 8, 1)]
    assert device_for(config, nodes) == ("cuda:0", 1) and able_nodes(config, nodes, 1) == nodes[1:]
    hosts = [(HERE, "NVIDIA H100 80GB"), (ELSEWHERE, "NVIDIA H100 80GB"), (HERE, "Tesla T4")]
    surveyed = [
        Surveyed(node, replace(host, device="cuda:0", gpu=gpu), node.cpus)
        for node, (host, gpu) in zip(nodes[1:], hosts, strict=True)
    ]
    sized = [(kind.name, kind.shards, kind.cpus, kind.threads) for kind in kinds_of(config, surveyed, 1)[0]]
    assert sized == [("h100-80gb", 10, 8, 32), ("tesla-t4", 1, 8, 8)]
    assert device_for(replace(config, gpu_indices=(1, 8)), nodes) == ("cuda:1", 9)
    with pytest.raises(CannotRunError, match="cuda:8"):
        able_nodes(config, nodes, 9)


def test_busy_nodes_are_left_out_and_a_busy_cluster_is_not_waited_for_without_end(monkeypatch):
    monkeypatch.setattr(warm, "BUSY_SECONDS", 0)
    offered = {"CPU": 8.0, "GPU": 2.0}
    ray = Mock()
    ray.nodes.return_value = [
        {"NodeID": name, "NodeManagerAddress": name, "Alive": True, "Resources": offered} for name in "abc"
    ]
    available = ray._private.state.available_resources_per_node.return_value = {
        "a": {"CPU": 8.0, "GPU": 0.5},
        "b": {"CPU": 3.0, "GPU": 1.0},
        "c": {"GPU": 2.0},
    }
    cluster = Cluster(ray, "module", b"")
    free, notes = warm._free_nodes(cluster, cluster.nodes(), 1, Progress())
    assert free == [RayNode("b", "b", 3, 1)] and len(notes) == 2
    available["b"] = {}
    with pytest.raises(CannotRunError, match="every node that could compile is busy"):
        warm._free_nodes(cluster, cluster.nodes(), 1, Progress())


class MadeUpCluster:
    """Two H100 nodes, of which one loses its shard for good, a T4 whose bundle has a hole, and a node without torch."""

    def __init__(self, scratch):
        self.scratch = scratch

    def nodes(self):
        return [RayNode(gpu, f"10.0.0.{at}", 8, 1) for at, gpu in enumerate(["H100", "H100", "T4", "bare"])]

    free = nodes

    def run(self, tasks):
        for at, task in enumerate(tasks):
            job, gpu = decode(NodeJob, json.loads(task.job)), task.nodes[0].id
            here = replace(HERE, device="cuda:0", gpu=gpu)
            if job.order is None:
                answer = None if gpu == "bare" else json.dumps(encode(NodeAnswer(environment=here)))
                yield at, (answer, None, "No module named 'z3'")
            elif job.order.shard and job.order.shard.index == 2:
                yield at, Lost("its node died")
            else:
                packed = pack(synthetic.warm(self.scratch / "made", environment=here), self.scratch / "packed")
                sizes = {"range_size": 1, "jobs": 1, "seconds": 1, "reused": 0, "bundle_bytes": 1}
                report = FleetReport(
                    command="warm",
                    coverage=Coverage("proved", gpu != "T4", 2),
                    counts=Counts(graph_compiles=1),
                    points=(),
                    pins=None,
                    bundle="made",
                    unchanged=False,
                    digest=packed.digest,
                    **sizes,
                )
                yield at, (json.dumps(encode(NodeAnswer(report))), (self.scratch / "packed").read_bytes(), "")


def test_each_kind_gets_a_bundle_and_the_worst_speaks_for_all(cheap, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(warm, "connect", lambda *_: nullcontext(MadeUpCluster(tmp_path)))
    order = WarmOrder(str(folder / "magicc.yaml"))
    report = warm.warm_ray(cheap("device=auto"), order, tmp_path / "out", "made-up", None, Options())
    assert [read_manifest(tmp_path / f"out-{name}").fingerprint.environment.gpu for name in ("h100", "t4")] == [
        "H100",
        "T4",
    ]
    assert [(kind.name, kind.tasks) for kind in report.kinds] == [("h100", 3), ("t4", 1)]
    assert (report.coverage.complete, report.counts.graph_compiles) == (False, 3)
    assert "10.0.0.3 was left out: No module named 'z3'" in report.notes[0] and "its node died" in report.notes[1]


@needs_ray
def test_an_address_where_nothing_listens_is_exit_3(folder):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = magicc("warm", folder / "magicc.yaml", "--ray", f"127.0.0.1:{closed.getsockname()[1]}", **QUIET)
    assert done.returncode == 3 and "cannot be joined" in done.stderr


def test_ray_is_told_to_stay_inside_before_it_is_imported(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(CannotRunError, match="not installed"), connect("auto", "", b"", tmp_path / "log"):
        pass
    assert os.environ == {name: value for name, value in QUIET.items() if name != "RAY_AUTH_MODE"}


def test_a_node_finds_the_config_and_its_command_in_what_was_sent(folder, tmp_path):
    command = json.dumps({"run": "python model.py", "cwd": str(folder)})
    (folder / "magicc.yaml").write_text(f"command: {command}\ninputs: [{{shape: [4]}}]")
    content, job, _ = ship(load_config(folder), WarmOrder(str(folder)))
    zipfile.ZipFile(io.BytesIO(content)).extractall(tmp_path / "node")
    there = load_config(Path(f"{tmp_path}/node/tree{job.order.config_file}"), job.order.overrides)
    assert Path(there.folder, there.model.cwd) == Path(f"{tmp_path}/node/tree{folder}")


def test_a_shipment_has_the_code_and_nothing_hidden_or_huge(folder, tmp_path, monkeypatch):
    own = ["vocab.txt", ".env", "venv/pyvenv.cfg", "venv/a.py"]
    for name in [*(f"project/{name}" for name in own), "src/b.py", "src/c.csv"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with (folder / "weights.pt").open("wb") as weights:
        weights.truncate(jobs.MAX_FILE_BYTES + 1)
    packed = jobs.pack_shipment(folder / "magicc.yaml", [folder], [tmp_path / "src"])
    members = zipfile.ZipFile(io.BytesIO(packed.content)).namelist()
    sent = {Path(name).name for name in members if name.startswith("tree/")}
    assert sent == {"magicc.yaml", "model.py", "layers.py", "vocab.txt", "b.py"}
    assert "code/magicc/config/schema.json" in members and packed.left_out == (folder / "weights.pt",)
    monkeypatch.setattr(jobs, "MAX_FILES", 2)
    with pytest.raises(InputError, match="too large to send"):
        jobs.pack_shipment(folder / "magicc.yaml", [folder], [])
