"""Read a TORCH_TRACE log in bounded memory, however it was cut or damaged.

An entry is one line, `V1227 09:54:18.267000 PID FILE:LINE] {JSON}`, and then its payload on lines that start with a
tab. The JSON's first key says what it is, and `has_payload` is the payload's MD5.
"""

import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from magicc.explain.compiles.diagnosis import Caller
from magicc.explain.compiles.guard_tree import class_name
from magicc.explain.compiles.records import UNTRACED
from magicc.explain.compiles.stacks import innermost, is_users
from magicc.file_kinds import GZIP, HEAD_BYTES, TRACE_LOG, kind_of_file
from magicc.location import Location
from magicc.shapes.point import plural
from magicc.trace.compilations import WANTED, Compilation, Gatherer

MAX_ENTRY_BYTES = 32 << 20
_CHUNK = 4 << 20
_MAX_OPEN = 16  # compiles of one process that have begun and not ended
_BOUNDARY = re.compile(rb"\n(?=[^\t\n])")
_HEADER = re.compile(rb'[VIWEC]\d{4} [\d:.]+ +(\d+) \S+\] (?=\{"(?:artifact": \{"name": "([^"]*)|(\w+))")')
_READ = frozenset(name.encode() for name in (*WANTED, "str", "dynamo_start"))
_OWNER = re.compile(r"source=L\['(self|fn)'\], accessed_by=.*?, type=(<class '.+?'>)")
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+?)(?:_at_\d+)+$")
_CONFIGS = {
    "dynamo_config": "torch._dynamo.config",
    "functorch_config": "torch._functorch.config",
    "inductor_config": "torch._inductor.config",
    "compiler_config": "torch.compiler.config",
}


@dataclass
class _Writer:
    """One process that wrote to the log."""

    gatherer: Gatherer = field(default_factory=lambda: Gatherer(is_log=True))
    rank: int | None = None
    files: dict[int, str] = field(default_factory=dict)  # stacks name a file by its number
    stacks: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # of the compiles in progress
    missed: set[str] = field(default_factory=set)  # the compiles in progress that Inductor's cache did not serve
    owners: dict[tuple[str, str], str] = field(default_factory=dict)  # the class of each method, by file and name


def is_log(file: Path) -> bool:
    kind = kind_of_file(file)
    if kind is GZIP:
        try:
            with gzip.open(file) as stream:
                return TRACE_LOG.matches(stream.read1(HEAD_BYTES))
        except (OSError, EOFError, zlib.error):
            return False
    return kind is TRACE_LOG


