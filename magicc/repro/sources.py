"""Lay out the user's files in a case, so that its model or command runs there without the project."""

import ast
import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from magicc.bundle.secrets import is_secret_argument
from magicc.config.records import OWN_PYTHON, Command, Config
from magicc.record.records import WITHHELD
from magicc.record.scrub import Scrubber

UNSEEN_NEEDS = "any variable or service that the program uses, and any file that it was not seen to read"
_PROGRAM = "program"  # a folder of its own, so that no file of the user's meets one of the case's
_PYTHON = re.compile(rf"python[\d.]*|{re.escape(OWN_PYTHON)}")
MAX_FILE_BYTES, MAX_TOTAL_BYTES = 1 << 20, 16 << 20
_MAX_NAMED = 8
_SECRET_FILE = re.compile(
    r"(^|/)(\.env(\..*)?|\.netrc|\.pgpass|\.pypirc|id_(rsa|dsa|ecdsa|ed25519)|[^/]*\.(pem|key|p12|pfx|env))$"
    r"|/\.(ssh|aws|kube|docker|gnupg)/|(^|[/_.-])(secrets?|credentials?|passwords?|token|api_?key)([_.-][^/]*)?$",
    re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    r"PRIVATE KEY-----|\b(hf_\w{30}|AKIA[A-Z0-9]{16}|sk-[\w-]{20}|gh[pos]_\w{30}|xox[bp]-[\w-]{10})"
)
# A number is no secret: a tokenizer's vocabulary has `"password": 4021`.
_SETTING = re.compile(r"""(?<![\w-])([\w-]{3,64})["']? *[:=] *["']?(?![\d.]+\b)([^\s"',{\[]{6,})""")


@dataclass(frozen=True)
class Carried:
    program: Command
    contents: dict[str, bytes]
    requires: tuple[str, ...]
    data: tuple[str, ...]  # the data files among the contents, as the program names them


def carry_program(
    program: Command,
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
    if isinstance(program, Command) and _PYTHON.fullmatch(Path(program.argv[0]).name):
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


@dataclass
class DataFiles:
    carried: dict[Path, bytes] = field(default_factory=dict)
    left_out: dict[Path, str] = field(default_factory=dict)  # with the reason

    def requires(self, cwd: Path) -> list[str]:
        lines = [f"{_shown(file, cwd)}, {why}" for file, why in self.left_out.items()]
        secrets = [line for line in lines[_MAX_NAMED:] if line.endswith("secret")]
        rest = len(lines[_MAX_NAMED:]) - len(secrets)
        return [*lines[:_MAX_NAMED], *secrets, *([f"{rest:,} more files that it reads"] if rest else [])]


def choose_data(files: Iterable[Path], root: Path, fixed_paths: Collection[str]) -> DataFiles:
    """`root` is the folder that the case stands for. `fixed_paths` are the absolute paths in the source."""
    chosen, scrubber, total = DataFiles(), Scrubber(), 0
    for file in dict.fromkeys(files):
        try:
            size = file.stat().st_size
            content = file.read_bytes() if size <= MAX_FILE_BYTES else b""
        except OSError:
            chosen.left_out[file] = "which it read and which is gone"
            continue
        if _is_secret(file.relative_to(root) if file.is_relative_to(root) else file, content, scrubber):
            chosen.left_out[file] = "left out since it may hold a secret"
        elif size > MAX_FILE_BYTES or total + size > MAX_TOTAL_BYTES:
            chosen.left_out[file] = f"left out for its size, {size / (1 << 20):,.1f} MiB"
        elif not file.is_relative_to(root) or any(map(file.is_relative_to, fixed_paths)):
            chosen.left_out[file] = "which it reads from a fixed place"
        else:
            chosen.carried[file], total = content, total + size
    return chosen


def named_files(sources: Mapping[Path, bytes], folders: Collection[Path]) -> Iterator[Path]:
    """The files that the source names in a string. An extension, such as safetensors, opens a file unseen."""
    for source, content in sources.items():
        for text in _strings(content):
            files = (Path(os.path.normpath(folder / text)) for folder in (*folders, source.parent))
            yield from (file for file in files if file.suffix != ".py" and os.path.isfile(file))  # noqa: PTH113


def absolute_paths(sources: Mapping[Path, bytes]) -> set[str]:
    return {text for content in sources.values() for text in _strings(content) if re.match(r"/[^/]+/[^/]", text)}


def _strings(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if (
                isinstance(node, ast.Constant)
                and isinstance(node.value, str)
                and re.fullmatch(r"[^\0\n]{3,200}", node.value)
            ):
                yield node.value


def _is_secret(name: Path, content: bytes, scrubber: Scrubber) -> bool:
    text = content.decode(errors="replace")
    has_setting = any(is_secret_argument(key.replace("-", "_"), value) for key, value in _SETTING.findall(text))
    return (
        bool(_SECRET_FILE.search(f"/{name}") or _SECRET_TEXT.search(text)) or has_setting or scrubber.has_secret(text)
    )


def _shown(file: Path, cwd: Path) -> Path:
    return file.relative_to(cwd) if file.is_relative_to(cwd) else file
