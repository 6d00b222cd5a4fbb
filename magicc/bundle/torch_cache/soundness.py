"""Check one file of a plain cache folder, which has no manifest: by the hash in its name, or by its structure."""

import io
import json
import pickletools
import struct
import zipfile
from collections import deque
from pathlib import Path
from typing import Literal

from magicc.bundle.layout import File
from magicc.bundle.torch_cache.entries import content_name, peek

Method = Literal["checksum", "structure", "none"]

_MISNAMED = "does not match the hash in its name"
_ELF_64 = b"\x7fELF\x02\x01"
_ELF_HEADER, _ELF_SECTION = struct.Struct("<32xQQ6xHHHH2x"), struct.Struct("<4xI16xQQ24x")
_TAKES_NO_ROOM = 8


def check_file(file: File) -> tuple[Method, str | None]:
    """How the file could be checked, and what is wrong with it."""
    if file.kind in (None, "lock", "unfinished", "generated"):
        return "none", None
    name = file.path.rpartition("/")[2]
    try:
        content = peek(file.path)
    except FileNotFoundError:
        return "none", None
    except OSError as error:
        return "structure", f"cannot be read ({error.strerror})"
    if not content:
        return "structure", "is empty"
    if file.kind in ("graph-entry", "autograd-entry"):
        return "checksum", None if content_name(content) == name else _MISNAMED
    if file.kind == "wrapper":
        return _check_python(name, content)
    if file.kind == "precompiled":
        return "structure", _saved_frame_problem(name, content)
    if name.endswith((".so", ".cubin", ".hsaco")):
        # Not every binary is an ELF file: Mach-O and 32-bit ones are left unchecked.
        if content.startswith((b"\xcf\xfa\xed\xfe", b"\x7fELF\x02\x02")):
            return "none", None
        return "structure", _elf_problem(content)
    if name.endswith((".json", ".best_config")):
        return "structure", _json_problem(Path(file.path), content)
    balanced = file.kind != "kernel-source" or 0 < content.count(b"{") == content.count(b"}")
    return "structure", None if balanced and b"\0" not in content else "is cut or garbled"


def _check_python(name: str, content: bytes) -> tuple[Method, str | None]:
    if name == f"c{content_name(content.strip())}.py":
        return "checksum", None
    # The name of a template's candidate also hashes its tuning options, and a debug copy has none of its own.
    if name.count(".") > 1 or (b"triton_heuristics.template" in content and b"def call(" not in content):
        try:
            compile(content, name, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError):
            return "structure", "is not valid Python"
        return "structure", None
    return "checksum", _MISNAMED


def _saved_frame_problem(name: str, content: bytes) -> str | None:
    try:
        if name.endswith(".graph"):
            deque(pickletools.genops(content), maxlen=0)  # reads every opcode and runs none
        elif name.endswith(".pt2"):
            zipfile.ZipFile(io.BytesIO(content)).close()
        else:
            deque(map(json.loads, content.splitlines()), maxlen=0)
    except (ValueError, RecursionError, zipfile.BadZipFile):
        return "is cut or garbled"
    return None


def _elf_problem(content: bytes) -> str | None:
    if not content.startswith(_ELF_64) or len(content) < _ELF_HEADER.size:
        return "is not a whole library"
    programs, sections, program_size, program_count, section_size, section_count = _ELF_HEADER.unpack_from(content)
    if max(programs + program_size * program_count, sections + section_size * section_count) > len(content):
        return "is cut short"
    # The linker writes the header's section table last.
    if section_size != _ELF_SECTION.size or not section_count:
        return "has no section table"
    table = list(_ELF_SECTION.iter_unpack(content[sections : sections + section_size * section_count]))
    if not any(kind for kind, _, _ in table):
        return "has no section table"
    # CUDA has further kinds of section that take no room, so only the standard ones are measured.
    outside = any(0 < kind < 20 and kind != _TAKES_NO_ROOM and at + size > len(content) for kind, at, size in table)
    return "has a section that lies outside it" if outside else None


def _json_problem(file: Path, content: bytes) -> str | None:
    try:
        fields = json.loads(content)
        children = list(fields["child_paths"]) if file.name.startswith("__grp__") else []
        missing = [name for name in children if not (file.parent / name).exists()]
    except (ValueError, KeyError, TypeError, RecursionError):
        return "is cut or garbled"
    return f"lists {missing[0]}, which is missing" if missing else None
