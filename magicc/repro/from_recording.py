"""Turn the failures of a recording into cases for `magicc repro`."""

import signal
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.codec import has_digest
from magicc.config.records import Command, Config
from magicc.record.draft.calls import Calls, gather
from magicc.record.draft.config import draft_for_case
from magicc.record.read import RecordedCall, RecordedProcess, Recording
from magicc.record.records import RecordedState, SavedCase
from magicc.repro.case import Case, CaseCall, FailureSignature, RankInput, seen_in, signature_of
from magicc.repro.sources import carry_program, libraries
from magicc.repro.write import write_case
from magicc.trace.call import arguments_of, format_call

# A call that these cut short was stopped, and did not fail.
_STOPS = {status for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) for status in (-number, 128 + number)}


@dataclass(frozen=True)
class RecordedFailure:
    log: RecordedProcess
    call: RecordedCall
    signature: FailureSignature

    def __str__(self) -> str:
        what = self.call.fault or f"the process ended during the call ({self.signature.name or 'cause unknown'})"
        return f"in its backward, {what}" if self.call.in_backward else str(what)


def find_failures(recording: Recording) -> list[RecordedFailure]:
    """The first failure of each kind. A rank that only lost its peer counts if nothing else failed."""
    raised = [
        RecordedFailure(log, call, signature_of(call.fault))
        for log in recording.logs
        for call in log.notable
        if call.fault
    ]
    status = recording.head.exit_status
    cut_short = [(log, call) for log in recording.logs for call in log.notable if not (call.ended or call.fault)]
    died = []
    if status not in {0, None, *_STOPS} and all(map(_lost_its_peer, raised)):
        name = _signal_name(status or 0) if len(recording.logs) == 1 else ""
        died = [RecordedFailure(log, call, FailureSignature("died", name)) for log, call in cut_short]
    # Among processes that died, nothing tells the first from those that its launcher then ended.
    distinct: dict[tuple[object, ...], RecordedFailure] = {}
    for failure in [*died, *sorted(raised, key=_lost_its_peer)]:
        if not (_lost_its_peer(failure) and distinct):
            rank = failure.log.process.rank if failure.call.fault is None else None
            distinct.setdefault((failure.call.region, failure.signature, rank), failure)
    return list(distinct.values())


def save_case(recording: Recording, failure: RecordedFailure, folder: Path) -> SavedCase:
    """`recording` must have been read with the failing call's position wanted."""
    log, failed = failure.log, failure.call
    calls = gather(recording, failed.region, log)
    if log.state and log.state.read:  # a replay must then start in the program's folder, as only a command does
        calls = replace(calls, region=replace(calls.region, importable=None))
    before = [call for call in log.notable if call.region == failed.region and call.compiled and not call.fault]
    history = [*(call for call in before if call.number < failed.number), failed]
    peers = {
        peer.process.rank: (peer, call)
        for peer in calls.logs[::-1]
        for call in peer.notable
        if calls.has_ranks and (call.region, call.position) == (failed.region, failed.position)
    }
    members = [*((log, call) for call in history), *peers.values()]
    needed = [(call.request, owner.process.rank) for owner, call in members]
    state_changed = any(sent not in calls.counts for sent in needed[: len(history)])
    calls.counts.update(sent for sent in needed if sent not in calls.counts)
    draft = draft_for_case(calls, folder, needed)
    config, contents, requires, data = _with_sources(draft.config, calls)
    contents |= {name: text.encode() for name, text in draft.files.items()}
    if state_changed:
        requires.append("the autocast, inference mode or training flag that changed after the first call")

    def step(owner: RecordedProcess, call: RecordedCall) -> CaseCall:
        file, name = owner.values_of(call), f"values/rank{owner.process.rank}-call{call.position + 1}.pt"
        if file:
            contents[name] = file.read_bytes()
        return CaseCall(
            draft.points[call.request, owner.process.rank], calls.mode(call.request), saved=name if file else None
        )

    steps = tuple(step(log, call) for call in history)
    ranks = tuple(
        RankInput(rank, _format(recording, call), (own := step(peer, call)).sizes, own.saved)
        for rank, (peer, call) in sorted(peers.items())
    )
    rank = log.process.rank if calls.has_ranks else None
    where = f"Call {failed.position + 1} of {failed.region}" + (f" on rank {rank}" if calls.has_ranks else "")
    where += ", in its backward," if failed.in_backward else ""
    about = f"{where} failed in a recorded run, given {_format(recording, failed)[:300]}."
    if not steps[-1].saved:
        about += " Its values were not recorded, so a replay makes up its own."
    config = replace(config, first=None, modes=tuple(dict.fromkeys(each.mode for each in steps)))
    case = Case(config, steps, failure.signature, about, seen_in=seen_in(log.process.environment))
    write_case(replace(case, requires=tuple(requires), ranks=ranks), folder, contents)
    has_values = bool(steps[-1].saved)
    return SavedCase(str(folder), failed.region, rank, str(failure), len(steps), has_values, tuple(requires), data)


def _with_sources(config: Config, calls: Calls) -> tuple[Config, dict[str, bytes], list[str], tuple[str, ...]]:
    log, changed = calls.logs[0], list[str]()
    sources = {}
    for name, sha256 in log.state.sources.items() if log.state else ():
        try:
            sources[Path(name).resolve()] = content = Path(name).read_bytes()
        except OSError:
            content = b""
        if not has_digest(content, sha256):
            changed.append(f"{Path(name).name} as it was during the run; it has changed since")
    if isinstance(config.model, Command):
        entries = [Path(entry).resolve() for entry in log.process.python_path]
        state = log.state or RecordedState(0)
        read, written = ([Path(name) for name in names] for names in (state.read, state.written))
        cwd = Path(config.folder, config.model.cwd).resolve()
        carried = carry_program(config.model, cwd, sources, entries, read, written)
        return replace(config, model=carried.program), carried.contents, [*changed, *carried.requires], carried.data
    found = calls.region.importable
    assert found is not None
    root = Path(found.root).resolve() if found.root else None
    own = {file: content for file, content in sources.items() if root and file.is_relative_to(root)}
    contents = {str(file.relative_to(root or "/")): content for file, content in own.items()}
    installed = libraries(own) if own else [found.module.partition(".")[0]]
    return config, contents, [*changed, *(f"the library {name}" for name in installed)], ()


def _format(recording: Recording, call: RecordedCall) -> str:
    return format_call(arguments_of(recording.forms[call.request.form]), call.request.numbers)


def _lost_its_peer(failure: RecordedFailure) -> bool:
    fault = failure.call.fault
    words = ("Connection closed by peer", "Connection reset by peer", "remote process exited")
    return fault is not None and any(each in fault.message for each in words)


def _signal_name(status: int) -> str:
    number = -status if status < 0 else status - 128
    return signal.Signals(number).name if number in signal.Signals.__members__.values() else f"exit {status}"
