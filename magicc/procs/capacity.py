"""How many workers this machine can hold."""

import itertools
import os
from collections.abc import Sequence

import psutil

from magicc.bundle.environment import gpu_index
from magicc.procs.cgroups import core_limit, memory_left
from magicc.procs.gpus import visible_gpus
from magicc.procs.job import Built

_GIB = 1 << 30
_COMPILER_BYTES = _GIB  # Inductor and one g++ or ptxas, beyond the model
_CUDA_CONTEXT_BYTES = 2 * _GIB  # with room for autotuning buffers and activations
_LEAST_SHARED_BYTES = _GIB // 2  # the lender's own CUDA context takes as much


def usable_cores() -> int:
    """The cores that this process may use, a container's quota included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, core_limit() or cores)


def worker_count(built: Built, trains: bool, gpu_bytes: list[int], borrowing: bool = False) -> int:
    """One worker for each core, or as many as fit in memory. `gpu_bytes` comes from `free_gpu_bytes`."""
    limits = [host_limit(built, trains, borrowing)]
    if built.device != "cpu":
        index = gpu_index(built.device)
        limits.append(card_limit(built, trains, gpu_bytes[index] if index < len(gpu_bytes) else 0, borrowing))
    return max(1, min(limits))


def is_worth_sharing(built: Built) -> bool:
    return built.device != "cpu" and built.weight_bytes >= _LEAST_SHARED_BYTES


def host_limit(built: Built, trains: bool, borrowing: bool = False) -> int:
    """How many workers fit in host memory, where a worker that borrows its weights builds the model."""
    gradients, building = built.weight_bytes if trains else 0, built.build_bytes if borrowing else 0
    each = built.process_bytes + gradients + max(_COMPILER_BYTES, building)
    return max(1, min(usable_cores(), free_host_bytes() // each))


def card_limit(built: Built, trains: bool, free_bytes: int, borrowing: bool = False) -> int:
    gradients = built.weight_bytes if trains else 0
    if borrowing:
        left = free_bytes - built.weight_bytes - _CUDA_CONTEXT_BYTES
        return max(0, left // (built.weight_bytes // 16 + gradients + _CUDA_CONTEXT_BYTES))
    return free_bytes // (3 * built.weight_bytes // 2 + gradients + _CUDA_CONTEXT_BYTES)


def take_turns(limits: Sequence[int], count: int) -> list[int]:
    """Assign `count` workers to cards in turn: first to the cards with room left, and then round again."""
    turns = [at for round_ in range(max(limits)) for at, limit in enumerate(limits) if limit > round_]
    return list(itertools.islice(itertools.cycle(turns), count))


def free_gpu_bytes() -> list[int]:
    """The free memory of each visible GPU."""
    return [card.free_bytes for card in visible_gpus(os.environ).cards]


def free_host_bytes() -> int:
    """A container's limit included."""
    free, left = psutil.virtual_memory().available, memory_left()
    return free if left is None else min(free, left)
