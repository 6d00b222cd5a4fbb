"""Read a recording, however its program ended. What is not understood is counted, and never guessed at."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from magicc.bundle.files import replacing
from magicc.codec import DecodeError, decode, encode
from magicc.errors import InputError
from magicc.file_kinds import refuse_known_kind
from magicc.location import Location
from magicc.record import records
from magicc.record.records import (
    FORMAT,
    HEAD_FILE,
    LOGS,
    VALUES,
    Bounds,
    Head,
    Process,
    RecordedRegion,
    RecordedRequest,
)
from magicc.shapes.point import plural
from magicc.trace.call import Form, fits, is_sound
from magicc.trace.outcome import Fault

MAX_REQUESTS = 200_000  # distinct ones in a log, and calls whose order is kept
MAX_LINE = 4 << 20
_HINT = "`magicc run --record DIR -- COMMAND` makes one"


@dataclass
class RecordedCall:
    number: int
    region: str
    position: int  # among the process's calls of that region, from 0
    request: RecordedRequest
    compiled: bool = False
    fault: Fault | None = None
    ended: bool = False
    in_backward: bool = False  # its backward pass has begun


@dataclass
class RecordedProcess:
    """The log of one process, as it was read."""

    file: Path
    process: Process
    state: records.RecordedState | None = None
    regions: dict[str, RecordedRegion] = field(default_factory=dict)
    calls: Counter[str] = field(default_factory=Counter)  # by region
    requests: Counter[RecordedRequest] = field(default_factory=Counter)
    order: dict[str, list[RecordedRequest]] = field(default_factory=lambda: defaultdict(list))
    bounds: list[tuple[RecordedCall, tuple[Bounds | None, ...]]] = field(default_factory=list)
    notable: list[RecordedCall] = field(default_factory=list)  # compiled, failed, never ended, or asked for

    def values_of(self, call: RecordedCall) -> Path | None:
        file = self.file.parents[1] / VALUES / self.file.stem / f"{call.number}.pt"
        return file if file.is_file() else None


@dataclass
class Recording:
    folder: Path
    head: Head
    logs: list[RecordedProcess] = field(default_factory=list)  # by rank
    forms: list[Form] = field(default_factory=list)
    differentiable: set[int] = field(default_factory=set)
    gaps: list[str] = field(default_factory=list)

    @property
    def calls(self) -> Counter[str]:
        return sum((log.calls for log in self.logs), Counter())

    def requests(self, log: RecordedProcess, region: str) -> Iterator[tuple[RecordedRequest, int]]:
        return (each for each in log.requests.items() if self.forms[each[0].form].region == region)


def write_head(folder: Path, head: Head) -> None:
    with replacing(folder / HEAD_FILE) as draft:
        draft.write_text(json.dumps(encode(head), indent=2) + "\n", encoding="utf-8")


def read_head(folder: Path) -> Head:
    file = folder / HEAD_FILE
    if not file.is_file():
        refuse_known_kind(folder, "no-recording", "a recording", _HINT)
        problem = f"is not a recording: there is no {HEAD_FILE} in it" if folder.exists() else "does not exist"
        raise InputError("no-recording", f"{folder} {problem}", hint=_HINT)
    try:
        document = json.loads(file.read_bytes())
        # Before anything else is judged, since a newer format may have any keys.
        if (version := document["recording"]) > FORMAT:
            message = f"the recording has format {version}, which is newer than this magicc's {FORMAT}"
            raise InputError("newer-recording", message, location=Location(str(file)), hint="upgrade magicc")
        return decode(Head, document)
    except (ValueError, KeyError, TypeError, RecursionError):
        message = f"{HEAD_FILE} is cut short or is not a recording's"
        raise InputError("damaged-recording", message, location=Location(str(file)), hint=_HINT) from None


def read_recording(path: Path, wanted: Collection[tuple[str, int]] = ()) -> Recording:
    """Read every log. The calls in `wanted`, given by region and position, are kept even if not notable."""
    folder = path.parent if path.name == HEAD_FILE else path
    reader = _LogReader(Recording(folder, read_head(folder)), wanted)
    for file in sorted((folder / LOGS).glob("*.jsonl")):
        reader.read(file)
    recording = reader.recording
    recording.logs.sort(key=lambda log: (log.process.rank, log.process.pid))
    recording.gaps = list(dict.fromkeys(recording.gaps))
    return recording


def read_calls(path: Path) -> Recording:
    """Read a recording, and refuse one that has no calls."""
    recording = read_recording(path)
    if not recording.calls:
        hint = "record a run in which the program calls something that it gave to torch.compile"
        raise InputError("empty-recording", f"{path} has no compiled call", context=recording.gaps, hint=hint)
    return recording


class _LogReader:
    def __init__(self, recording: Recording, wanted: Collection[tuple[str, int]]) -> None:
        self.recording = recording
        self._wanted = wanted
        self._places: dict[str, int] = {}

    def read(self, file: Path) -> None:
        self._log: RecordedProcess | None = None
        self._forms: dict[int, int] = {}
        self._running: dict[int, RecordedCall] = {}
        self._ended: dict[int, RecordedCall] = {}  # the latest that a backward may follow
        self._shared: dict[RecordedRequest, RecordedRequest] = {}
        unread = 0
        with file.open("rb") as stream:
            while line := stream.readline(MAX_LINE):
                try:
                    if line.strip():
                        self._take(file, json.loads(line))
                except (ValueError, KeyError, TypeError, RecursionError):
                    unread += 1
        if unread:
            self.recording.gaps.append(f"{plural(unread, 'line')} of {LOGS}/{file.name} could not be read")
        if self._log:
            notable = {call.number: call for call in (*self._log.notable, *self._running.values())}
            self._log.notable = [notable[number] for number in sorted(notable)]
            self.recording.logs.append(self._log)

    def _take(self, file: Path, line: Any) -> None:
        if isinstance(line, dict):
            event = decode(records.Line, {"event": line}).event
            if isinstance(event, Process) and self._log is None:
                self._log = RecordedProcess(file, event)
            else:
                self._event(self._begun(), event)
        elif isinstance(line, list):
            self._call(self._begun(), *line)
        else:
            call = self._running.pop(line)
            call.ended = True
            if call.request.form in self.recording.differentiable:
                self._ended[call.number] = call
                if len(self._ended) > 2 * records.MAX_AWAITING_BACKWARD:
                    del self._ended[next(iter(self._ended))]
            if call.compiled or call.fault or (call.region, call.position) in self._wanted:
                self._begun().notable.append(call)

    def _begun(self) -> RecordedProcess:
        if self._log is None:
            raise DecodeError("the log has lost its first line")
        return self._log

    def _call(self, log: RecordedProcess, number: int, form_id: int, *numbers: Any) -> None:
        request = RecordedRequest(self._forms[form_id], numbers)
        form = self.recording.forms[request.form]
        if request not in self._shared and not (type(number) is int and fits(form, numbers)):
            raise DecodeError("the call does not fit its form")
        if len(self._shared) < MAX_REQUESTS or request in self._shared:
            request = self._shared.setdefault(request, request)
            log.requests[request] += 1
        elif (gap := f"only a process's first {MAX_REQUESTS:,} distinct requests were read") not in self.recording.gaps:
            self.recording.gaps.append(gap)
        self._running[number] = RecordedCall(number, form.region, log.calls[form.region], request)
        log.calls[form.region] += 1
        if len(order := log.order[form.region]) < MAX_REQUESTS:
            order.append(request)

    def _event(self, log: RecordedProcess, event: records.Event) -> None:
        match event:
            case RecordedRegion(name):
                log.regions[name] = event
            case Form() if event.region in log.regions and is_sound(event):
                place = self._places.setdefault(repr(replace(event, id=0)), len(self._places))
                self.recording.forms[place : place + 1] = [replace(event, id=place)]
                self._forms[event.id] = place
            case records.RecordedState():
                log.state = event
            case records.Measured(call, bounds):
                if len(log.bounds) < MAX_REQUESTS:
                    log.bounds.append((self._running[call], bounds))
            case records.CompileBegan(call):
                self._running[call].compiled = True
            case records.BackwardBegan(call):
                reopened = self._running[call] = self._ended[call]
                reopened.ended, reopened.in_backward = False, True
            case records.Failed(call, fault):
                self._running[call].fault = fault
            case records.Differentiable(form):
                self.recording.differentiable.add(self._forms[form])
            case records.LogGap(reason):
                self.recording.gaps.append(reason)
            case _:
                raise DecodeError("the line is out of place")
