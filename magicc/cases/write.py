"""Write a case folder, and record an expectation in one."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml

from magicc.cases.checksums import CASE_FILE, case_file, content_digest, document_digest, listed
from magicc.cases.read import FORMAT
from magicc.cases.sources import with_python
from magicc.config import to_document
from magicc.config.document import from_text, read_file
from magicc.config.document.source import read_source
from magicc.config.writing import section
from magicc.errors import InputError
from magicc.records.case import Case, Signature, Verdict
from magicc.records.codec import encode

_NUMBERED = re.compile(r"[1-9]\d*-[a-z-]+")  # as `--save-case` names each of several


def write_case(case: Case, folder: Path, contents: Mapping[str, bytes]) -> None:
    """`contents` has the case's files. The folder must have been cleared."""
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


def record(folder: Path, host: str, seen: Verdict | Signature) -> None:
    """Set one entry of `expect`. Edits the text, so that comments and layout stay."""
    file = case_file(folder)
    text = read_source(file).text
    with suppress(json.JSONDecodeError):
        document = json.loads(text)
        document["expect"] = (document.get("expect") or {}) | {host: _expected(seen)}
        return _replace(file, json.dumps(document, indent=2) + "\n")
    lines = text.replace("\r\n", "\n").splitlines(keepends=True)
    entry = section("expect", {host: _expected(seen)}).partition("\n")[2]
    start = next((at for at, line in enumerate(lines) if line.startswith("expect:")), None)
    if start is None:
        start = next(at for at, line in enumerate(lines) if line.startswith("checksums:"))
        lines.insert(start, "expect:\n")
    head, body = lines[: start + 1], lines[start + 1 :]
    length = next((at for at, line in enumerate(body) if re.match(r"[^\s#]", line)), len(body))
    while length and not body[length - 1].startswith(" "):
        length -= 1
    block, tail = "".join(body[:length]), body[length:]
    if head[-1].partition("#")[0].strip() != "expect:":  # written in braces
        entries = yaml.safe_load(head[-1] + block)["expect"] or {}
        head[-1], block = "expect:\n", section("expect", entries).partition("\n")[2] if entries else ""
    first = re.search(r"^( +)[^\s#]", block, re.MULTILINE)
    indent = first[1] if first else "  "
    entry = indent + entry.lstrip()
    old = re.search(rf"^{indent}['\"]?{re.escape(host)}['\"]?:.*\n({indent} +\S.*\n)*", block, re.MULTILINE)
    if old is None:
        block += entry
    elif yaml.safe_load(old[0]) != yaml.safe_load(entry):
        block = block[: old.start()] + entry + block[old.end() :]
    return _replace(file, "".join([*head, block, *tail]).replace("\n", "\r\n" if "\r\n" in text else "\n"))


def _replace(file: Path, text: str) -> None:
    draft = file.with_suffix(".partial")
    draft.write_text(text, encoding="utf-8")
    draft.replace(file)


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
        calls += [*(["restart"] if call.restart else []), _present(given)]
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


def _expected(seen: Verdict | Signature) -> Any:
    return _present(asdict(seen)) if isinstance(seen, Signature) else seen


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
