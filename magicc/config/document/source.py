"""A file's bytes as text that the YAML parser accepts, whichever editor saved it."""

import codecs
import json
import os
import re
from pathlib import Path

from magicc.config.document.problems import clip, near_file, problem, quote
from magicc.records.location import Location

MAX_BYTES = 2**20
SUFFIXES = (".yaml", ".yml", ".json")

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # as YAML counts lines
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_JSON_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\.", re.IGNORECASE)


class Source:
    """Text and its lines. A flag's value is not `numbered`: the flag itself says where it is."""

    def __init__(self, text: str, origin: str, *, numbered: bool = True) -> None:
        self.text = text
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
    """The folder's file of that name, with the first of the suffixes that there is."""
    # Path.is_file raises on some bad paths; reading them gives the better message.
    return next(filter(os.path.isfile, (folder / (stem + suffix) for suffix in SUFFIXES)), None)


def read_source(path: Path) -> Source:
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
    if len(data) > MAX_BYTES:
        raise problem(place, "the file is larger than the limit of 1 MiB", "check that it is the right file")
    return Source(_decode(data, place.file), place.file)


def _decode(data: bytes, origin: str) -> str:
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    data = data.removeprefix(mark)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        index = len(_LINE_BREAK.findall(data[: error.start].decode(encoding, "replace")))
        line = Source(data.decode(encoding, "replace"), origin).line(index)
        message = f"byte {data[error.start]:#04x} is not {encoding.upper()} text"
        raise problem(line, message, "save the file as UTF-8") from None


def _join_pair(escape: re.Match[str]) -> str:
    return escape[0] if len(escape[0]) == 2 else str(json.loads(f'"{escape[0]}"'))
