"""Edit the user's code so that a frame gets its counts as the shape of `magicc.size_carrier`, and not as ints.

The edit is a guess from the syntax. `fix` offers it only after it has run the edited program.
"""

import ast
import difflib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from magicc.trace.records import Frame

_ATTRIBUTE = re.compile(r"L\[.+\.(?P<name>\w+)(?P<index>\[\d+\])?")
_PARAMETER = re.compile(r"L\[(?:'kwargs'\]\[)?'(?P<name>\w+)'\](?P<index>\[\d+\])?")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class _Counts:
    name: str
    is_list: bool

    def carried(self, expression: str) -> str:
        return f"magicc.size_carrier({expression if self.is_list else f'[{expression}]'})"

    def unpacked(self, carrier: str) -> str:
        return f"list({carrier}.shape)" if self.is_list else f"{carrier}.shape[0]"


class _File:
    def __init__(self, path: str) -> None:
        self.content = Path(path).read_bytes()
        self.tree = ast.parse(self.content)
        self.makes_carrier = False
        self._lines = self.content.splitlines(keepends=True)
        self._changes: dict[tuple[int, int], bytes] = {}

    def text(self, node: ast.expr) -> str:
        return self.content[slice(*self._span(node))].decode()

    def replace(self, node: ast.expr, text: str) -> None:
        self._changes[self._span(node)] = text.encode()

    def add_line(self, neighbour: ast.stmt, text: str, *, after: bool) -> None:
        line = self._lines[neighbour.lineno - 1]
        ending = b"\r\n" if line.endswith(b"\r\n") else b"\n"
        at = self._offset((neighbour.end_lineno or 0) + 1 if after else neighbour.lineno, 0)
        added = line[: neighbour.col_offset] + text.encode() + ending
        self._changes[at, at] = self._changes.get((at, at), b"") + added

    def function_at(self, line: int | None) -> _Function | None:
        """The innermost one, where a decorator's line counts as the function's."""
        holding = [
            node
            for node in ast.walk(self.tree)
            if isinstance(node, _Function)
            and min(each.lineno for each in (node, *node.decorator_list)) <= (line or 0) <= (node.end_lineno or 0)
        ]
        return max(holding, key=lambda node: node.lineno, default=None)

    def edited(self) -> bytes:
        imports = [node for node in self.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        if self.makes_carrier and imports and "import magicc" not in map(ast.unparse, imports):
            self.add_line(imports[-1], "import magicc", after=True)
        content = self.content
        for (start, end), text in sorted(self._changes.items(), reverse=True):
            content = content[:start] + text + content[end:]
        return content

    def _span(self, node: ast.expr) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        return sum(map(len, self._lines[: line - 1])) + column


def carried_sources(frame: Frame, varying: Collection[str]) -> list[str]:
    """The ints that a carrier could bring to the frame. A model's own arguments are for its `inputs` to change."""
    ints = [each.source for each in frame.guard_inputs.values() if each.trait == "value" and not each.is_global_state]
    found = [each for each in ints if _ATTRIBUTE.fullmatch(each) or _PARAMETER.fullmatch(each)]
    return [] if frame.is_entry else [each for each in found if each in varying]


def carrier_edits(frame: Frame, sources: Iterable[str], own_files: Collection[str]) -> dict[str, str]:
    """The new text of each file that changes. None changes unless both ends of every count were found."""
    files = {path: _File(path) for path in own_files if path.endswith(".py")}
    if (home := files.get(frame.location.file)) is None or (function := home.function_at(frame.location.line)) is None:
        return {}
    places = [frame.location, *filter(None, (condition.location for condition in frame.conditions))]
    readers = [
        (files[place.file], files[place.file].function_at(place.line)) for place in places if place.file in files
    ]
    kinds: dict[bool, set[_Counts]] = defaultdict(set)
    for source in sources:
        if found := _PARAMETER.fullmatch(source) or _ATTRIBUTE.fullmatch(source):
            kinds[found.re is _PARAMETER].add(_Counts(found["name"], bool(found["index"])))
    done = [
        *(_carry_attribute(counts, files.values(), readers) for counts in kinds[False]),
        *(_carry_parameter(counts, frame, files, home, function) for counts in kinds[True]),
    ]
    edited = {path: file.edited() for path, file in files.items()} if all(done) else {}
    return {path: text.decode() for path, text in edited.items() if text != files[path].content}


def as_diff(edits: Mapping[str, str], folder: str) -> str:
    """For `patch -p1` or `git apply` in `folder`."""
    lines: list[str] = []
    for path, text in edits.items():
        name, old = os.path.relpath(path, folder), Path(path).read_bytes().decode()
        lines += difflib.unified_diff(old.splitlines(True), text.splitlines(True), f"a/{name}", f"b/{name}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _carry_attribute(counts: _Counts, files: Iterable[_File], readers: list[tuple[_File, _Function | None]]) -> bool:
    """Whatever sets `x.counts` sets `x.counts_carrier` too, and the frame reads that."""
    writes = [
        (file, statement, target)
        for file in files
        for statement in ast.walk(file.tree)
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign)
        for target in _attributes(statement, counts.name, ast.Store)
    ]
    reads = [(file, node) for file, each in readers if each for node in _attributes(each, counts.name, ast.Load)]
    for file, statement, target in writes:
        file.add_line(statement, f"{file.text(target)}_carrier = {counts.carried(file.text(target))}", after=True)
        file.makes_carrier = True
    for file, node in reads:
        file.replace(node, counts.unpacked(f"{file.text(node)}_carrier"))
    return bool(writes and reads)


def _attributes(root: ast.AST, name: str, context: type[ast.expr_context]) -> Iterator[ast.Attribute]:
    nodes = (node for node in ast.walk(root) if isinstance(node, ast.Attribute))
    return (node for node in nodes if node.attr == name and isinstance(node.ctx, context))


def _carry_parameter(counts: _Counts, frame: Frame, files: dict[str, _File], home: _File, function: _Function) -> bool:
    """The nearest caller that spells the argument out passes a carrier, and the function unpacks it."""
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args) if each.arg != "self"]
    position = names.index(counts.name) if counts.name in names else None
    for place in (place for place in frame.callers if place.file in files):
        file = files[place.file]
        for call in (node for node in ast.walk(file.tree) if isinstance(node, ast.Call) and node.lineno == place.line):
            given = [each.value for each in call.keywords if each.arg == counts.name]
            if position is not None and not any(isinstance(each, ast.Starred) for each in call.args):
                given += call.args[position : position + 1]
            if given:
                file.replace(given[0], counts.carried(file.text(given[0])))
                file.makes_carrier = True
                has_docstring = ast.get_docstring(function) is not None
                home.add_line(function.body[0], f"{counts.name} = {counts.unpacked(counts.name)}", after=has_docstring)
                return True
    return False
