"""Write a case folder, and record an expectation in one."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from magicc.codec import encode
from magicc.config.dump import to_document
from magicc.config.edit import section, set_keys
from magicc.config.nodes import Node, Scalar
from magicc.config.parse import from_text, read_file
from magicc.errors import InputError
from magicc.repro.case import Case, FailureSignature, Verdict
from magicc.repro.read import CASE_FILE, FORMAT, as_typed, case_file, content_digest, document_digest, listed
from magicc.repro.sources import with_python

_NUMBERED = re.compile(r"[1-9]\d*-[a-z-]+")  # as `--save-case` names each of several


def write_case(case: Case, folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write `case.yaml` and the files in `contents` into an empty folder."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    text = "# Replay this with `magicc repro FOLDER`. That runs the Python files in the folder.\n"
    text += "".join(section(key, value) for key, value in _document(case).items() if value)
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    sums[CASE_FILE] = document_digest(from_text(text, CASE_FILE), sums)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CASE_FILE).write_text(text + section("checksums", sums), encoding="utf-8")


def check_destination(folder: Path, *, single: bool = False) -> None:
    """Refuse a folder that holds anything but one case or, unless `single`, the numbered cases of one run."""
    if folder.exists() and not folder.is_dir():
        raise InputError("not-a-case", f"{folder} is a file", hint="name a new or empty folder for the case")
    known: set[Path] = set()
    for parent in _folders(folder):
        saved = _saved_files(parent)
        is_numbered = parent.parent == folder and _NUMBERED.fullmatch(parent.name) and folder / CASE_FILE not in known
        if saved and parent != folder and (single or not is_numbered):
            message = f"{folder} holds the case {parent.relative_to(folder)}, which would be deleted"
            raise InputError("not-a-case", message, hint="name a new or empty folder for the case")
        known |= saved
        if stray := next((file for file in parent.iterdir() if not file.is_dir() and file not in known), None):
            message = f"{folder} holds {stray.relative_to(folder)}, which is not part of a saved case"
            raise InputError("not-a-case", message, hint="name a new or empty folder for the case")


def clear_destination(folder: Path, *, single: bool = False) -> None:
    check_destination(folder, single=single)
    for entry in list(folder.iterdir()) if folder.exists() else []:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def record(folder: Path, host: str, seen: Verdict | FailureSignature) -> None:
    """Set one host's entry in the case's `expect`."""
    file, wanted = case_file(folder), _expected(seen)
    before = read_file(file)
    expected = _expectations(before) | {host: wanted}

    def is_right(draft: Path) -> bool:
        after = read_file(draft)
        return _expectations(after) == expected and document_digest(after, {}) == document_digest(before, {})

    if _expectations(before) != expected:
        set_keys(file, {f"expect.{host}": wanted}, is_right, last_key="checksums")


def _expectations(root: Node) -> dict[str, Any]:
    """The values of `expect` as text, which is how a case reads them."""
    node = root.entries().get("expect")
    if node is None or node.is_null:
        return {}
    return {
        host: each.text if isinstance(each, Scalar) else dict(as_typed(each)) for host, each in node.entries().items()
    }


def _folders(folder: Path) -> Iterator[Path]:
    if folder.is_dir() and folder.name != "__pycache__":
        yield folder
        for entry in sorted(folder.iterdir()):
            yield from _folders(entry)


def _saved_files(folder: Path) -> set[Path]:
    with suppress(InputError, OSError):
        sums = listed(read_file(folder / CASE_FILE)) or {}
        return {
            folder / name
            for name, sha256 in sums.items()
            if name == CASE_FILE or content_digest(folder / name) == sha256
        }
    return set()


def _document(case: Case) -> dict[str, Any]:
    calls: list[Any] = []
    for call in case.calls:
        mode = None if (call.mode,) == case.config.modes else call.mode
        given = {"sizes": call.sizes, "saved": call.saved, "mode": mode, "seed": call.seed}
        if call.restart:
            calls.append("restart")
        calls.append(_present(given))
    return {
        "case": FORMAT,
        "about": case.about,
        "needs": "cuda" if case.needs_gpu else None,
        "requires": list(case.requires),
        "config": to_document(with_python(replace(case.config, ignore=()), "python")),
        "pins": encode(case.pins),
        "calls": calls,
        "ranks": [{"rank": each.rank, **_present(encode(each))} for each in case.ranks],
        "failure": case.failure and _expected(case.failure),
        "timing": encode(case.timing),
        "seen_in": case.seen_in,
        "expect": {host: _expected(seen) for host, seen in case.expect.items()},
    }


def _expected(seen: Verdict | FailureSignature) -> Any:
    return _present(asdict(seen)) if isinstance(seen, FailureSignature) else seen


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
