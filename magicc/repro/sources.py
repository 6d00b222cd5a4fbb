"""Lay out the user's files in a case, so that its model or command runs there without the project."""

import ast
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.config.records import Config, Program
from magicc.record.records import WITHHELD
from magicc.repro.data_files import absolute_paths, choose_data, named_files

UNSEEN_NEEDS = "any variable or service that the program uses, and any file that it was not seen to read"
_PROGRAM = "program"  # a folder of its own, so that no file of the user's meets one of the case's
_PYTHON = re.compile(r"python[\d.]*")


@dataclass(frozen=True)
class Carried:
    program: Program
    contents: dict[str, bytes]
    requires: tuple[str, ...]
    data: tuple[str, ...]  # the data files among the contents, as the program names them


def carry_program(
    program: Program,
    cwd: Path,
    sources: Mapping[Path, bytes],
    entries: Collection[Path],
    read: Collection[Path] = (),
    written: Collection[Path] = (),
) -> Carried:
    """Collect a command's files for a case. `entries` is its PYTHONPATH, which a replay will not have."""
    words = [word.partition("=")[2] if word.startswith("-") else word for word in program.argv]
    named = {word: (cwd / word).resolve() for word in words if word and _exists(cwd / word)}
    scripts = {word: file for word, file in named.items() if file in sources or file.suffix in (".py", ".sh")}
    sources = {file: file.read_bytes() for file in scripts.values()} | dict(sources)
    # Python imports from the script's folder, and for `-m` or `-c` from the working one.
    home = next((file.parent for file in scripts.values() if file.suffix == ".py"), cwd)
    root = Path(os.path.commonpath([cwd, *(file.parent for file in scripts.values())]))
    given = [file for word, file in named.items() if word not in (*scripts, words[0]) and file.is_file()]
    files = [file for file in (*read, *given, *named_files(sources, [cwd])) if file not in (*written, *sources)]
    root = _with_siblings(root, files)
    data = choose_data(files, root, absolute_paths(sources))
    contents = {Path(_PROGRAM, file.relative_to(root)): content for file, content in data.carried.items()}
    for file, content in sources.items():
        if file.is_relative_to(root):
            contents[Path(_PROGRAM, file.relative_to(root))] = content
        if file not in scripts.values() and (imported_as := import_path(file, root, entries, cwd)):
            contents.setdefault(Path(_PROGRAM, home.relative_to(root), imported_as), content)
    inside = Path(_PROGRAM, cwd.relative_to(root))
    if not any(file.is_relative_to(inside) for file in contents):
        contents[inside / ".keep"] = b""
    held = {word: file for word, file in named.items() if word in scripts or _holds(data.carried, file, cwd)}
    argv = [
        whole.removesuffix(word) + os.path.relpath(held[word], cwd) if word in held else whole
        for whole, word in zip(program.argv, words, strict=True)
    ]
    if program.argv[0] in scripts:  # a case's files have no permissions
        argv.insert(0, "python" if argv[0].endswith(".py") else "bash")
    folders = [word for word in dict.fromkeys(words[1:]) if word in named and word not in held and named[word].is_dir()]
    requires = [
        *([] if _PYTHON.fullmatch(Path(argv[0]).name) else [f"the command {argv[0]}"]),
        *(f"the library {name}" for name in libraries(sources)),
        *data.requires(cwd),
        *(f"{word}, which the command names and the case does not hold" for word in folders),
        *([f"the secrets that stood in place of {WITHHELD} in the command"] if WITHHELD in " ".join(argv) else []),
        UNSEEN_NEEDS,
    ]
    moved = replace(program, argv=tuple(argv), cwd=str(inside))
    names = tuple(os.path.relpath(file, cwd) for file in data.carried)
    return Carried(moved, {str(file): content for file, content in contents.items()}, tuple(requires), names)


def _with_siblings(root: Path, files: Collection[Path]) -> Path:
    """A program often reads `../configs`. A folder that is shared with others is no part of a project."""
    is_shared = root.parent in (Path.home(), Path(tempfile.gettempdir()).resolve(), Path(root.anchor))
    outside = [file for file in files if not file.is_relative_to(root)]
    return root.parent if not is_shared and any(file.is_relative_to(root.parent) for file in outside) else root


def _holds(carried: Collection[Path], named: Path, cwd: Path) -> bool:
    """Whether the case has this file, or some of this folder."""
    return not cwd.parent.is_relative_to(named) and any(file.is_relative_to(named) for file in carried)


def with_python(config: Config, python: str) -> Config:
    """Replace the command's interpreter. A case stores `python`, and is replayed with magicc's own."""
    program = config.model
    if isinstance(program, Program) and _PYTHON.fullmatch(Path(program.argv[0]).name):
        return replace(config, model=replace(program, argv=(python, *program.argv[1:])))
    return config


def import_path(file: Path, root: Path, entries: Collection[Path], cwd: Path) -> Path | None:
    """Where to put a second copy of `file` so that it imports by its usual name, or None if it needs none."""
    top = file.parent
    while (top / "__init__.py").is_file():
        top = top.parent
    if top != file.parent or top in entries:
        return file.relative_to(top)
    if file.is_relative_to(root):
        return None
    return file.relative_to(next((each for each in [*entries, cwd] if file.is_relative_to(each)), top))


def python_path() -> list[Path]:
    return [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]


def libraries(sources: Mapping[Path, bytes]) -> list[str]:
    """The installed packages, other than torch, that the sources name in an import."""
    own = {part for file in sources for part in file.with_suffix("").parts}
    imported = {name.partition(".")[0] for content in sources.values() for name in _imports(content)}
    return sorted(imported - own - sys.stdlib_module_names - {"torch"})


def _imports(content: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def _exists(path: Path) -> bool:
    # Path.exists raises on a word that is too long for a name, as the text after `-c` may be.
    return os.path.exists(path) and path.name != ""  # noqa: PTH110
