"""A Ray cluster that someone else has started. Ray places the tasks, and runs again those that it loses."""

import logging
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from magicc.cluster.ray import task as ray_task
from magicc.errors import CannotRunError, InputError

RETRIES = 3
_POLL_SECONDS = 2.0
_CONNECT_SECONDS = 10.0
_STAY_INSIDE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Or Ray opens a socket to a public name server, to learn this machine's address. A driver takes its node's anyway.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass(frozen=True)
class RayNode:
    id: str
    address: str
    cpus: int
    gpus: int


@dataclass(frozen=True)
class Task:
    """A job that any of `nodes` may run."""

    job: str
    nodes: tuple[RayNode, ...]
    cpus: int
    gpus: int
    seeds: tuple[bytes, ...] = ()


@dataclass(frozen=True)
class Lost:
    why: str


@contextmanager
def connect(address: str, module: str, shipment: bytes, log: Path) -> Iterator["Cluster"]:
    """Each task runs `module` among the files of `shipment`."""
    # Ray prints its news, such as a worker's death, where the report belongs.
    with log.open("a", buffering=1) as news, redirect_stdout(news), _joined(address) as ray:
        yield Cluster(ray, module, shipment)


@contextmanager
def _joined(address: str) -> Iterator[Any]:
    if address in ("", "local"):  # Ray would start a cluster of its own
        raise InputError("usage", "--ray joins a cluster that is running", hint="pass HOST:PORT, or `auto`")
    for name, value in _STAY_INSIDE.items():
        os.environ.setdefault(name, value)
    try:
        import ray
    except ImportError:
        raise CannotRunError("no-ray", "Ray is not installed", hint="pip install 'magicc-torch[ray]'") from None
    try:
        if place := re.fullmatch(r"(?:ray://)?\[?([^\[\]/]+)\]?:([0-9]{1,5})", address):
            # Ray itself would try for minutes, and cannot be interrupted meanwhile.
            socket.create_connection((place[1], int(place[2])), _CONNECT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # Ray has no one class for these
        raise CannotRunError(
            "no-cluster",
            f"the Ray cluster at {address} cannot be joined: {_last_line(error)}",
            hint="run this on one of its nodes, with the address that `ray start` printed",
        ) from None
    try:
        yield ray
    except ray.exceptions.RayError as error:
        raise CannotRunError("no-cluster", f"the Ray cluster at {address} failed: {_last_line(error)}") from None
    finally:
        ray.shutdown()  # which also ends the tasks that are left


class Cluster:
    def __init__(self, ray: Any, module: str, shipment: bytes) -> None:
        ray.cloudpickle.register_pickle_by_value(ray_task)
        self._ray = ray
        self._module = module
        self._shipment = ray.put(shipment)
        self._function = ray.remote(ray_task.run_task)

    def nodes(self) -> list[RayNode]:
        """The nodes that are up and offer CPUs."""
        found = [
            RayNode(node["NodeID"], node["NodeManagerAddress"], int(offered.get("CPU", 0)), int(offered.get("GPU", 0)))
            for node in self._ray.nodes()
            if node["Alive"] and (offered := node["Resources"]).get("CPU", 0) >= 1
        ]
        return sorted(found, key=lambda node: (node.address, node.id))

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, ray_task.Result | Lost]]:
        """Each task's index and result, as it finishes."""
        ray = self._ray
        stored = {seed: ray.put(seed) for seed in {seed for task in tasks for seed in task.seeds}}
        pending = {self._submit(task, [stored[seed] for seed in task.seeds]): at for at, task in enumerate(tasks)}
        while pending:
            for finished in ray.wait(list(pending), timeout=_POLL_SECONDS)[0]:
                try:
                    result = ray.get(finished, timeout=_POLL_SECONDS)
                except ray.exceptions.GetTimeoutError:  # it went with its node, and Ray is making it again
                    continue
                except ray.exceptions.RayError as error:
                    result = Lost(_last_line(error))
                yield pending.pop(finished), result
            # Ray would wait for ever for a node that is gone.
            alive = {node.id for node in self.nodes()}
            for stranded, at in list(pending.items()):
                if alive.isdisjoint(node.id for node in tasks[at].nodes):
                    ray.cancel(stranded)
                    yield pending.pop(stranded), Lost("every node that could run it is gone")

    def _submit(self, task: Task, seeds: Sequence[object]) -> object:
        placed = self._function.options(
            name="magicc",
            num_cpus=task.cpus,
            num_gpus=task.gpus,
            label_selector={"ray.io/node-id": f"in({','.join(node.id for node in task.nodes)})"},
            max_retries=RETRIES,
            retry_exceptions=[ChildProcessError],
        )
        return placed.remote(self._module, self._shipment, task.job, *seeds)


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__
