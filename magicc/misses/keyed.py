"""A graph as its key describes it. The live one and the stored ones are read from the same kind of lines."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from magicc.store.entries import ingredients_in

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
    ingredients: dict[str, tuple[str, str]]  # the hash and the text of each
    guards: tuple[str, ...] = ()

    def text(self, name: str) -> str | None:
        return self.ingredients[name][1] if name in self.ingredients else None

    @cached_property
    def tensors(self) -> list[Tensor]:
        inputs = [text for name, (_, text) in self.ingredients.items() if name.startswith("example_inputs[")]
        return [_tensor(at, found) for at, text in enumerate(inputs) if (found := _TENSOR.search(text))]

    @cached_property
    def operations(self) -> Counter[str]:
        return Counter(name for name in _OPERATION.findall(self.text("gm") or "") if not _INCIDENTAL.search(name))

    @cached_property
    def collectives(self) -> list[Collective]:
        return [_collective(name, _items(arguments)) for name, arguments in _COLLECTIVE.findall(self.text("gm") or "")]

    def likeness(self, other: "Keyed") -> float:
        """From 0 to 1, by the operations that both have."""
        total = self.operations.total() + other.operations.total()
        return 2 * (self.operations & other.operations).total() / total if total else 1.0


def keyed(key: str, lines: Iterable[str], tag: Mapping[str, str], guards: tuple[str, ...] = ()) -> Keyed:
    return Keyed(key, ingredients_in(lines) | {name: (text, text) for name, text in tag.items()}, guards)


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
    return Collective(name, ranks, group if group.startswith("'") else None)
