"""The CPU and memory limits of this process's control groups, in v1 and v2.

A limit on any ancestor holds for the whole subtree, as under Kubernetes, systemd and Slurm, so each one is read.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROCESS = Path("/proc/self")


def core_limit() -> int | None:
    limits = []
    for folder in _groups("cpu"):
        # Without a limit, v2 has `max` and v1 has -1.
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits, default=None)


def memory_left() -> int | None:
    """The bytes that may still be taken. Inactive page cache counts as free, since the kernel reclaims it first."""
    left = []
    for folder in _groups("memory"):
        used = _words(folder / "memory.current") or _words(folder / "memory.usage_in_bytes") or ["0"]
        words = _words(folder / "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        cached = int(stat.get("total_inactive_file", stat.get("inactive_file", 0)))
        # Above `memory.high` a group is throttled until it crawls.
        limits = [word for name in ("max", "high", "limit_in_bytes") for word in _words(folder / f"memory.{name}")]
        left += [max(0, int(limit) - max(0, int(used[0]) - cached)) for limit in limits if limit.isdecimal()]
    return min(left, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's group and of its ancestors, as far up as they are mounted."""
    paths: dict[str, Path] = {}
    for line in _text(PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))  # v2 names no controller
    for line in _text(PROCESS / "mountinfo").splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        is_v1 = system[0] == "cgroup" and controller in system[-1].split(",")
        if (group := paths.get(controller if is_v1 else "")) is None or not (is_v1 or system[0] == "cgroup2"):
            continue
        root, place = (Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each)) for each in mount[3:5])
        # A container may have only its own group mounted, and still be told its path on the host.
        inner = group.relative_to(root) if group.is_relative_to(root) and ".." not in group.parts else Path()
        yield from (place / each for each in (inner, *inner.parents))


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="surrogateescape")
    return ""
