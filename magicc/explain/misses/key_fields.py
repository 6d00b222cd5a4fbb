"""The fields that a graph's cache key was made from, and how two keys differ."""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from magicc.bundle.torch_cache.entries import key_fields

_TENSOR = re.compile(
    r"dtype=(?P<dtype>[\w.]+), shape=(?:torch\.Size\()?[\[(](?P<sizes>.*?)[\])]\)?, stride=\((?P<strides>.*?)\), "
    r"device=device\(type='(?P<device>\w+)'(?:, index=(?P<index>\d+))?\)(?P<rest>.*)"
)
_OPERATION = re.compile(r"= torch\.ops\.(\w+\.\w+)")
# These come and go with dtypes, strides and dynamic sizes, so they do not tell one model from another.
_INCIDENTAL = re.compile(r"\.(convert_element_type|sym_\w+|_assert\w+|view|_unsafe_view|reshape|clone|expand)$")
_COLLECTIVE = re.compile(r"= torch\.ops\._?c10d_functional\w*\.(?!wait_tensor)(\w+)\.\w+\((.*?)\)(?:;|$)", re.MULTILINE)


@dataclass(frozen=True)
class Tensor:
    position: int  # among the graph's inputs
    dtype: str
    sizes: tuple[str, ...]  # numbers, or expressions over symbols
    strides: tuple[str, ...]
    device: str
    traits: dict[str, str]  # the rest of what torch hashes, such as requires_grad


@dataclass(frozen=True)
class Collective:
    name: str
    ranks: int | None  # where its arguments tell
    group: str | None


@dataclass(frozen=True)
class Keyed:
    key: str
    fields: dict[str, tuple[str, str]]  # the hash and the text of each
    guards: tuple[str, ...] = ()
    files: frozenset[str] = frozenset()  # the names of the user's files that its nodes came from, where it tells

    @property
    def is_backward(self) -> bool:
        return self.text("fx_kwargs[is_backward]") == "True"

    def text(self, name: str) -> str | None:
        return self.fields[name][1] if name in self.fields else None

    def differing(self, other: "Keyed") -> list[str]:
        """The names of the fields that differ. Hashes are compared, since a text may hold a memory address."""
        mine, theirs = self.fields, other.fields
        return [name for name in mine | theirs if mine.get(name, [None])[0] != theirs.get(name, [None])[0]]

    def closest(self, others: Iterable["Keyed"]) -> "Keyed":
        """The key that differs in the fewest fields, among those with the same graph if there are any."""
        return min(others, key=lambda other: ("gm" in (names := self.differing(other)), len(names)))

    @cached_property
    def tensors(self) -> list[Tensor]:
        inputs = [text for name, (_, text) in self.fields.items() if name.startswith("example_inputs[")]
        return [_tensor(at, found) for at, text in enumerate(inputs) if (found := _TENSOR.search(text))]

    @cached_property
    def operations(self) -> Counter[str]:
        return Counter(name for name in _OPERATION.findall(self.text("gm") or "") if not _INCIDENTAL.search(name))

    @cached_property
    def collectives(self) -> list[Collective]:
        return [_collective(name, _items(arguments)) for name, arguments in _COLLECTIVE.findall(self.text("gm") or "")]

    def likeness(self, other: "Keyed") -> float:
        """The share of their operations that two graphs have in common, from 0 to 1."""
        total = self.operations.total() + other.operations.total()
        return 2 * (self.operations & other.operations).total() / total if total else 1.0


def keyed(key: str, lines: Iterable[str], tag: Mapping[str, str], guards: tuple[str, ...] = ()) -> Keyed:
    return Keyed(key, key_fields(lines) | {name: (text, text) for name, text in tag.items()}, guards)


def first_difference(a: Sequence[str], b: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The first run of items that differs, from each side. Both are empty if the two are equal."""
    for change, a_start, a_end, b_start, b_end in difflib.SequenceMatcher(None, a, b).get_opcodes():
        if change != "equal":
            return a[a_start:a_end], b[b_start:b_end]
    return (), ()


def _tensor(position: int, found: re.Match[str]) -> Tensor:
    device = found["device"] + (f":{found['index']}" if found["index"] else "")
    traits = dict(re.findall(r"(\w+)=([^,]*[^,)])", found["rest"]))
    dtype = found["dtype"].removeprefix("torch.")
    return Tensor(position, dtype, _items(found["sizes"]), _items(found["strides"]), device, traits)


def _items(text: str) -> tuple[str, ...]:
    """The items of a list, which may have commas of their own."""
    try:
        return tuple(ast.unparse(item) for item in ast.parse(f"[{text}]", mode="eval").body.elts)  # type: ignore[attr-defined]
    except (SyntaxError, ValueError, AttributeError, RecursionError):
        return tuple(part.strip() for part in text.split(",") if part.strip())


def _collective(name: str, arguments: tuple[str, ...]) -> Collective:
    *_, sized, group = ("", "", *arguments)
    ranks = int(sized) if sized.isdigit() and name.startswith(("all_gather", "reduce_scatter")) else None
    if name.startswith("all_to_all") and sized.startswith("["):
        ranks = len(_items(sized[1:-1]))
    if alias := re.fullmatch(r"'group-of-(\d+)(\.\d+)'", group):
        return Collective(name, int(alias[1]), f"'group-of-N{alias[2]}'")
    return Collective(name, ranks, group if group.startswith("'") else None)
