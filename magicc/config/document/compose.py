"""Build nodes from YAML text or from JSON data, within limits.

The tree is composed from the parser's events, because PyYAML's own composer has no limit on depth (the C one
overflows its stack) and does not say where an alias was used.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from magicc.config.document.node import ListNode, MappingNode, Node, Scalar
from magicc.config.document.problems import problem, quote
from magicc.config.document.source import MAX_BYTES, Document, read_source
from magicc.config.document.syntax import check_commas, explain
from magicc.errors import InputError
from magicc.location import Location

MAX_DEPTH = 32
MAX_NODES = 20_000  # keys and values, with every alias expanded

_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}


def read_file(path: Path) -> Node:
    return _compose(read_source(path))


def from_text(text: str, origin: str) -> Node:
    """YAML from a command line. `origin` is the flag as typed."""
    return _compose(Document(text, origin, numbered=False))


def from_data(data: Any, origin: str) -> Node:
    return _from_data(data, Location(origin), 0)


def too_deep(location: Location) -> InputError:
    return problem(location, f"values are nested deeper than the limit of {MAX_DEPTH}", "flatten them")


def _from_data(data: Any, place: Location, depth: int) -> Node:
    # Stored data may be deeper than the file that it came from: an override nests one value in another.
    if depth > 3 * MAX_DEPTH:
        raise too_deep(place)
    if isinstance(data, dict):
        nodes = {str(name): _from_data(item, place, depth + 1) for name, item in data.items()}
        return MappingNode(nodes, location=place)
    if isinstance(data, list | tuple):
        return ListNode(tuple(_from_data(item, place, depth + 1) for item in data), location=place)
    if isinstance(data, str):
        return Scalar(data, quoted=True, location=place)
    if data is None or isinstance(data, int | float):
        return Scalar(json.dumps(data).replace("Infinity", ".inf").replace("NaN", ".nan"), location=place)
    raise problem(place, f"{quote(repr(data))} is not JSON data", "use text, numbers, lists and mappings")


def _compose(source: Document) -> Node:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _Composer(source, yaml.parse(source.as_yaml(), loader)).document()
    except yaml.YAMLError as error:
        # Newer parsers have a looser limit of their own, and read far enough ahead to meet it first.
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and "depth" in str(error.problem):
            raise too_deep(source.line(error.problem_mark.line)) from None
        raise explain(error, source) from None


@dataclass(frozen=True)
class _Anchor:
    """An anchored node, with what each alias of it counts towards the limits."""

    node: Node
    count: int
    characters: int
    height: int


class _Composer:
    def __init__(self, source: Document, events: Iterator[Any]) -> None:
        self._source = source
        self._events = events
        self._anchors: dict[str, _Anchor] = {}
        self._count = 0
        self._characters = 0
        self._deepest = 0

    def document(self) -> Node:
        root: Node = Scalar("", location=self._source.line(0))
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 0)
                if root.is_null:
                    root = node
                elif not node.is_null:
                    raise node.error("a second document starts here", "keep one, and remove the `---`")
        return root

    def _node(self, event: Any, depth: int) -> Node:
        place = self._source.line(event.start_mark.line)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), place, depth)
        if event.tag not in _TAGS:
            tag = quote(event.tag.replace(_STANDARD, "!!"))
            raise problem(place, f"the tag {tag} is not supported", "remove it, or quote the value")
        count, characters, deepest = self._count, self._characters, self._deepest
        self._deepest = depth
        self._charge(place, 1, len(getattr(event, "value", "")), depth)
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            quoted = event.tag in ("!", _STANDARD + "str") if event.tag else bool(event.style)
            node = Scalar(event.value, quoted, location=place)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = ListNode(tuple(self._children(event, depth)), location=place)
        else:
            node = MappingNode(_pair_up(self._children(event, depth)), location=place)
        if event.anchor:
            cost = (self._count - count, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = _Anchor(node, *cost)
        self._deepest = max(self._deepest, deepest)
        return node

    def _children(self, start: Any, depth: int) -> list[Node]:
        events, nodes = [], []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            events.append(event)
            nodes.append(self._node(event, depth + 1))
        if start.flow_style:
            check_commas(events, isinstance(start, yaml.MappingStartEvent), self._source)
        return nodes

    def _alias(self, name: str, place: Location, depth: int) -> Node:
        if name not in self._anchors:
            hint = f"define {quote('&' + name)} earlier, and not around its own use"
            raise problem(place, f"the alias {quote('*' + name)} has no anchor", hint)
        anchor = self._anchors[name]
        self._charge(place, anchor.count, anchor.characters, depth + anchor.height)
        return replace(anchor.node, location=place)

    def _charge(self, place: Location, count: int, characters: int, depth: int) -> None:
        self._count += count
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise too_deep(place)
        if self._count > MAX_NODES or self._characters > MAX_BYTES:
            message = f"with aliases expanded, this passes the limit of {MAX_NODES} keys and values or 1 MiB"
            raise problem(place, message, "use ranges for long lists, and fewer aliases")


def _pair_up(children: list[Node]) -> dict[str, Node]:
    """Pair keys with values. A mapping's own keys win over those merged in by `<<`, and earlier merges over later."""
    nodes: dict[str, Node] = {}
    written: dict[str, Location] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise key.error(f"a key must be a name, but is {key.shown}", "check the brackets and colons")
        if key.text == "<<" and not key.quoted:
            for merged in replace(value, key="<<").items():
                for name, node in merged.entries().items():
                    nodes.setdefault(name, node)
            continue
        if key.text in written:
            line = written[key.text].line
            hint = f"keep one; the first is on line {line}" if line else "keep one"
            raise key.error(f"the key {key.shown} appears twice", hint)
        if value.is_null and not key.quoted and re.search(r"\w[:=]\s*\S", key.text):
            raise key.error(f"{key.shown} has no value", "write `key: value`, with a space after the colon")
        written[key.text] = key.location
        nodes[key.text] = replace(value, location=key.location)
    return nodes
