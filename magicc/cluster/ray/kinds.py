"""Sort a cluster's nodes into the kinds that can share a bundle, and size their tasks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from magicc.bundle.environment import Environment, gpu_index
from magicc.bundle.fit import expected_needs, relevant
from magicc.cluster.ray.client import RayNode
from magicc.codec import digest
from magicc.config.records import Config
from magicc.errors import CannotRunError
from magicc.shapes.words import plural

# Each task imports torch and traces the range for itself, so more of them stop paying.
MAX_SHARDS = 32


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
