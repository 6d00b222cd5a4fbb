"""Read a file as text that the YAML parser accepts, whichever editor saved it."""

import json
import os
import re
from pathlib import Path

from magicc.config.document.problems import clip, near_file, problem, quote
from magicc.file_kinds import PYTHON, kind_of
from magicc.location import Location

MAX_BYTES = 2**20
SUFFIXES = (".yaml", ".yml", ".json")

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # as YAML counts lines
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_JSON_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\.", re.IGNORECASE)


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
