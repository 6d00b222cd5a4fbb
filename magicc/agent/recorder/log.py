"""One process's log. Each line is written with one system call, so a killed process loses nothing that it did."""

from __future__ import annotations

import itertools
import json
import os
import threading
import uuid
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from magicc.agent.recorder.facts import describe_fault, describe_process, describe_region, describe_state
from magicc.agent.recorder.files import OpenedFiles
from magicc.agent.recorder.forms import (
    Key,
    bounds_of,
    context_key,
    context_of,
    is_countable,
    keys_of,
    part_of,
    requires_grad,
)
from magicc.codec import encode
from magicc.dynamo.saved import pack
from magicc.record.records import (
    LOGS,
    VALUES,
    BackwardBegan,
    CompileBegan,
    Differentiable,
    Event,
    Failed,
    LogGap,
    Measured,
    RecordedRegion,
    RecordedState,
)
from magicc.record.scrub import Scrubber
from magicc.trace.call import Form

MAX_FORMS = 256  # in memory; one that was forgotten is written again
MAX_BYTES = 256 << 20
MAX_FAULTS = 64  # in full; later failures of a program that carries on are only marked
# Integer tensors are measured in a form's first calls and then ever more rarely, since on a GPU that waits for them.
FIRST_MEASURED = 16

_as_json = json.JSONEncoder(separators=(",", ":")).encode
RECENT = 8  # so that this rank's input is still there when a slower rank fails on the same request
MAX_KEPT = 128


@dataclass(slots=True)
class _Known:
    id: int
    has_integers: bool
    calls: int = 0
    has_returned: bool = False
    is_differentiable: bool = False


@dataclass(slots=True)
class OpenCall:
    """A call that has begun."""

    number: int
    form: _Known
    line: str
    is_written: bool = False
    compiled: bool = False
    in_backward: bool = False


