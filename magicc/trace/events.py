"""What `magicc run` tells the command's processes, and what they tell it. Both ends are the same release."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from magicc.codec import decode, encode
from magicc.location import Location
from magicc.trace.compilations import Compilation
from magicc.trace.outcome import Counts
from magicc.trace.tiers import FrameStart

_EVENTS = "events.jsonl"
_WHOLE = "whole"  # a process that cannot write removes this file, which takes no room and no descriptor


@dataclass(frozen=True)
class Instructions:
    folder: str  # the run's own: it holds the events, and each process's copy of the bundle
    bundles: tuple[str, ...] = ()
    updates: bool = False  # compile into the folder that all processes share, for the parent to keep
    threads: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    backend_roots: tuple[str, ...] = ()  # the folders that the bundle has for another compile backend
    builds_packages: bool = False
    copies_early: bool = False  # the one bundle, while the program is still setting itself up
    record: str | None = None
    record_values: bool = False


@dataclass(frozen=True)
class Input:
    """One input of a graph, with the numbers that it had in the request. None: not known before the graph runs."""

    name: str | None
    sizes: tuple[int | None, ...] | None = None  # of a tensor
    strides: tuple[int | None, ...] = ()
    symbol: str | None = None  # of a symbolic int
    value: int | None = None


@dataclass(frozen=True)
class Broken:
    """An assumption that a request does not meet."""

    assumes: str
    values: str  # of what it reads: `x.shape[0] is 100`
    location: Location | None = None


@dataclass(frozen=True)
class Lookup:
    """A graph that is not on disk. `key` is None if only AOTAutograd missed, or Inductor made no key."""

    started: float  # by the wall clock, before torch looked
    folder: str  # the cache that it looked in
    copy: str | None = None  # the folder with this process's copy of the bundle
    bundle: str | None = None  # of several, the one that knows the frame
    runs_inductor: bool = True
    key: str | None = None
    lines: tuple[str, ...] = ()  # the key's fields
    tag: dict[str, str] = field(default_factory=dict)
    bypass: str | None = None
    backend_file: str | None = None  # one that another compile backend has added to its own cache
    inputs: tuple[Input, ...] = ()
    backward: bool = False
    autograd_key: str | None = None
    autograd_tag: dict[str, str] = field(default_factory=dict)
    key_fields: dict[str, str] = field(default_factory=dict)  # of AOTAutograd's key
    frame: str | None = None
    location: Location | None = None
    compile_id: str | None = None
    broken: Broken | None = None  # of the nearest graph that the bundle has for the frame, if none fits
    sources: dict[str, str] = field(default_factory=dict)  # each traced file, with its SHA-256
    kind: Literal["lookup"] = "lookup"

    @property
    def counts(self) -> Counts:
        return Counts(graph_compiles=1)


@dataclass(frozen=True)
class Work:
    counts: Counts
    subject: str = ""  # the kernel
    is_host_setup: bool = False  # a probe or a header that torch builds once on a machine
    seconds: float | None = None
    kind: Literal["work"] = "work"


@dataclass(frozen=True)
class Finished:
    """The end of a trace, or of a compile outside one."""

    frame: str | None
    location: Location | None
    ended: float
    seconds: float  # without Dynamo's tracing, which a hit pays too
    hits: int
    is_interrupted: bool = False
    kind: Literal["finished"] = "finished"


@dataclass(frozen=True)
class FirstCall:
    location: Location | None
    backend: str
    kind: Literal["first-call"] = "first-call"


@dataclass(frozen=True)
class Violation:
    frame: str
    location: Location
    broken: Broken
    kind: Literal["violation"] = "violation"


@dataclass(frozen=True)
class SkippedHook:
    source: str  # of the dict that holds it, as a guard would name it
    name: str
    location: Location | None
    kind: Literal["skipped-hook"] = "skipped-hook"


MisfitKind = Literal["version", "device", "other"]
Misfits = dict[str, MisfitKind]  # each way in which a host does not fit a bundle, in words


@dataclass(frozen=True)
class Notice:
    code: Literal["settled", "checking", "refused", "hook-fault"]
    text: str = ""
    error: str | None = None  # the code of the error behind a refusal
    location: Location | None = None
    misfits: Misfits = field(default_factory=dict)
    kind: Literal["notice"] = "notice"


@dataclass(frozen=True)
class Startup:
    """After each region's first call: all that the process's start has taken so far."""

    imported: float  # torch, by the wall clock
    phases: dict[str, float]
    kind: Literal["startup"] = "startup"


Happening = Startup | FrameStart | Lookup | Work | Compilation | SkippedHook | Finished | FirstCall | Violation | Notice


@dataclass(frozen=True)
class Event:
    what: Happening
    pid: int
    parents: tuple[int, ...]  # its own, and that of the interpreter it forked from: a compile worker works for one
    rank: int | None = None
    world_size: int | None = None  # None without a process group
    region: str | None = None  # of the call in progress, or else of the last one
    call: int | None = None


# The file through which a command's processes report to `magicc run`: one JSON line for each event. Each event is one
# unbuffered append, so it outlives a process that is killed or ends by `os._exit`.


def append_event(folder: Path, event: Event) -> None:
    # Opened each time, because programs close descriptors that they do not know.
    try:
        descriptor = os.open(folder / _EVENTS, os.O_WRONLY | os.O_APPEND)
        try:
            # The first newline ends any line that a killed writer left cut.
            line = f"\n{json.dumps(encode(event))}\n".encode()
            if os.write(descriptor, line) < len(line):
                raise OSError(f"{folder} is full")
        finally:
            os.close(descriptor)
    except FileNotFoundError:  # this process has outlived the run
        pass
    except OSError:
        (folder / _WHOLE).unlink(missing_ok=True)
        raise


class EventReader:
    def __init__(self, folder: Path) -> None:
        self._file = folder / _EVENTS
        self._file.touch()
        self._position = 0
        self.unreadable = 0
        (folder / _WHOLE).touch()

    @property
    def has_lost_events(self) -> bool:
        return bool(self.unreadable) or not self._file.with_name(_WHOLE).exists()

    def new_events(self) -> list[Event]:
        with self._file.open("rb") as stream:
            stream.seek(self._position)
            whole, newline, _ = stream.read().rpartition(b"\n")
        self._position += len(whole) + len(newline)
        events = []
        for line in filter(None, whole.split(b"\n")):
            try:
                events.append(decode(Event, json.loads(line)))
            except ValueError:
                self.unreadable += 1
        return events
