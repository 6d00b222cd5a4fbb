"""Add to torch's cache keys what they leave out, and describe AOTAutograd's key, which torch does not store."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from magicc.dynamo.extensions import describe_ops, describe_passes
from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.portable.state import replaced_functions
from magicc.trace.sources import format_source

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def tag_keys(tagged: Callable[[str, dict[str, str]], str], on_cpu: bool, serving: bool) -> None:
    """From now on, `tagged(key, facts)` replaces each key.

    The facts are read when the key is, so it does not matter when an op or a pass was registered.
    """

    def autograd_key(original: Around, module: Any, *args: Any, **kwargs: Any) -> Any:
        from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache

        graph = getattr(module, "gm", module)
        ops, hidden = describe_ops(graph, torch.is_grad_enabled())
        if hidden and serving:
            # Tracing again puts the op's real body into the graph, which Inductor's cache then looks up.
            raise BypassAOTAutogradCache("a custom op has a body or a backward that no key covers")
        key, lines = original(module, *args, **kwargs)
        replaced = {"the set of torch's replaced functions": names} if (names := replaced_functions()) else {}
        return tagged(key, _state(on_cpu) | _autocast(graph) | ops | replaced), lines

    def graph_key(original: Around, module: Any, *args: Any, **kwargs: Any) -> Any:
        key, lines = original(module, *args, **kwargs)
        return tagged(key, _state(on_cpu) | describe_ops(module, with_backward=False)[0]), lines

    Patch.AUTOGRAD_KEY.listen(autograd_key)
    Patch.GRAPH_KEY.listen(graph_key)


@cache
def keep_variables_out() -> None:
    """Keep TORCH and TRITON variables out of the repro script in each entry. The key does not change."""
    Patch.VARIABLES_TEXT.listen(lambda *args, **kwargs: "import os\n")


def _state(on_cpu: bool) -> dict[str, str]:
    """torch 2.13 has the dtype and the thread count in its keys, and 2.11 has not."""
    facts = {"the default dtype": str(torch.get_default_dtype()), **describe_passes()}
    if on_cpu:
        facts["the thread count"] = str(torch.get_num_threads())
        facts["the CPU's instruction set"] = torch.backends.cpu.get_cpu_capability()
    return facts


def _autocast(graph: Any) -> dict[str, str]:
    # A block that names no dtype takes the thread's.
    enters = "_enter_autocast" in getattr(graph, "code", "")
    devices = [device for device in ("cpu", "cuda") if enters or torch.is_autocast_enabled(device)]
    return {f"the autocast dtype on {device}": str(torch.get_autocast_dtype(device)) for device in devices}


def record_key_fields(on_key: Callable[[str, dict[str, str]], None]) -> None:
    """From now on, `on_key` gets each key that AOTAutograd looks up, with its fields."""
    keys: list[str] = []

    def lookup(original: Around, key: str, *args: Any, **kwargs: Any) -> Any:
        keys.append(key)
        return original(key, *args, **kwargs)

    def load(original: Around, module: Any, inputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        keys.clear()
        result = original(module, inputs, *args, **kwargs)
        if keys:
            with suppress(Exception):  # they only explain misses, so no compile may fail for them
                on_key(keys[0], describe_key_fields(module, inputs))
        return result

    Patch.AUTOGRAD_LOOKUP.listen(lookup)
    Patch.AUTOGRAD_LOAD.listen(load)


def describe_key_fields(module: Any, inputs: Sequence[Any]) -> dict[str, str]:
    """The fields of AOTAutograd's key that Inductor's lacks. The same key always gives the same text."""
    from torch._functorch import config

    casting = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    names = input_names(module)
    learning = [name or "?" for name, each in zip(names, inputs, strict=False) if getattr(each, "requires_grad", False)]
    return {
        "gm": getattr(module, "gm", module).code.strip(),
        "grad mode": "on" if torch.is_grad_enabled() else "off",
        "autocast": ", ".join(f"{torch.get_autocast_dtype(device)} on {device}" for device in casting) or "off",
        "requires_grad": ", ".join(learning) or "nothing",
        **{
            f"torch._functorch.config.{name}": _ADDRESS.sub("", str(sorted(value) if isinstance(value, set) else value))
            for name, value in config.save_config_portable().items()
        },
    }


def input_names(module: Any) -> list[str | None]:
    """A graph's inputs as the user would write them: `x`, `x.shape[0]`, `self.linear.weight`."""
    placeholders = getattr(module, "gm", module).graph.find_nodes(op="placeholder", sort=True)
    sources = (getattr(node, "_dynamo_source", None) for node in placeholders)
    return [format_source(source.name) if source is not None else None for source in sources]
