"""YAML or JSON as a tree of located nodes. An accessor returns the type that it is named for, or raises an error."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, TypeVar

from magicc.errors import InputError, did_you_mean
from magicc.file_kinds import PYTHON, kind_of
from magicc.location import Location

NULLS = frozenset({"", "~", "null", "Null", "NULL", "None"})
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
UNITS = {"k": 2**10, "K": 2**10, "M": 2**20}

# Bounded, so that no match is slow and `int` never meets its own limit on digits.
_DIGITS = r"[0-9](?:_?[0-9]){0,99}"
_INTEGER = re.compile(rf"[-+]?(?:0|(?!0){_DIGITS}|0x[0-9a-fA-F]{{1,64}}|0o[0-7]{{1,64}}|0b[01]{{1,64}})")
_FLOAT = re.compile(rf"[-+]?(?=.*[.eE])(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?(?:\.(?i:inf|nan)|Infinity|NaN)")  # as YAML and as Python's json write them
_SCALED = re.compile(rf"(?<![\w.])((?!0){_DIGITS}) ?([kKM])\b")
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_DURATION = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(s|min|m|h)"
_DOUBTS = {
    rf"[-+]?0_?{_DIGITS}": "a leading zero can mean octal: leave it out",
    r"[-+]?[0-9]+(?::[0-5]?[0-9])+(?:\.[0-9]*)?": "YAML reads `:` as base 60: write the number, or LOW..HIGH",
    r"[-+]?[0-9]+(?:,[0-9]{3})+(?:\.[0-9]+)?|[-+]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?": (
        "write a number without commas (1024, 0.5), and a list in brackets"
    ),
}
MAX_BYTES = 2**20
SUFFIXES = (".yaml", ".yml", ".json")

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # as YAML counts lines
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_JSON_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\.", re.IGNORECASE)
Choice = TypeVar("Choice", bound=str)


# What a bare word means. YAML 1.1's own rules read `010` as 8, `1:30` as 90 and `1e-4` as text, so they are not used.


def number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else None


def seconds(text: str) -> float | None:
    """Of a duration such as `90s`, `15m` or `1h30m`."""
    if not re.fullmatch(f"(?:{_DURATION} ?){{1,3}}", text):
        return None
    return sum(float(count) * _SECONDS[unit[0]] for count, unit in re.findall(_DURATION, text))


def expand_units(text: str) -> str:
    """Write out each `4k` and `1M` in `text`."""
    return _SCALED.sub(lambda found: str(int(found[1]) * UNITS[found[2]]), text)


def doubt(text: str) -> str | None:
    """If `text` is an ambiguous number, such as `010` or `1,024`, a hint on how to write it."""
    return next((hint for pattern, hint in _DOUBTS.items() if re.fullmatch(pattern, text)), None)


def problem(location: Location, message: str, hint: str) -> InputError:
    return InputError("config", message, location=location, hint=hint)


def clip(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def quote(text: str) -> str:
    """`text` for a message: short, on one line, and with invisible characters spelt out."""
    return "`" + "".join(each if each.isprintable() else ascii(each)[1:-1] for each in clip(text)) + "`"


def suggest(typed: str, choices: Collection[str]) -> str:
    """The nearest choice, or else all of them."""
    if "," in typed:
        return f"a list goes in brackets: {quote(f'[{typed}]')}"
    listing = f"use one of: {clip(', '.join(choices), 300)}" if choices else "remove it"
    return did_you_mean(typed, choices) or did_you_mean(typed.lower(), choices) or listing


def is_slip(typed: str, word: str) -> bool:
    """Whether `typed` looks like a misspelling of `word`."""
    typed, word = typed.lower(), word.lower()
    return abs(len(typed) - len(word)) <= 2 and SequenceMatcher(None, typed, word).ratio() >= 0.8


def near_file(missing: Path, suffixes: Collection[str]) -> str | None:
    try:
        names = sorted(each.name for each in missing.parent.iterdir() if each.suffix in suffixes)
    except (OSError, ValueError):
        return None
    return did_you_mean(missing.name, names)


class Document:
    """A document's text and where it came from. Errors give a line number only if it is `numbered`."""

    def __init__(self, text: str, origin: str, *, numbered: bool = True, encoding: str = "utf-8") -> None:
        self.text = text
        self.encoding = encoding
        self.origin = origin
        self._lines = _LINE_BREAK.split(text) if numbered else None

    def line(self, index: int) -> Location:
        if self._lines is None:
            return Location(self.origin)
        index = min(index, len(self._lines) - 1)
        return Location(self.origin, index + 1, clip(self._lines[index], 500))

    def as_yaml(self) -> str:
        if found := _FORBIDDEN.search(self.text):
            line = self.line(len(_LINE_BREAK.findall(self.text, 0, found.start())))
            raise problem(line, f"{quote(found[0])} is not text", "remove it, and save the file as UTF-8")
        try:
            json.loads(self.text)
        except (ValueError, RecursionError):
            return self.text
        # JSON is YAML, but for its tabs and its surrogate pairs.
        return _JSON_ESCAPE.sub(_join_pair, self.text.replace("\t", " "))


