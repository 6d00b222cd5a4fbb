"""Tell what a file is from its first bytes, so that one of the wrong kind can be named for what it is."""

import re
from dataclasses import dataclass
from pathlib import Path

from magicc.errors import InputError

HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class FileKind:
    name: str
    pattern: bytes
    use: str | None = None  # what magicc can do with it

    def matches(self, head: bytes) -> bool:
        return re.match(self.pattern, head, re.DOTALL) is not None


TRACE_LOG = FileKind(
    "a TORCH_TRACE log",
    rb'(?:.*?\n)??[VIWEC]\d{4} [\d:.]+ +\d+ \S+\] \{"\w+": ',
    "`magicc explain` reads it",
)
MEGA_CACHE = FileKind("a Mega-Cache file", rb".{4}\0{7}\x01\0{7}[\x01-\x40][A-Za-z]", "`magicc cache ls` reads it")
REPORT = FileKind(
    "a report of magicc's", rb'\s*\{\s*"schema": \d+,\s*"command": "', "`magicc explain` reads one of `run`"
)
GZIP = FileKind("a gzip file", rb"\x1f\x8b")
PYTHON = FileKind(
    "Python source",
    rb"(?:.*?\n)??(?:import [\w.]+(?: as \w+)?|from [\w.]+ import [\w, ]+|def \w+\([^\n]*\):)\r?\n",
    "`magicc run -- python FILE` watches a program",
)
_TRACE_INSTEAD = "run the job with TORCH_TRACE=DIR, and give that folder to `magicc explain`"
_KINDS = (
    MEGA_CACHE,
    REPORT,
    GZIP,
    FileKind("a zstandard file, such as a packed bundle", rb"\x28\xb5\x2f\xfd", "`magicc cache unpack` opens a bundle"),
    FileKind("a zip file, such as a checkpoint or a .pt2 package", rb"PK\x03\x04"),
    FileKind("a tar file", rb".{257}ustar", "unpack it first"),
    FileKind("a pickle", rb"\x80[\x02-\x05]"),
    FileKind("a safetensors file", rb'.{4}\0{4}\{"'),
    FileKind("a program or a shared library", rb"\x7fELF"),
    FileKind("an image", rb"\x89PNG|\xff\xd8\xff"),
    TRACE_LOG,
    FileKind(
        "a text log of torch's, as TORCH_LOGS prints",
        rb"(?:.*?\n)??(?:\[rank\d+\]:)?[VIWE]\d{4} [\d:.]+ +\d+ \S+\] ",
        _TRACE_INSTEAD,
    ),
    FileKind("a profiler's trace", rb'\s*[\[{].{0,4096}?"(?:traceEvents|ph)":', _TRACE_INSTEAD),
    FileKind(
        "JSON Lines, such as tlparse's raw.jsonl",
        rb"\{[^\n]*\}\r?\n\{",
        "`magicc explain` reads the raw.log beside that",
    ),
    FileKind("an HTML page", rb"(?i)\s*<(?:!doctype html|html)"),
    FileKind(
        "the head of a recording",
        rb'\s*\{\s*"command": \[.*"recording": \d',
        "`magicc explain` and `magicc init --from` read it",
    ),
    PYTHON,
)


def kind_of(head: bytes) -> FileKind | None:
    """None for anything else, such as YAML."""
    return next((kind for kind in _KINDS if kind.matches(head[:HEAD_BYTES])), None)


def kind_of_file(file: Path) -> FileKind | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return kind_of(stream.read(HEAD_BYTES))


def refuse_known_kind(path: Path, code: str, wanted: str, hint: str) -> None:
    """Where a folder was wanted: raise if the path is a file whose kind can be named."""
    if kind := kind_of_file(path):
        raise InputError(code, f"{path} is {kind.name}, not {wanted}", hint=kind.use or hint)
