"""The nodes of a document. An accessor returns the type that it is named for, or raises a located error.

A scalar stays text until an accessor says what it should be, so `off` can be a name, a choice or false.
Nodes never change: an alias shares its anchor's node, and an edit copies the path that leads to it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from magicc.config.document import spelling
from magicc.config.document.problems import problem, quote, suggest
from magicc.errors import InputError
from magicc.location import Location

Choice = TypeVar("Choice", bound=str)


@dataclass(frozen=True, kw_only=True)
class Node:
    location: Location
    key: str = ""  # the dotted path by which it was reached

    @property
    def subject(self) -> str:
        return quote(self.key) if self.key else "the document"

    @property
    def shown(self) -> str:
        raise NotImplementedError

    @property
    def is_null(self) -> bool:
        return False

    def error(self, message: str, hint: str) -> InputError:
        return problem(self.location, message, hint)

    def must_be(self, expected: str, hint: str) -> InputError:
        return self.error(f"{self.subject} must be {expected}, but is {self.shown}", hint)

    def child(self, name: str | int, node: Node) -> Node:
        return replace(node, key=f"{self.key}.{name}" if self.key else str(name))

    def items(self) -> list[Node]:
        """The items of a list. Any other node counts as a list of one."""
        return [self]

    def entries(self) -> dict[str, Node]:
        """The entries of a mapping that may have any keys."""
        raise self.must_be("a mapping", "write `key: value`, with a space after the colon")

    def fields(self, known: Collection[str]) -> Fields:
        """The entries of a mapping that may have only the `known` keys."""
        raise self.must_be("a mapping", f"write `key: value`, with the keys {', '.join(known)}")

    def data(self) -> Any:
        """Plain JSON data."""
        raise NotImplementedError

    def string(self, expected: str = "text") -> str:
        raise self.must_be(expected, "write one value, in quotes if it holds `: ` or starts with a bracket")

    def boolean(self) -> bool:
        value = spelling.BOOLEANS.get(self.string("true or false").lower())
        if value is None:
            raise self.must_be("true or false", "write `true` or `false`")
        return value

    def integer(self, low: int, high: int = 2**62) -> int:
        text = self.string("a whole number")
        # Some writers of JSON give every number a `.0`. `1.000` may be a thousand, so it stays refused.
        value = spelling.number(spelling.expand_units(text.removesuffix(".0")))
        if not isinstance(value, int):
            hint = spelling.doubt(text) or "write it like 64, 1_000 or 4k; a list goes in brackets"
            raise self.must_be("a whole number", hint)
        if value < low:
            raise self.must_be(f"at least {low}", f"write {low} or more")
        if value > high:
            raise self.must_be(f"at most {high}", f"write {high} or less")
        return value

    def real(self) -> float:
        text = self.string("a number")
        value = spelling.number(text)
        if value is None or not math.isfinite(value):
            raise self.must_be("a number", spelling.doubt(text) or "write it like 30, 0.5 or 1e-4")
        return float(value)

    def choice(self, choices: Collection[Choice], aliases: Mapping[str, Choice] | None = None) -> Choice:
        """One of `choices`, in any case and with `_` for `-`."""
        expected = f"one of {', '.join(choices)}"
        text = self.string(expected)
        spellings = {each: each for each in choices} | dict(aliases or {})
        if found := spellings.get(text.lower().replace("_", "-")):
            return found
        raise self.must_be(expected, suggest(text, choices))


@dataclass(frozen=True)
class Scalar(Node):
    text: str  # as typed
    quoted: bool = False
    unset: bool = False  # a null that stands for leaving its key out

    @property
    def shown(self) -> str:
        return quote(self.text) if self.text else "empty"

    @property
    def is_null(self) -> bool:
        return not self.quoted and self.text in spelling.NULLS

    def string(self, expected: str = "text") -> str:
        if self.is_null or not self.text.strip():
            raise self.must_be(expected, "give it a value")
        return self.text.strip()

    def data(self) -> Any:
        if self.quoted:
            return self.text
        if self.is_null:
            return None
        if self.text.lower() in spelling.BOOLEANS:
            return self.boolean()
        if hint := spelling.doubt(self.text):
            raise self.error(f"{self.shown} in {self.subject} is ambiguous", f"{hint}; quote it if it is text")
        value = spelling.number(self.text)
        if value is not None and not math.isfinite(value):
            raise self.must_be("finite", "JSON, in which configs are stored, has no infinity or NaN")
        return self.text if value is None else value


@dataclass(frozen=True)
class ListNode(Node):
    nodes: tuple[Node, ...]

    @property
    def shown(self) -> str:
        return "a list" if self.nodes else "an empty list"

    def items(self) -> list[Node]:
        return [self.child(index, node) for index, node in enumerate(self.nodes)]

    def data(self) -> Any:
        return [item.data() for item in self.items()]


@dataclass(frozen=True)
class MappingNode(Node):
    nodes: Mapping[str, Node]

    @property
    def shown(self) -> str:
        return f"a mapping with the key {quote(next(iter(self.nodes)))}" if self.nodes else "an empty mapping"

    def entries(self) -> dict[str, Node]:
        return {
            name: self.child(name, node)
            for name, node in self.nodes.items()
            if not (isinstance(node, Scalar) and node.unset)
        }

    def fields(self, known: Collection[str]) -> Fields:
        for name, node in self.nodes.items():
            if name not in known:
                raise node.error(f"unknown key {quote(name)} in {self.subject}", suggest(name, known))
        return Fields(self, {name: node for name, node in self.entries().items() if not node.is_null})

    def data(self) -> Any:
        return {name: node.data() for name, node in self.entries().items()}


class Fields(dict[str, Node]):
    """The keys of a mapping that have a value: a null is the same as an absent key."""

    def __init__(self, parent: MappingNode, nodes: Mapping[str, Node]) -> None:
        super().__init__(nodes)
        self._parent = parent

    def require(self, name: str, example: str) -> Node:
        if name not in self:
            place = self._parent.nodes.get(name, self._parent)
            raise place.error(f"{self._parent.subject} needs `{name}`", f"write it like `{name}: {example}`")
        return self[name]