class Log:
    def __init__(self, folder: Path, cwd: str, values: bool, files: OpenedFiles) -> None:
        self._files = files
        name = f"{os.getpid()}-{uuid.uuid4().hex[:8]}"  # hosts that share the folder may share a pid
        (folder / LOGS).mkdir(parents=True, exist_ok=True)
        self._file = (folder / LOGS / f"{name}.jsonl").open("ab", buffering=0)
        self._bytes = 0
        self._scrubber = Scrubber()
        self._values = Values(folder / VALUES / name, self._scrubber) if values else None
        self._lock = threading.RLock()
        self._numbers, self._form_ids, self._faults = itertools.count(1), itertools.count(1), itertools.count(1)
        self._forms: dict[Key, _Known] = {}
        self._regions: dict[str, RecordedRegion] = {}
        self._digests: dict[str, str] = {}
        self._state: RecordedState | None = None
        self._gaps: set[str] = set()
        self._emit(describe_process(cwd, values, self._scrubber))

    def begin(self, region: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenCall:
        numbers: list[Any] = []
        tensors: dict[int, torch.Tensor] = {}
        positional = keys_of(args, numbers, tensors)
        keywords = (tuple(kwargs), keys_of(kwargs.values(), numbers, tensors)) if kwargs else ((), ())
        key = (region.name, context_key(region.target), positional, keywords)
        form = self._forms.get(key) or self._add_form(key, region, tensors.values())
        form.calls += 1
        number = next(self._numbers)
        entry = OpenCall(number, form, f"{[number, form.id, *numbers]}\n")
        if "n" in entry.line:  # inf or nan, which Python's JSON spells otherwise
            entry.line = _as_json([number, form.id, *numbers]) + "\n"
        if self._values:
            self._save(self._values, number, args, kwargs)
        if self._bytes > MAX_BYTES:
            self.gap(f"a log reached {MAX_BYTES >> 20} MiB, and then kept only the calls that compiled or failed")
            return entry
        entry.is_written = True
        self._write(entry.line)
        if form.has_integers and (form.calls <= FIRST_MEASURED or form.calls.bit_count() == 1):
            self._emit(Measured(number, tuple(map(bounds_of, tensors.values()))))
        return entry

    def compiling(self, entry: OpenCall) -> None:
        if not entry.compiled:
            entry.compiled = True
            self._keep(entry)
            self._emit(CompileBegan(entry.number))

    def end(self, entry: OpenCall, output: Any) -> None:
        if not entry.form.has_returned:
            entry.form.has_returned = True
            if requires_grad(output):
                entry.form.is_differentiable = True
                self._emit(Differentiable(entry.form.id))
        self._close(entry)

    def fail(self, entry: OpenCall, error: BaseException) -> None:
        if isinstance(error, Exception) and next(self._faults) <= MAX_FAULTS:
            self._keep(entry)
            self._note_state()
            # The program may have read its secrets into the environment since the log began.
            self._emit(Failed(entry.number, describe_fault(error, Scrubber())))
        elif isinstance(error, Exception):
            self.gap(f"failures after a process's first {MAX_FAULTS} were recorded as ordinary calls")
        self._close(entry)

    def begin_backward(self, entry: OpenCall) -> None:
        if entry.is_written and not entry.in_backward and self._bytes <= MAX_BYTES:
            entry.in_backward = True
            self._emit(BackwardBegan(entry.number))

    def end_backward(self, entry: OpenCall) -> None:
        if entry.in_backward:
            entry.in_backward = False
            self._write(f"{entry.number}\n")

    def fail_backward(self, entry: OpenCall, error: Exception) -> None:
        self.begin_backward(entry)
        if entry.in_backward:
            entry.in_backward = False
            self.fail(entry, error)
        else:
            self.gap("a backward failed after its log had reached the limit, so it has no case")

    def gap(self, reason: str) -> None:
        if reason not in self._gaps and len(self._gaps) < MAX_FAULTS:
            self._gaps.add(reason)
            self._emit(LogGap(self._scrubber.text(reason)))

    def _close(self, entry: OpenCall) -> None:
        if entry.compiled:
            self._note_state()
        if entry.is_written:
            self._write(f"{entry.number}\n")

    def _add_form(self, key: Key, region: Any, tensors: Iterable[torch.Tensor]) -> _Known:
        with self._lock:
            if region.name not in self._regions:
                self._scrubber = Scrubber()
                self._regions[region.name] = describe_region(region, self._scrubber)
                self._emit(self._regions[region.name])
                self._note_state()
            if len(self._forms) >= MAX_FORMS:
                del self._forms[next(iter(self._forms))]
            form = _Known(next(self._form_ids), any(map(is_countable, tensors)))
            args = part_of(("tuple", None, (), key[2]), self._scrubber, positions=self._regions[region.name].parameters)
            kwargs = part_of(("dict", None, *key[3]), self._scrubber)
            if self._bytes <= 2 * MAX_BYTES:
                self._emit(Form(form.id, region.name, context_of(key[1]), args, kwargs))
            self._forms[key] = form
            return form

    def _save(self, values: Values, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            values.save(number, args, kwargs)
        except (TypeError, OSError, RuntimeError) as error:
            self.gap(f"the values of some calls were not saved: {error}")

    def _keep(self, entry: OpenCall) -> None:
        if not entry.is_written:
            entry.is_written = True
            self._write(entry.line)
        if self._values:
            self._values.keep(entry.number)

    def _note_state(self) -> None:
        with self._lock:
            if (state := describe_state(self._digests, self._files, self._scrubber)) != self._state:
                self._state = state
                self._emit(state)

    def _emit(self, event: Event) -> None:
        self._write(_as_json(encode(event)) + "\n")

    def _write(self, line: str) -> None:
        if self._file.write(line.encode()) != len(line):
            raise OSError("the disk is full")
        self._bytes += len(line)


class Values:
    """Saves arguments before each call, since a crash or a signal from another rank leaves no later chance."""

    def __init__(self, folder: Path, scrubber: Scrubber) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._scrubber = scrubber
        self._recent: deque[int] = deque()
        self._kept: set[int] = set()

    def save(self, number: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raises TypeError for arguments that could not be loaded again, or must not be stored."""
        partial = self._folder / f"{number}.partial"
        with torch.no_grad():
            packed = pack(args, kwargs)
        if not self._scrubber.is_clean(str(packed["arguments"])):
            raise TypeError("an argument holds a secret")
        torch.save(packed, partial)
        partial.replace(partial.with_suffix(".pt"))
        self._recent.append(number)
        if len(self._recent) > RECENT and (oldest := self._recent.popleft()) not in self._kept:
            (self._folder / f"{oldest}.pt").unlink(missing_ok=True)

    def keep(self, number: int) -> None:
        if len(self._kept) < MAX_KEPT:
            self._kept.add(number)
