"""A Ray cluster that someone else has started: its nodes, sorted into kinds that can share a bundle, and its tasks."""

import logging
import os
import re
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from magicc.bundle.environment import Environment, gpu_index
from magicc.bundle.fit import expected_needs, relevant
from magicc.cluster.ray import task as ray_task
from magicc.codec import digest
from magicc.config.records import Config
from magicc.errors import CannotRunError, InputError
from magicc.shapes.point import plural

RETRIES = 3
_POLL_SECONDS = 2.0
_CONNECT_SECONDS = 10.0
_STAY_INSIDE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Or Ray opens a socket to a public name server, to learn this machine's address. A driver takes its node's anyway.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
# Each task imports torch and traces the range for itself, so more of them stop paying.
MAX_SHARDS = 32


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
        raise CannotRunError("no-ray", "Ray is not installed", hint="pip install 'ray>=2.50'") from None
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

    def free(self) -> list[RayNode]:
        """The nodes, each with only what no task or actor holds. Ray would make a task wait for the rest for ever."""
        try:
            available = self._ray._private.state.available_resources_per_node()
        except self._ray.exceptions.RaySystemError:  # through a `ray://` address, only the sum is known
            available = {}
        return [
            replace(node, cpus=int(left.get("CPU", 0)), gpus=int(left.get("GPU", 0)))
            if (left := available.get(node.id)) is not None
            else node
            for node in self.nodes()
        ]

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


@dataclass(frozen=True)
class Surveyed:
    node: RayNode
    environment: Environment
    cores: int


@dataclass(frozen=True)
class NodeKind:
    name: str
    environment: Environment
    nodes: tuple[RayNode, ...]
    threads: int
    cpus: int  # of one task
    gpus: int
    shards: int


def device_for(config: Config, nodes: Sequence[RayNode]) -> tuple[str, int]:
    """The device that the cover is found on, and how many GPUs a task must see for all its indices to exist."""
    if config.device == "cpu" or (
        config.device == "auto" and not config.gpu_indices and not any(n.gpus for n in nodes)
    ):
        return "cpu", 0
    indices = config.gpu_indices or (gpu_index(config.device),)
    return f"cuda:{indices[0]}", indices[-1] + 1


def able_nodes(config: Config, nodes: Sequence[RayNode], gpus: int) -> list[RayNode]:
    if able := [node for node in nodes if node.gpus >= gpus]:
        return able
    raise CannotRunError(
        "no-device",
        f"no node of the cluster has a CPU{f' and cuda:{gpus - 1}' if gpus else ''}",
        location=config.place("gpu_indices" if config.gpu_indices else "device") if gpus else None,
        hint="start such a node first; magicc does not wait for the autoscaler",
    )


def kinds_of(config: Config, surveyed: Sequence[Surveyed], gpus: int) -> tuple[list[NodeKind], list[str]]:
    """A kind for each model of GPU, or without GPUs for each instruction set. Also returns notes."""
    groups: dict[Environment, list[Surveyed]] = defaultdict(list)
    for each in surveyed:
        groups[relevant(each.environment, expected_needs(each.environment))].append(each)
    names = [_slug(environment.gpu or environment.cpu or "cpu") for environment in groups]
    kinds, notes = [], []
    for (environment, members), name in zip(groups.items(), names, strict=True):
        nodes = tuple(each.node for each in members)
        cpus = min(max(1, node.cpus // (node.gpus // gpus if gpus else 1)) for node in nodes)
        slots = sum(min(node.cpus // cpus, node.gpus // gpus if gpus else node.cpus) for node in nodes)
        threads = config.threads or min(each.cores for each in members)
        unique = name if names.count(name) == 1 else f"{name}-{digest(environment)[:6]}"
        kinds.append(NodeKind(unique, members[0].environment, nodes, threads, cpus, gpus, min(slots, MAX_SHARDS)))
        if config.threads is None and not gpus:
            notes.append(
                f"{unique} is built for {plural(threads, 'thread')}, as on its smallest node; `threads` sets it"
            )
    return sorted(kinds, key=lambda kind: kind.name), notes


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", name.lower().removeprefix("nvidia")))
