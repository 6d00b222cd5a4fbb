"""The file through which a command's processes report to `magicc run`: one JSON line for each event.

Each event is one unbuffered append, so it outlives a process that is killed or ends by `os._exit`.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from magicc.codec import decode, encode
from magicc.trace.events import Event

_EVENTS = "events.jsonl"


def append_event(folder: Path, event: Event) -> None:
    # Opened each time, because programs close descriptors that they do not know.
    with suppress(FileNotFoundError):  # this process has outlived the run
        descriptor = os.open(folder / _EVENTS, os.O_WRONLY | os.O_APPEND)
        try:
            # The first newline ends any line that a killed writer left cut.
            line = f"\n{json.dumps(encode(event))}\n".encode()
            if os.write(descriptor, line) < len(line):
                raise OSError(f"{folder} is full")
        finally:
            os.close(descriptor)


class EventReader:
    def __init__(self, folder: Path) -> None:
        self._file = folder / _EVENTS
        self._file.touch()
        self._position = 0
        self.unreadable = 0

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
