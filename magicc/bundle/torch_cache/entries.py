"""Read the entries of Inductor's cache without torch, and without running anything in them."""

import base64
import hashlib
import io
import json
import os
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from magicc.bundle.torch_cache.tags import TAGS
from magicc.explain.records import StoredGraph

MAX_ENTRY_BYTES = 1 << 30
_PLAIN_CLASSES = {("builtins", "set"): set, ("builtins", "frozenset"): frozenset}


class Inert:
    """Stands in for every class and function that a pickle names. It only keeps what it is given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.state: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "Inert":
        return super().__new__(cls)

    def __call__(self, *args: Any, **kwargs: Any) -> "Inert":
        return Inert()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None: ...
    def append(self, item: Any) -> None: ...
    def extend(self, items: Any) -> None: ...
    def add(self, item: Any) -> None: ...


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _stand_in(module, name)


class _WaryUnpickler(pickle._Unpickler):
    """Slower, but the one written in C allocates gigabytes when a damaged index or length asks for them."""

    dispatch: ClassVar[dict[int, Any]] = {
        code: load for code, load in pickle._Unpickler.dispatch.items() if code != pickle.BYTEARRAY8[0]
    }

    def find_class(self, module: str, name: str) -> Any:
        return _stand_in(module, name)


def _stand_in(module: str, name: str) -> Any:
    # A class of its own for each name, since a pickle can set attributes on what it gets.
    return _PLAIN_CLASSES.get((module, name)) or type("Inert", (Inert,), {"__slots__": ()})


class EntryError(ValueError):
    """A file is not a cache entry, or is damaged."""


def content_name(content: bytes) -> str:
    """The name that torch gives a file with this content. torch never checks it again."""
    return base64.b32encode(hashlib.sha256(content).digest())[:51].decode().lower()


def peek(file: str | Path) -> bytes:
    """Read without making the file look used, where the system allows that."""
    try:
        descriptor = os.open(file, os.O_RDONLY | getattr(os, "O_NOATIME", 0))
    except PermissionError:
        descriptor = os.open(file, os.O_RDONLY)
    with os.fdopen(descriptor, "rb", buffering=0) as opened:
        return opened.read()


def read_fields(file: Path, checked: bool = False) -> dict[str, Any]:
    """The attributes of the object in an entry, with `Inert` in place of all but plain data.

    With `checked`, the file's name must be the hash of its content.
    """
    try:
        if file.stat().st_size > MAX_ENTRY_BYTES:
            raise ValueError("it is too large")
        content = peek(file)
        whole = content_name(content) == file.name
        if checked and not whole:
            raise EntryError("its content does not match its name")
        state = getattr((_InertUnpickler if whole else _WaryUnpickler)(io.BytesIO(content)).load(), "state", None)
    except EntryError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise EntryError(f"{type(error).__name__}: {error}") from None
    if not isinstance(state, dict):
        raise EntryError("it holds no compiled graph")
    return state


def graph_entries(cache: Path) -> Iterator[Path]:
    return (file for file in sorted(cache.glob("fxgraph/*/*/*")) if not file.name.startswith("."))


def read_graph(file: Path) -> StoredGraph:
    return graph_of(file, read_fields(file))


def graph_of(file: Path, fields: dict[str, Any]) -> StoredGraph:
    code, guards = fields.get("source_code"), fields.get("guards_expr") or ""
    if not isinstance(code, str) or not isinstance(guards, str):
        raise EntryError("it holds no generated code")
    call = code[code.rfind("def call(") :].partition("\ndef ")[0]
    arguments = re.search(r"^\s*(.+?),? = args$", call, re.MULTILINE)
    symbols = {argument: symbol for symbol, argument in re.findall(r"^\s*([su]\d+) = (\w+)$", call, re.MULTILINE)}
    names = arguments[1].split(", ") if arguments else []
    shapes = dict(re.findall(r"assert_size_stride\((\w+), (\(.*?\)), \(", code))
    # A stored guard calls the graph's backed symbolic inputs t0, t1 and so on, in order.
    scalars = _symbolic_inputs(fields)
    guards = re.sub(r"L\['t(\d{1,9})'\]", lambda t: scalars[int(t[1])] if int(t[1]) < len(scalars) else t[0], guards)
    return StoredGraph(
        key=file.parent.name,
        file=str(file),
        guards=tuple(dict.fromkeys(_top_level_parts(guards))),
        symbols=tuple(dict.fromkeys(symbols.values())),
        shapes=tuple(f"{name}: {shapes[name]}" for name in names if re.search(r"\b[su]\d+", shapes.get(name, ""))),
    )


def key_lines(fields: dict[str, Any]) -> list[str]:
    """The fields of the entry's key, each as `[hash] name: value`."""
    lines = fields.get("_fx_graph_cache_debug_lines")
    return [line for line in lines if isinstance(line, str)] if isinstance(lines, list) else []


def key_fields(lines: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The hash and the text of each field in a key's lines, by name."""
    found = {}
    for line in lines:
        hashed, _, rest = line.partition("] ")
        name, _, text = rest.partition(": ")
        found[name] = (hashed, text.strip() if text.replace("\n", "").isprintable() else hashed.lstrip("[")[:12])
    return found


def graph_key_in(fields: dict[str, Any]) -> str | None:
    """The key of the forward graph that an entry of AOTAutograd's refers to."""
    with suppress(LookupError, TypeError, AttributeError):
        return str(fields["compiled_fw"].state["fx_graph_cache_info"][0])
    return None


def read_tag(cache: Path, key: str) -> dict[str, str]:
    """The facts that a key's entries were built under, if it has a tag."""
    with suppress(OSError, ValueError, AttributeError):
        return {name: str(text) for name, text in json.loads((cache / TAGS / f"{key}.json").read_bytes()).items()}
    return {}


def _symbolic_inputs(fields: dict[str, Any]) -> list[str]:
    text = "\n".join(line for line in key_lines(fields) if "example_inputs[" in line)
    return re.findall(r"example_inputs\[\d+\]: \(?'?([^A-Z'\n]*\bs\d+[^'\n]*)", text)


def _top_level_parts(guards: str) -> Iterator[str]:
    part = ""
    for piece in filter(None, guards.split(" and ")):
        part += f" and {piece}" if part else piece
        if part.count("(") == part.count(")"):
            yield part
            part = ""


def entry_identity(root: Path, name: str) -> object:
    """Equal for two entries of which torch could use either: it picks among those of a key by their guards alone."""
    try:
        guards = read_fields(root / name)["guards_expr"]
    except (EntryError, KeyError):
        return name
    return (Path(name).parent, guards) if isinstance(guards, str | None) else name
