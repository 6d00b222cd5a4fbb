"""One point of the range: the `first` key, or a flag such as `--first a=1,b=2`."""

import re
from bisect import bisect
from dataclasses import replace

from magicc.config.document import MappingNode, Node, Scalar, from_text
from magicc.config.document.problems import clip, problem, quote
from magicc.config.records import Config, Point, Size
from magicc.location import Location
from magicc.shapes.expr import holds


def parse_point(text: str, config: Config, flag: str) -> Point:
    """Read `a=1,b=2`, or `{a: 1, b: 2}`, as given to `flag`."""
    place = Location(f"{flag} {text}")
    if text.lstrip().startswith("{"):
        return read_point(replace(from_text(text, place.file), key=flag), config)
    nodes: dict[str, Node] = {}
    # Spaces separate too, so that a witness can be pasted as it was printed.
    for part in re.findall(r"[^\s,]+(?:,[0-9]+\b)*", "=".join(side.strip() for side in text.split("="))):
        name, equals, value = part.partition("=")
        if not (name and equals):
            raise problem(place, f"{quote(part)} is not NAME=VALUE", f"write it like `{flag} a=1,b=2`")
        if name in nodes:
            raise problem(place, f"{quote(name)} appears twice", "keep one")
        nodes[name] = Scalar(value, location=place)
    return read_point(MappingNode(nodes, location=place, key=flag), config)


def read_point(node: Node, config: Config) -> Point:
    parallel = config.context_parallel
    if not parallel:
        for name, entry in node.entries().items():
            if name in ("cp", "rank"):
                raise entry.error(f"`{name}` needs a `context_parallel` section", "add one, or remove this")
    fields = node.fields([*(size.name for size in config.sizes), *(("cp", "rank") if parallel else ())])
    if missing := [size for size in config.sizes if size.name not in fields and size.low < size.high]:
        names = ", ".join(quote(size.name) for size in missing)
        hint = f"name every size that varies; {quote(missing[0].name)} is {_describe(missing[0])}"
        raise node.error(f"{node.subject} has no value for {names}", hint)
    point = {size.name: _value(fields.get(size.name), size) for size in config.sizes}
    if parallel:
        degrees = Size("cp", parallel.sizes[0], parallel.sizes[-1], listed=parallel.sizes)
        point["cp"] = _value(fields.get("cp"), degrees)
        point["rank"] = _value(fields.get("rank"), Size("rank", 0, point["cp"] - 1))
    for condition in config.where:
        if not holds(condition, point):
            values = " ".join(f"{name}={value}" for name, value in point.items())
            message = f"{node.subject} ({values}) does not satisfy {quote(condition)}"
            raise node.error(message, "choose values that meet every `where` condition")
    return point


def _value(node: Node | None, size: Size) -> int:
    if node is None:
        return size.low
    value = node.integer(0)
    if value not in size.values:
        nearest = size.values[max(bisect(size.values, value) - 1, 0)]
        raise node.must_be(_describe(size), f"use a declared value, such as {nearest}")
    return value


def _describe(size: Size) -> str:
    if size.low == size.high:
        return str(size.low)
    if size.listed:
        return f"one of {clip(', '.join(map(str, size.listed)))}"
    return f"in {size.low}..{size.high}" + (f" in steps of {size.step}" if size.step > 1 else "")
