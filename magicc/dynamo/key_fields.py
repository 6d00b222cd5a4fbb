"""Describe what AOTAutograd's key is made from. torch stores none of it, and since 2.13 no longer even prints it."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from magicc.dynamo.patches import Around, Patch
from magicc.trace.sources import format_source

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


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
