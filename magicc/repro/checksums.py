"""Notice that a case was cut short or changed.

`checksums` is the last key of `case.yaml`, so a cut file loses it. It has a SHA-256 for each file, and then one for
`case.yaml` itself, which covers its values but not its layout, its comments, `about` or `expect`.
"""

import codecs
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from magicc.codec import digest
from magicc.config.document import ListNode, MappingNode, Node, Scalar, find_document
from magicc.errors import InputError
from magicc.location import Location

CASE_FILE = "case.yaml"
_FREE_TO_EDIT = ("about", "expect", "checksums")
_HINT = "fetch the case again, or pass --allow-edits if the change is yours"


def document_digest(root: Node, files: Mapping[str, str]) -> str:
    fixed = {name: as_typed(node) for name, node in root.entries().items() if name not in _FREE_TO_EDIT}
    return digest([fixed, files])


def content_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def case_file(folder: Path) -> Path:
    return find_document(folder, "case") or folder / CASE_FILE


def is_intact(file: Path, sha256: str) -> bool:
    """Whether the file has this checksum. Git and editors may change a source's line ends and byte-order mark."""
    if file.suffix != ".py":
        return content_digest(file) == sha256
    content = file.read_bytes()
    bare = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    forms = [mark + bare.replace(b"\n", end) for mark in (b"", codecs.BOM_UTF8) for end in (b"\n", b"\r\n")]
    return any(hashlib.sha256(form).hexdigest() == sha256 for form in (content, *forms))


def listed(root: Node) -> dict[str, str] | None:
    """The checksums that the document lists. None for a case that is kept by hand and says `none`."""
    node = root.entries().get("checksums")
    if isinstance(node, Scalar) and node.text == "none":
        return None
    entries = node.entries() if isinstance(node, MappingNode) else {}
    sums = {name: entry.text for name, entry in entries.items() if isinstance(entry, Scalar)}
    if len(sums.get(CASE_FILE, "")) != 64:
        raise InputError(
            "damaged-case",
            f"{CASE_FILE} is cut short: it does not end with its checksums",
            location=Location(root.location.file),
            hint="fetch the case again; one that you write yourself ends with `checksums: none`",
        )
    for name in sums:
        require_inside(name, entries[name])
    return sums


def require_inside(name: str, node: Node) -> None:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise node.error(f"`{name}` is outside the case", "copy it into the case's folder, so that it can move")


def verify(root: Node, folder: Path, sums: Mapping[str, str]) -> None:
    files = {name: sha256 for name, sha256 in sums.items() if name != CASE_FILE}
    for name, sha256 in files.items():
        if not (folder / name).is_file():
            raise _damaged(folder / name, "is missing from the case", "fetch the case again, with all its files")
        if not is_intact(folder / name, sha256):
            raise _damaged(folder / name, "was cut or edited after the case was saved", _HINT)
    if document_digest(root, files) != sums[CASE_FILE]:
        raise _damaged(case_file(folder), "was edited after the case was saved", _HINT)


def _damaged(file: Path, problem: str, hint: str) -> InputError:
    # Not a DamageError, whose exit code would read as "the fault was reproduced".
    return InputError("damaged-case", f"{file.name} {problem}", location=Location(str(file)), hint=hint)


def as_typed(node: Node) -> Any:
    if isinstance(node, Scalar):
        return node.text
    if isinstance(node, ListNode):
        return [as_typed(item) for item in node.items()]
    return [[name, as_typed(entry)] for name, entry in node.entries().items()]