class LogReader:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.settings: dict[str, str] = {}  # as they were in the first compile that states them
        self._writers: dict[int, _Writer] = {}
        self._unreadable = self._altered = self._oversized = 0
        self._is_cut = self._has_trace = False
        self._unfinished: list[str] = []

    @property
    def callers(self) -> list[Caller]:
        return [self._caller(pid) for pid in self._writers]

    @property
    def lacks_start(self) -> bool:
        """A process numbers files from 0, from its first compile on. Ask after reading."""
        return self._has_trace and not any(0 in writer.files for writer in self._writers.values())

    def compilations(self) -> Iterator[tuple[Caller, Compilation]]:
        for entry in self._entries():
            header = _HEADER.match(entry)
            if header is None:
                self._unreadable += 1
                continue
            pid = int(header[1])
            if pid not in self._writers:
                self._writers[pid] = _Writer()
            if (name := header[2] or header[3]) in _READ:
                try:
                    compilation = self._take(self._writers[pid], name.decode(), entry[header.end() :])
                except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
                    self._unreadable += 1
                else:
                    if compilation:
                        yield self._caller(pid), compilation
        for pid, writer in self._writers.items():
            for compile_id in list(writer.stacks):
                yield self._caller(pid), self._abandon(writer, compile_id)
            # A backward has no entry for its start, and a graph that was handed straight to Inductor has no id at all.
            for compile_id in sorted(writer.missed):
                if compile_id:
                    self._unfinished.append(f"a backward ({compile_id})")
                metrics = {"is_forward": False} if compile_id else {"is_runtime": True, "co_name": UNTRACED}
                yield self._caller(pid), writer.gatherer.end(compile_id, "compilation_metrics", metrics)

    def gaps(self) -> Iterator[str]:
        """What is missing from it. Ask after reading."""
        if self._is_cut:
            yield "it is cut off in the middle of an entry, and all that followed is missing"
        if self._unfinished:
            more = f" and {len(self._unfinished) - 1} more" if self._unfinished[1:] else ""
            yield f"the compile of {self._unfinished[0]}{more} has no end, so its time and cache lookups are missing"
        if self._unreadable:
            yield f"{plural(self._unreadable, 'line')} could not be read, so compiles or their reasons may be missing"
        if self._altered:
            yield f"the checksum is wrong for {plural(self._altered, 'payload')}, whose text was used as it stands"
        if self._oversized:
            yield f"only the first {MAX_ENTRY_BYTES >> 20} MiB were read of {plural(self._oversized, 'payload')}"

    def _caller(self, pid: int) -> Caller:
        return Caller((self.file, pid), pid, self._writers[pid].rank)

    def _entries(self) -> Iterator[bytes]:
        parts: list[bytes] = []  # of the entry in progress
        size, last = 0, b""
        for chunk in self._chunks():
            # The last newline is kept back, since only the next byte tells whether it ends an entry.
            text, last = last + chunk, b"\n" if chunk.endswith(b"\n") else b""
            first, *rest = _BOUNDARY.split(text[:-1] if last else text)
            if size <= MAX_ENTRY_BYTES:
                parts.append(first)
                size += len(first)
            if rest:
                yield b"".join(parts)
                yield from rest[:-1]
                parts, size = rest[-1:], len(rest[-1])
        self._is_cut |= not last
        yield b"".join(parts)

    def _chunks(self) -> Iterator[bytes]:
        stream: BufferedIOBase = gzip.open(self.file) if kind_of_file(self.file) is GZIP else self.file.open("rb")  # noqa: SIM115
        with stream:
            try:
                while chunk := stream.read1(_CHUNK):
                    yield chunk
            except (EOFError, gzip.BadGzipFile, zlib.error):
                self._is_cut = True

    def _take(self, writer: _Writer, name: str, entry: bytes) -> Compilation | None:
        line, _, body = entry.partition(b"\n\t")
        said = json.loads(line)
        fields = next(iter(said.values()))
        if name == "str":
            writer.files[fields[1]] = str(fields[0])
            return None
        if isinstance(said.get("rank"), int):
            writer.rank = said["rank"]
        ids = [said[key] for key in ("frame_id", "frame_compile_id") if key in said]
        compile_id = "/".join(
            map(str, [f"!{said['compiled_autograd_id']}", *ids] if "compiled_autograd_id" in said else ids)
        )
        if name == "dynamo_start":
            self._has_trace = True
            writer.stacks[compile_id] = [dict(frame) for frame in fields["stack"]]
            if len(writer.stacks) > _MAX_OPEN:
                self._abandon(writer, next(iter(writer.stacks)))
            return None
        compilation = writer.gatherer.take(
            name, compile_id, int(said.get("attempt", 0)), fields, lambda: self._payload(body, said.get("has_payload"))
        )
        if compilation is None:
            if name in ("fx_graph_cache_miss", "fx_graph_cache_bypass"):
                writer.missed.add(compile_id)
            return None
        writer.missed.discard(compile_id)
        if not self.settings or (fields.get("inductor_config") and "inductor" not in "".join(self.settings)):
            self.settings = dict(_settings(fields))
        return _named(writer, compilation, writer.stacks.pop(compile_id, []) if compilation.is_trace else [])

    def _payload(self, body: bytes, checksum: str | None) -> str:
        payload = body.replace(b"\n\t", b"\n")
        if len(body) > MAX_ENTRY_BYTES:
            self._oversized += 1
        elif hashlib.md5(payload, usedforsecurity=False).hexdigest() != checksum:
            self._altered += 1
        return payload.decode(errors="replace")

    def _abandon(self, writer: _Writer, compile_id: str) -> Compilation:
        """What the log holds of a compile whose end it lacks."""
        stack = writer.stacks.pop(compile_id)
        writer.missed.discard(compile_id)
        top = stack[-1] if stack else {}
        file = writer.files.get(top["filename"]) if isinstance(top.get("filename"), int) else None
        line = top.get("line") if isinstance(top.get("line"), int) else 0
        metrics = {"co_name": top.get("name"), "co_filename": file, "co_firstlineno": line}
        compilation = _named(writer, writer.gatherer.end(compile_id, "compilation_metrics", metrics), [])
        self._unfinished.append(f"{compilation.frame or 'a frame'} ({compile_id})")
        return compilation


def _named(writer: _Writer, compilation: Compilation, stack: list[dict[str, Any]]) -> Compilation:
    """Name the frame as `run` does, as far as its guards and its callers allow."""
    code, location = compilation.frame, compilation.location
    if code is None or location is None:
        return compilation
    callers = [
        Location(writer.files.get(frame["filename"], "<unknown>"), int(frame["line"]), str(frame.get("loc") or ""))
        for frame in stack[:-1]
    ]
    resumed = _RESUMED.match(code)
    function = resumed[1].rpartition("torch_dynamo_resume_in_")[2] if resumed else code
    owner = _OWNER.search(compilation.guard_tree)
    is_torchs = not is_users(location.file)
    if owner and (owner[1] == "self" or is_torchs) and not owner[2].endswith(("'function'>", "'method'>")):
        writer.owners[location.file, function] = class_name(owner[2])
    elif not (resumed or compilation.error):
        writer.owners.pop((location.file, function), None)
    if owner_name := writer.owners.get((location.file, function)):
        is_wrapper = function in ("inner", "wrapper", "wrapped", "_call_impl", "_wrapped_call_impl", "__call__")
        function = f"{owner_name}.{'forward' if is_wrapper else function}"
    return replace(
        compilation,
        frame=f"{function}, after line {location.line}" if resumed else function,
        location=(innermost(callers) if is_torchs else None) or location,
        in_thread=bool(callers) and callers[0].file.endswith("/threading.py"),
    )


def _settings(metrics: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, column in (
        ("torch", "pytorch_version"),
        ("Python", "python_version"),
        ("CUDA", "cuda_version"),
        ("Triton", "triton_version"),
    ):
        if metrics.get(column):
            yield name, str(metrics[column]).split()[0]
    for column, module in _CONFIGS.items():
        if str(metrics.get(column)).startswith("{"):
            for name, value in json.loads(metrics[column]).items():
                value = sorted(map(str, value)) if isinstance(value, list) else value  # it may have been a set
                yield f"{module}.{name}", re.sub(r" at 0x[0-9a-f]+", "", str(value))
