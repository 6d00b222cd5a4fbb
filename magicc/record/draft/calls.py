"""Gather the calls of one region that one config can stand for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from magicc.config.records import Mode
from magicc.errors import InputError, did_you_mean
from magicc.record.draft.variants import Measurement, Sent
from magicc.record.read import RecordedProcess, Recording
from magicc.record.records import RecordedRegion, RecordedRequest
from magicc.trace.call import Context, Form


@dataclass(frozen=True)
class Calls:
    recording: Recording
    logs: Sequence[RecordedProcess]  # the first is the one whose settings are drafted
    region: RecordedRegion
    context: Context  # of the first call, where a worker stops the program
    first: Sent
    counts: Counter[Sent]
    elsewhere: int  # calls in another context, which are left out
    failed: int  # likewise, unless it is for their case
    measured: Sequence[Measurement]
    orders: Sequence[Sequence[RecordedRequest]] | None  # each rank's calls, if all are known

    @property
    def forms(self) -> Sequence[Form]:
        return self.recording.forms

    @property
    def world_size(self) -> int:
        return self.logs[0].process.world_size

    @property
    def has_ranks(self) -> bool:
        return self.world_size > 1 or self.logs[0].process.has_group

    def mode(self, request: RecordedRequest) -> Mode:
        return mode_of(self.recording, request)


def mode_of(recording: Recording, request: RecordedRequest) -> Mode:
    if not recording.forms[request.form].context.grad:
        return "inference"
    return "train" if request.form in recording.differentiable else "grad-enabled"


def traced_calls(recording: Recording) -> Counter[str]:
    return Counter(call.region for log in recording.logs for call in log.notable if call.compiled)


def choose_region(recording: Recording, name: str | None) -> str:
    """The region to draft. By default it is the one traced most often, and among those the one called most."""
    calls = recording.calls
    if name is None:
        traced = traced_calls(recording)
        return max(calls, key=lambda region: (traced[region], calls[region]))
    if name not in calls:
        hint = did_you_mean(name, calls) or f"it has {', '.join(list(calls)[:12])}"
        raise InputError("usage", f"the recording has no region `{name}`", hint=hint)
    return name


def other_regions(recording: Recording, region: str) -> list[str]:
    """Those with graphs of their own, the most traced first. A block that was never traced runs those of its like."""
    traced = traced_calls(recording)
    classes, others = {name.partition("#")[0] for name in (region, *traced)}, []
    for name in sorted(recording.calls.keys() - {region}, key=lambda name: (-traced[name], name)):
        if traced[name] or name.partition("#")[0] not in classes:
            classes.add(name.partition("#")[0])
            others.append(name)
    return others


def gather(recording: Recording, region: str, failing: RecordedProcess | None = None) -> Calls:
    """Collect a region's calls from all processes. For a case, `failing` is the process that failed."""
    callers = [log for log in recording.logs if log.calls[region]]
    leader = failing or callers[0]
    logs = [leader, *(log for log in callers if log is not leader and _is_peer(log, leader))]
    first = leader.order[region][0]
    context = recording.forms[first.form].context
    counts: Counter[Sent] = Counter()
    for log in logs:
        for request, count in recording.requests(log, region):
            # A worker sets grad mode for each call, but cannot leave autocast or flip the module's flag.
            if replace(recording.forms[request.form].context, grad=context.grad) == context:
                counts[request, log.process.rank] += count
    elsewhere = recording.calls[region] - counts.total()
    faults = Counter((call.request, log.process.rank) for log in logs for call in log.notable if call.fault)
    # A request that the model refuses would stop `warm`.
    sound = counts if failing else (counts - faults) or counts
    by_rank = sorted(logs, key=lambda log: log.process.rank)
    is_whole = [log.process.rank for log in by_rank] == list(range(leader.process.world_size)) and all(
        len(log.order[region]) == log.calls[region] for log in logs
    )
    return Calls(
        recording,
        logs,
        leader.regions[region],
        context,
        (first, leader.process.rank),
        sound,
        elsewhere,
        counts.total() - sound.total(),
        [
            ((call.request, log.process.rank), bounds)
            for log in logs
            for call, bounds in log.bounds
            if failing or not call.fault
        ],
        [log.order[region] for log in by_rank] if is_whole else None,
    )


def _is_peer(log: RecordedProcess, leader: RecordedProcess) -> bool:
    return log.process.world_size == leader.process.world_size
