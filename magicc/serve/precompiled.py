"""The `precompiled` tier: switch a process to saving its frames, to starting from saved ones, or to both."""

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicc.bundle.precompiled import FrameFiles
from magicc.collector import collector_paused
from magicc.dynamo.patches import when_imported
from magicc.dynamo.portable import listeners
from magicc.dynamo.preload import thaw
from magicc.trace.tiers import FrameStart, Tier

if TYPE_CHECKING:
    from magicc.dynamo.portable.frames import Entered

SWITCH = "MAGICC_PRECOMPILED"  # 0 leaves every frame to the `cached` tier


class _Process:
    served: FrameFiles | None = None
    saved: FrameFiles | None = None
    builds_packages = False
    highest: Tier = "native"


def save_frames(cache: Path, builds_packages: bool = False) -> None:
    """Save in `cache` each frame that this process traces from now on. Other processes may do so at the same time.

    With `builds_packages`, every frame is traced, and each graph that can have a native package gets one.
    """
    _Process.saved, _Process.builds_packages = FrameFiles(cache), builds_packages
    _take_over()


def serve_frames(cache: Path) -> None:
    """Start each frame from a graph that is saved in `cache`, if one fits. Its files must have been checked."""
    _Process.served = FrameFiles(cache)
    _take_over()


def serve_no_higher_than(tier: Tier) -> None:
    _Process.highest = tier


def trace_every_frame() -> None:
    """Neither save nor serve any, in a process that acts out another compiler."""
    _Process.served = _Process.saved = None
    _Process.builds_packages = False


@functools.cache
def _take_over() -> None:
    def begin() -> None:
        from magicc.dynamo.portable.frames import on_entry

        on_entry(_enter)

    when_imported("torch._dynamo", begin)


def _enter(frame: "Entered", trace: Callable[[], Any]) -> Any:
    from magicc.dynamo.portable.frames import Loaded, load_frame

    def tell(tier: Tier, why: str | None, has_graph: bool) -> None:
        seconds = time.perf_counter() - began
        if listeners.on_start:
            listeners.tell(FrameStart(frame.name.name, frame.name.location, tier, why, has_graph, seconds))

    began = time.perf_counter()
    if os.environ.get(SWITCH) == "0":
        tell("cached", f"{SWITCH} is 0", has_graph=False)
        return trace()
    if (files := _Process.served) and _Process.highest != "cached" and not _Process.builds_packages:
        with collector_paused():
            found = load_frame(frame, files, _Process.highest == "native")
        if isinstance(found, Loaded):
            thaw()
            listeners.started[found.tier] += found.has_graph
            tell(found.tier, found.why, found.has_graph)
            return found.answer
        if listeners.on_start:
            notes = (each.why for each in files.notes_on(frame.key) if each.name == frame.name.name)
            tell("cached", next(notes, found) or "the bundle has no saved graph of it", has_graph=False)
    if _Process.saved is None:
        return trace()
    from magicc.dynamo.portable.saving import trace_and_save

    return trace_and_save(frame, trace, _Process.saved, _Process.builds_packages)