def find_document(folder: Path, stem: str) -> Path | None:
    """Find `stem.yaml`, `stem.yml` or `stem.json` in the folder."""
    # Path.is_file raises on some bad paths; reading them gives the better message.
    return next(filter(os.path.isfile, (folder / (stem + suffix) for suffix in SUFFIXES)), None)


def read_source(path: Path) -> Document:
    place = Location(str(path))
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        hint = near_file(path, SUFFIXES) or "check the path; `magicc init` writes a config"
        raise problem(place, "there is no such file", hint) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise problem(place, f"cannot read it: {reason}", "check the path and its permissions") from None
    kind = kind_of(data)
    if kind and not (kind is PYTHON and path.suffix in SUFFIXES):  # a config may hold a script as a string
        raise problem(place, f"this is {kind.name}, not a config", kind.use or "`magicc init` writes a config")
    if len(data) > MAX_BYTES:
        raise problem(place, "the file is larger than the limit of 1 MiB", "check that it is the right file")
    encoding = json.detect_encoding(data)  # YAML has the same encodings and byte-order marks as JSON
    try:
        return Document(data.decode(encoding).lstrip("\ufeff"), place.file, encoding=encoding)
    except UnicodeDecodeError as error:
        index = len(_LINE_BREAK.findall(error.object[: error.start].decode(error.encoding, "replace")))
        line = Document(data.decode(encoding, "replace"), place.file).line(index)
        message = f"byte {error.object[error.start]:#04x} is not {error.encoding.upper()} text"
        raise problem(line, message, "save the file as UTF-8") from None


def _join_pair(escape: re.Match[str]) -> str:
    return escape[0] if len(escape[0]) == 2 else str(json.loads(f'"{escape[0]}"'))


# The nodes of a document. An accessor returns the type that it is named for, or raises a located error. A scalar stays
# text until an accessor says what it should be, so `off` can be a name, a choice or false. Nodes never change: an alias
# shares its anchor's node, and an edit copies the path that leads to it.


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
        value = BOOLEANS.get(self.string("true or false").lower())
        if value is None:
            raise self.must_be("true or false", "write `true` or `false`")
        return value

    def integer(self, low: int, high: int = 2**62) -> int:
        text = self.string("a whole number")
        # Some writers of JSON give every number a `.0`. `1.000` may be a thousand, so it stays refused.
        value = number(expand_units(text.removesuffix(".0")))
        if not isinstance(value, int):
            hint = doubt(text) or "write it like 64, 1_000 or 4k; a list goes in brackets"
            raise self.must_be("a whole number", hint)
        if value < low:
            raise self.must_be(f"at least {low}", f"write {low} or more")
        if value > high:
            raise self.must_be(f"at most {high}", f"write {high} or less")
        return value

    def real(self) -> float:
        text = self.string("a number")
        value = number(text)
        if value is None or not math.isfinite(value):
            raise self.must_be("a number", doubt(text) or "write it like 30, 0.5 or 1e-4")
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
        return not self.quoted and self.text in NULLS

    def string(self, expected: str = "text") -> str:
        if self.is_null or not self.text.strip():
            raise self.must_be(expected, "give it a value")
        return self.text.strip()

    def data(self) -> Any:
        if self.quoted:
            return self.text
        if self.is_null:
            return None
        if self.text.lower() in BOOLEANS:
            return self.boolean()
        if hint := doubt(self.text):
            raise self.error(f"{self.shown} in {self.subject} is ambiguous", f"{hint}; quote it if it is text")
        value = number(self.text)
        if value is not None and not math.isfinite(value):
            raise self.must_be(
                "finite", "JSON, in which configs are stored, has no infinity or NaN; quote it if it is text"
            )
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
