"""Settings that must be the same when warming and when serving."""

from dataclasses import dataclass, field
from typing import Any

from magicc.codec import added


@dataclass(frozen=True)
class Pins:
    settings: dict[str, Any] = field(default_factory=dict)
    # For each frame, the sources that are dynamic from its first call. Nothing else in it becomes dynamic later.
    dynamic: dict[str, tuple[str, ...]] = field(default_factory=dict)
    portable_kernels: bool = True  # kernel names leave out where torch and Python are installed
    recompile_limit: int = 8
    # A CPU graph's key leaves out the host's GPU, a GPU graph's its thread count, and a GPU package runs on any CPU.
    portable_hosts: bool = added(False)
    portable_groups: bool = added(False)  # a graph names a process group by its size, whatever the world around it
