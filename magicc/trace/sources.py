"""Dynamo's names for values, as their owner would write them."""

import re
from typing import Any

# A function replaces several times faster than a template does.
_SPELLINGS: tuple[tuple[re.Pattern[str], Any], ...] = (
    (re.compile(r"\b[LG]\['(\w+)'\]"), "{0[1]}".format),
    (re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]"), ".{0[1]}".format),
    (re.compile(r"\.size\(\)\["), ".shape["),
    (re.compile(r"\.stride\(\)\[(\d+)\]"), r".stride(\1)"),
)


def is_torchs_frame(name: str | None) -> bool:
    """The first bundles name a module of torch's own, such as a Sequential, by the wrapper that calls it."""
    return name is not None and name.startswith("wrap_inline")


def format_source(text: str) -> str:
    """`L['x'].size()[0] <= 64` as `x.shape[0] <= 64`."""
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    return text
