"""Describe this machine, and tell whether a bundle fits it."""

import platform
import re
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from magicc.bundle.environment import Environment, gpu_index
from magicc.bundle.fit import newest, versions_in
from magicc.dynamo.queries import has_cpp_compiler
from magicc.errors import CannotRunError

# The CPU flags that `-march=native` may turn into instructions; the rest describe the kernel or hypervisor.
_INSTRUCTION_FLAGS = re.compile(
    r"sse.*|ssse3|avx.*|amx.*|fma.*|f16c|bmi.*|abm|popcnt|movbe|adx|gfni"
    r"|asimd.*|sve.*|sme[0-9fbi].*|fphp|bf16|i8mm|atomics"
)


def describe_environment(device: str) -> Environment:
    on_gpu = device != "cpu" and gpu_index(device) < torch.cuda.device_count()
    return Environment(
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        torch=str(torch.__version__),
        platform=f"{sys.platform}-{platform.machine()}",
        device=device,
        cpu=torch.backends.cpu.get_cpu_capability(),
        cpu_features=cpu_features(),
        gpu=torch.cuda.get_device_name(device) if on_gpu else None,
        cuda=torch.version.cuda if on_gpu else None,
        triton=_triton_version() if on_gpu else None,
        torch_path=str(Path(torch.__file__).parent),
        symbol_versions=symbol_versions(),
    )


def require_compiler(options: Mapping[str, Any], device: str) -> None:
    if options.get("backend", "inductor") != "inductor":
        return
    if device == "cpu" and not has_cpp_compiler():
        raise CannotRunError(
            "no-compiler",
            "Inductor needs a C++ compiler on the CPU, even with a warm cache, and there is none",
            hint="install g++, or name a compiler in CXX",
        )
    if device != "cpu" and not find_spec("triton"):
        raise CannotRunError(
            "no-triton", "Inductor needs Triton on a GPU, and it is not installed", hint="pip install triton"
        )


def symbol_versions() -> tuple[str, ...]:
    """Those of the libraries that this process has loaded, which a kernel would be linked against."""
    try:
        loaded = re.findall(
            r"/.*/lib(?:stdc\+\+\.so[.\d]*|c\.so\.6|c-[.\d]+so)$", Path("/proc/self/maps").read_text(), re.M
        )
        return newest(version for file in set(loaded) for version in versions_in(Path(file).read_bytes()))
    except OSError:
        return ()


def cpu_features() -> tuple[str, ...]:
    try:
        with Path("/proc/cpuinfo").open() as lines:
            flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        return ()
    return tuple(sorted(flag for flag in flags.split() if _INSTRUCTION_FLAGS.fullmatch(flag)))


def _triton_version() -> str | None:
    """Read from its source, since importing Triton takes a large share of a start."""
    spec = find_spec("triton")
    found = spec and spec.origin and re.search(r"__version__ = ['\"](.+)['\"]", Path(spec.origin).read_text())
    return found[1] if found else None
