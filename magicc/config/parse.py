"""Parse YAML text or JSON data into nodes, within limits, and explain syntax errors."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from magicc.config.nodes import MAX_BYTES, Document, ListNode, MappingNode, Node, Scalar, problem, quote, read_source
from magicc.errors import InputError
from magicc.location import Location

MAX_DEPTH = 32
MAX_NODES = 20_000  # keys and values, with every alias expanded

_STANDARD = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_STANDARD + name for name in ("str", "int", "float", "bool", "null", "seq", "map"))}
# What a faulty line holds, and what to do about it. The first match wins.
_CAUSES = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^```": "remove the Markdown fence",
    r"[\u2018\u2019\u201c\u201d]": "use straight quotes",
    r"^(<{7}|={7}|>{7})": "resolve the merge conflict",
    r"^\s*(//|/\*|;)": "start a comment with `#`",
    r'"[^"]*\\': "inside double quotes a backslash escapes: use single quotes, or `/` in a path",
    r"^\s*[\w.]+\s*(=|:\S)": "write `key: value`, with a space after the colon",
}
_SPECIAL_SPACE = re.compile("[\xa0\u200b\u202f\u3000]")
_OTHERWISE = "check the indentation, brackets and quotes here and just above; quote a value that holds `: `"


# Build nodes from YAML text or from JSON data, within limits. The tree is composed from the parser's events, because
# PyYAML's own composer has no limit on depth (the C one overflows its stack) and does not say where an alias was used.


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
            _check_commas(events, isinstance(start, yaml.MappingStartEvent), self._source)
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


def explain(error: yaml.YAMLError, source: Document) -> InputError:
    marks = [getattr(error, name, None) for name in ("problem_mark", "context_mark")]
    places = [source.line(mark.line) for mark in marks if mark] or [source.line(0)]
    context, reason = getattr(error, "context", None) or "", getattr(error, "problem", None) or error
    # An unclosed bracket or a missing colon is noticed lines after the place that needs the fix.
    if re.search("flow|quoted|simple key", context):
        places.reverse()
    hint = next((hint for cause, hint in _CAUSES.items() if re.search(cause, places[0].text)), _OTHERWISE)
    if "flow" in context and places[0] != places[-1]:
        hint = f"check for an unclosed bracket or a missing comma from here to line {places[-1].line}"
    # A special space joins a key to its value, and the parser only trips on the line after.
    for place in (places[0], source.line(max((places[0].line or 0) - 2, 0))):
        if found := _SPECIAL_SPACE.search(place.text.partition("#")[0]):
            return problem(place, f"not valid YAML: {quote(found[0])} is not a space", "type a plain space")
    return problem(places[0], f"not valid YAML: {reason} {context}".strip(), hint)


def _check_commas(events: Sequence[Any], in_mapping: bool, source: Document) -> None:
    """Refuse `[1,024]` and the like, which YAML reads as two items where one number was probably meant."""
    neighbours = [pair for pair in pairwise(events) if all(_is_bare(event) for event in pair)]
    spaced = any(not _touch(left, right) for left, right in neighbours)
    empty_keys = {id(key) for key, value in neighbours if not value.value}
    for left, right in neighbours:
        if not (_touch(left, right) and left.value[-1:].isdigit() and right.value[:1].isdigit()):
            continue
        if in_mapping:
            doubtful = id(right) in empty_keys
        else:
            thousands = re.fullmatch(r"\d{1,3},\d{3}", f"{left.value},{right.value}")
            doubtful = bool(thousands) and (spaced or right.value.startswith("0"))
        if doubtful:
            raise problem(
                source.line(right.start_mark.line),
                f"{quote(f'{left.value},{right.value}')} is ambiguous: one number, or two?",
                "write a number without commas (1024, 0.5), and put a space after a comma between items",
            )


def _is_bare(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style


def _touch(left: Any, right: Any) -> bool:
    return (left.end_mark.line, left.end_mark.column + 1) == (right.start_mark.line, right.start_mark.column)
