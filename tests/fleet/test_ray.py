import io
import json
import os
import secrets
import select
import signal
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
from fleet.ray_nodes import QUIET
from kit import MAGICC, environment
from store.synthetic import ELSEWHERE, HERE

from magicc.errors import CannotRunError, InputError
from magicc.launch import shipment
from magicc.launch.cluster import Node
from magicc.store.manifest import read_manifest
from magicc.workflows.ray_kinds import Surveyed, able_nodes, device_for, kinds_of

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
    if not find_spec("ray"):
        pytest.skip("needs Ray: pip install 'magicc-torch[ray]'")
    variables = QUIET | {"RAY_AUTH_TOKEN": secrets.token_hex(16)}
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as short:  # a socket's path has 107 bytes
        command = [sys.executable, "-P", Path(__file__).with_name("ray_nodes.py"), short]
        env = os.environ | variables | {"PYTHONPATH": "", "TMPDIR": short}
        with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as nodes:
            yield variables, nodes.stdout.readline().strip(), Path(short)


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
    nodes = [Node("head", "a", 4, 0), Node("1", "b", 64, 8), Node("2", "c", 32, 2), Node("3", "d", 8, 1)]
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


def test_a_shipment_has_the_code_and_nothing_hidden_or_huge(folder, tmp_path, monkeypatch):
    names = [
        "project/vocab.txt",
        "project/.env",
        "project/venv/pyvenv.cfg",
        "project/venv/a.py",
        "src/b.py",
        "src/c.csv",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with (folder / "weights.pt").open("wb") as weights:
        weights.truncate(shipment.MAX_FILE_BYTES + 1)
    packed = shipment.pack_shipment(folder / "magicc.yaml", [folder], [tmp_path / "src"])
    members = zipfile.ZipFile(io.BytesIO(packed.content)).namelist()
    own = {Path(name).name for name in members if name.startswith("tree/")}
    assert own == {"magicc.yaml", "model.py", "layers.py", "vocab.txt", "b.py"}
    assert "code/magicc/config/schema.json" in members and packed.left_out == (folder / "weights.pt",)
    monkeypatch.setattr(shipment, "MAX_FILES", 2)
    with pytest.raises(InputError, match="too large to send"):
        shipment.pack_shipment(folder / "magicc.yaml", [folder], [])
