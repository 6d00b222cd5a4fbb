"""`run --record`, outside the program: prepare the folder, and afterwards say what is in it."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from magicc.errors import InputError, MagiccError
from magicc.record.read import Recording, read_head, read_recording, write_head
from magicc.record.records import (
    CASES,
    HEAD_FILE,
    LOGS,
    RUN_REPORT,
    VALUES,
    Head,
    RecordingSummary,
    RegionSummary,
    SavedCase,
)
from magicc.record.scrub import Scrubber
from magicc.shapes.point import plural

MAX_CASES = 8


def begin_recording(folder: Path, command: Sequence[str], cwd: Path | str) -> None:
    """The folder must be new or empty, or hold a recording that has no call in it."""
    if folder.exists() and not folder.is_dir():
        raise InputError("exists", f"{folder} is a file", hint="name a new or empty folder for the recording")
    own = (HEAD_FILE, RUN_REPORT) if (folder / HEAD_FILE).is_file() else ()
    if taken := [entry for entry in _entries(folder) if entry.name not in own and (entry.is_file() or _entries(entry))]:
        what = "a recording" if (folder / HEAD_FILE).is_file() else taken[0].name
        raise InputError("exists", f"{folder} already holds {what}", hint="name a new or empty folder, or delete it")
    (folder / RUN_REPORT).unlink(missing_ok=True)
    (folder / LOGS).mkdir(parents=True, exist_ok=True)
    write_head(folder, Head(Scrubber().command(command), str(Path(cwd).absolute())))


def finish_recording(folder: Path, exit_status: int) -> RecordingSummary:
    """Close the recording and save its failures. Problems become notes, to keep the command's exit status."""
    try:
        write_head(folder, replace(read_head(folder), exit_status=exit_status))
        recording = read_recording(folder)
    except (MagiccError, OSError) as error:
        return RecordingSummary(str(folder), 0, notes=(f"the recording cannot be read: {error}",))
    cases, notes = _save_cases(recording)
    if not notes:  # or else the values of a case that was not saved would be lost
        shutil.rmtree(folder / VALUES, ignore_errors=True)
    regions = tuple(_summary(recording, region) for region in recording.calls)
    return RecordingSummary(str(folder), len(recording.logs), regions, tuple(cases), (*recording.gaps, *notes))


def _save_cases(recording: Recording) -> tuple[list[SavedCase], list[str]]:
    if not any(call.fault or not call.ended for log in recording.logs for call in log.notable):
        return [], []
    from magicc.repro.from_recording import find_failures, save_case

    failures = find_failures(recording)
    if any(failure.log.process.world_size > 1 for failure in failures):
        recording = read_recording(recording.folder, {(each.call.region, each.call.position) for each in failures})
        failures = find_failures(recording)
    cases, notes = [], []
    for number, failure in enumerate(failures[:MAX_CASES], start=1):
        try:
            cases.append(save_case(recording, failure, recording.folder / CASES / f"{number}-{failure.signature.kind}"))
        except Exception as error:
            notes.append(f"no case could be saved for `{failure}`: {error}")
    if failures[MAX_CASES:]:
        notes.append(f"no case was saved for {plural(len(failures) - MAX_CASES, 'further failure')}")
    return cases, notes


def _summary(recording: Recording, region: str) -> RegionSummary:
    logs = [log for log in recording.logs if log.calls[region]]
    notable = [call for log in logs for call in log.notable if call.region == region]
    return RegionSummary(
        name=region,
        calls=recording.calls[region],
        shapes=len({request for log in logs for request, _ in recording.requests(log, region)}),
        compiled=sum(call.compiled for call in notable),
        failed=sum(call.fault is not None for call in notable),
        ranks=tuple(sorted({log.process.rank for log in logs})),
    )


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []
