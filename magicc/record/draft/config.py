"""Draft a whole config from a recording."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from magicc.record.draft.calls import Calls, traced_calls
from magicc.record.draft.model import draft_model
from magicc.record.draft.requests import Draft, draft_requests
from magicc.record.draft.variants import Sent
from magicc.shapes.words import plural


def draft_config(calls: Calls, folder: Path) -> Draft:
    draft = _draft(calls, folder, ())
    return replace(draft, notes=(*_notes(calls, draft), *draft.notes))


def draft_for_case(calls: Calls, folder: Path, needed: Collection[Sent]) -> Draft:
    return _draft(calls, folder, needed)


def _draft(calls: Calls, folder: Path, needed: Collection[Sent]) -> Draft:
    subject = draft_model(calls, folder.resolve(), portable=bool(needed))
    draft = draft_requests(subject.config, calls, needed)
    return replace(draft, files=subject.files | draft.files, notes=(*subject.notes, *draft.notes))


def _notes(calls: Calls, draft: Draft) -> Iterator[str]:
    recording = calls.recording
    yield from recording.gaps
    # The other layers of a model that is compiled block by block run the graphs of the first.
    traced = traced_calls(recording)
    alike = {name for name in recording.calls if name.partition("#")[0] == calls.region.name.partition("#")[0]}
    sharing = alike if traced.keys() & alike == {calls.region.name} else set()
    if others := [name for name in recording.calls if name != calls.region.name and name not in sharing]:
        named = ", ".join(others[:4]) + (f" and {len(others) - 4} more" if len(others) > 4 else "")
        yield f"the program also calls {named}, which this config does not warm; `--region NAME` drafts another"
    if calls.elsewhere:
        yield (
            f"left out {plural(calls.elsewhere, 'call')} that differed from the first in autocast, inference mode, "
            "the module's training flag or the world size"
        )
    if calls.failed:
        yield f"left out {plural(calls.failed, 'call')} that failed"
    if len({request for request, _ in calls.counts}) == 1 and not draft.config.context_parallel:
        yield "every call had the same shapes, so nothing shows which sizes may vary"
    if len(threads := {log.state.threads for log in calls.logs if log.state}) > 1:
        yield f"the processes had {' and '.join(map(str, sorted(threads)))} threads, and a bundle serves one count"
    if missing := calls.world_size - len({log.process.rank for log in calls.logs}):
        yield f"the recording lacks {missing} of the {calls.world_size} ranks"
