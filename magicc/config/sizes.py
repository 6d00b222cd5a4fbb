"""The `sizes` and `context_parallel` sections."""

import keyword
import re
import unicodedata
from collections.abc import Sequence
from typing import get_args

from magicc.config import nodes
from magicc.config.expressions import read_bounds
from magicc.config.nodes import ListNode, MappingNode, Node, quote, suggest
from magicc.config.records import ContextParallel, Size
from magicc.shapes.expr import FUNCTIONS
from magicc.shapes.splits import Split

MAX_SIZE = 2**62
MAX_RANKS = 1024
RANGE_KEYS = ("min", "max", "step")
PARALLEL_KEYS = ("sizes", "over", "split", "collectives")
SPLITS: tuple[Split, ...] = get_args(Split)
# A size called `true` or `null` could not be told from a constant under `inputs`.
RESERVED = frozenset({"cp", "rank", "device", "true", "false", "TRUE", "FALSE", *nodes.NULLS, *FUNCTIONS})


def read_sizes(node: Node) -> tuple[Size, ...]:
    return tuple(_size(name, value) for name, value in node.entries().items())


def read_context_parallel(node: Node, sizes: Sequence[Size]) -> ContextParallel:
    fields = node.fields(PARALLEL_KEYS)
    degrees = _listed(fields.require("sizes", "[1, 2, 4, 8]"), 1, MAX_RANKS)
    names = [size.name for size in sizes]
    packed = fields.require("over", f"[{', '.join(names[:3]) or 'video, audio'}]")
    over: list[str] = []
    for item in packed.items():
        name = item.string("the name of a size")
        if name not in names:
            hint = suggest(name, names) if names else "declare it under `sizes`"
            raise item.must_be("the name of a size", hint)
        if name in over:
            raise item.error(f"{packed.subject} names {item.shown} twice", "keep one")
        over.append(name)
    if not over:
        raise packed.must_be("at least one size", "list the sizes that are split, in packing order")
    split = fields["split"].choice(SPLITS) if "split" in fields else "contiguous"
    return ContextParallel(degrees, tuple(over), split, "collectives" in fields and fields["collectives"].boolean())


def _size(name: str, node: Node) -> Size:
    _check_name(name, node)
    if isinstance(node, ListNode):
        listed = _listed(node, 0, MAX_SIZE)
        return Size(name, listed[0], listed[-1], listed=listed if len(listed) > 1 else ())
    step = 1
    if isinstance(node, MappingNode):
        fields = node.fields(RANGE_KEYS)
        ends = fields.require("min", "0"), fields.require("max", "1024")
        step = fields["step"].integer(1, MAX_SIZE) if "step" in fields else 1
    elif _is_range(node.string("a range, a list or a whole number")):
        ends = read_bounds(node)
    else:
        ends = node, node
    low, high = (end.integer(0, MAX_SIZE) for end in ends)
    if low > high:
        typed = "..".join(end.string() for end in ends)
        raise node.error(f"{node.subject} is empty: {quote(typed)} runs backwards", "put the low end first")
    high -= (high - low) % step
    return Size(name, low, high, step if high > low else 1)


def _is_range(text: str) -> bool:
    """Whether the text is meant as a range. `0-64` and the like count, so that they get the hint for ranges."""
    return bool(re.search(r"\.\.|[0-9kKM] ?([-:~\u2013\u2014\u2026]|to) ?[0-9]", text))


def _listed(node: Node, low: int, high: int) -> tuple[int, ...]:
    if not (items := node.items()):
        raise node.must_be("at least one value", "list the values, like [1, 2, 4]")
    for item in items:
        if ".." in item.string("a whole number"):
            raise item.must_be("a whole number", "list each value; a size's range goes without brackets")
    return tuple(sorted({item.integer(low, high) for item in items}))


def _check_name(name: str, node: Node) -> None:
    # Python folds the names in an expression to NFKC, and gives `__debug__` a value of its own.
    if not name.isidentifier() or name != unicodedata.normalize("NFKC", name) or name.startswith("__"):
        hint = "use letters, digits and `_`, starting with a letter"
        raise node.error(f"{quote(name)} cannot be the name of a size", hint)
    if keyword.iskeyword(name) or name in RESERVED:
        raise node.error(f"{quote(name)} is reserved, so it cannot name a size", f"call it `{name}_size`")
