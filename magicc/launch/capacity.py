"""How many workers this machine can hold."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from magicc.records.job import Built

_GIB = 1 << 30
_COMPILER_BYTES = _GIB  # Inductor and one g++ or ptxas, beyond the model
_CUDA_CONTEXT_BYTES = 2 * _GIB  # with room for autotuning buffers and activations


def usable_cores() -> int:
    """The cores that this process may use, a container's quota included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def worker_count(built: Built, trains: bool, gpu_bytes: list[int]) -> int:
    """One a core, as far as memory goes. `gpu_bytes` is what `free_gpu_bytes` gave."""
    gradients = built.weight_bytes if trains else 0
    limits = [usable_cores(), _free_bytes() // (built.process_bytes + gradients + _COMPILER_BYTES)]
    if built.device != "cpu":
        index = int(built.device.partition(":")[2])
        free = gpu_bytes[index] if index < len(gpu_bytes) else 0
        limits.append(free // (3 * built.weight_bytes // 2 + gradients + _CUDA_CONTEXT_BYTES))
    return max(1, min(limits))


def free_gpu_bytes() -> list[int]:
    """For each visible GPU. Asks nvidia-smi, because a CUDA context takes a second to make."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
        gpus = [(index, uuid, int(free) << 20) for index, uuid, free in (line.split(", ") for line in lines)]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [index for index, _, _ in gpus] if visible is None else visible.replace(" ", "").split(",")
    return [next((free for index, uuid, free in gpus if name == index or uuid.startswith(name)), 0) for name in names]


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
