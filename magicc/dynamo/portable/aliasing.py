"""Keep a graph that changes an input from a call in which that input overlaps another.

AOTAutograd compiles such a call differently, with the offsets built in. No guard and no key tells the two apart.
"""

import collections
import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import torch

from magicc.dynamo.patches import Around


def overlapping(inputs: Mapping[int, Any], changed: Collection[int], is_symbolic: bool = False) -> list[int]:
    """The keys of some tensors that overlap, in a storage that the graph writes to."""
    groups = collections.defaultdict(list)
    with torch._C.DisableTorchFunction():
        for at, each in inputs.items() if changed else ():
            if isinstance(each, torch.Tensor) and each.layout == torch.strided and not each.is_nested:
                groups[each.untyped_storage()._cdata].append(at)
        for group in groups.values():
            if len(group) > 1 and any(at in changed for at in group):
                guards: Any = torch._C._dynamo.guards
                found = guards.compute_overlapping_tensors([inputs[at] for at in group], symbolic=is_symbolic)
                if len(found) > 1:
                    return sorted(group[at] for at in found)
    return []


def changed_inputs(entry: Any, count: int) -> set[int] | None:
    """Which of its `count` inputs an entry of AOTAutograd's writes to. None if it was made for some that overlap."""
    if any(
        type(each).__name__ == "AOTSyntheticBaseWrapper" and each.needs_post_compile for each in entry.dispatch_wrappers
    ):
        return None
    inputs = entry.runtime_metadata.input_info
    changed = {at for at, each in enumerate(inputs) if each.mutates_data}
    return set(range(count)) if changed and len(inputs) != count else changed  # it has dropped a duplicate


def look_up(original: Around, key: str, local: bool, remote: bool, args: list[Any], *rest: Any, **named: Any) -> Any:
    """Goes around AOTAutograd's lookup, which then finds no entry for such a call, and none that was made for one."""
    found = original(key, local, remote, args, *rest, **named)
    if found is None or not args:  # a standalone artifact is loaded by its key, before any call
        return found
    changed = changed_inputs(found[0], len(args))
    sizes = getattr(torch._guards.detect_fake_mode(args) if changed else None, "shape_env", None)
    with sizes.suppress_guards() if sizes else contextlib.nullcontext():
        return None if changed is None or overlapping(dict(enumerate(args)), changed, True) else found
