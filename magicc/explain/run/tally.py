"""Turn the events of a command's processes into misses and findings, as they arrive."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from magicc.explain.compiles.diagnosis import Caller, Diagnosis
from magicc.explain.compiles.guard_tree import Guards
from magicc.explain.compiles.records import UNTRACED, Cause, Miss
from magicc.explain.misses.causes import ExpectedCache, Explainer, Explanation, refusal_cause
from magicc.explain.misses.reasons import advice_for
from magicc.explain.run.records import RegionSeen
from magicc.explain.run.underway import LongCompile, Underway
from magicc.location import Location
from magicc.report.records import Finding
from magicc.shapes.point import format_ranks, plural
from magicc.trace.compilations import Compilation
from magicc.trace.events import Event, Finished, FirstCall, Lookup, Notice, SkippedHook, Startup, Violation, Work
from magicc.trace.outcome import Counts
from magicc.trace.sources import is_torchs_frame
from magicc.trace.tiers import FrameStart

Announce = Callable[[Miss | Finding | LongCompile | str], None]  # text is a step that went well


@dataclass
class _WatchedProcess:
    last: Event
    refusal: Notice | None = None
    pending: list[Event] = field(default_factory=list)  # since it last settled
    regions: dict[str, FirstCall] = field(default_factory=dict)
    is_compiling: bool = False


class Tally:
    def __init__(self, source: ExpectedCache, announce: Announce) -> None:
        self.counts = Counts()
        self.hits = 0
        self.diagnosis = Diagnosis(in_bundle=source.bundle is not None)
        self.misses = self.diagnosis.misses
        self.findings: list[Finding] = []
        self.checked_frames: set[str] = set()
        self.starts: list[tuple[int, FrameStart]] = []
        self.startups: dict[int, Startup] = {}
        self.underway = Underway()
        self.source = source
        self._explainer = Explainer(source)
        self._announce = announce
        self._processes: dict[int, _WatchedProcess] = {}
        self._said: set[object] = set()

    @property
    def pids(self) -> list[int]:
        return list(self._processes)

    @property
    def has_refusal(self) -> bool:
        return any(process.refusal for process in self._processes.values())

    def take(self, events: Iterable[Event]) -> None:
        for event in events:
            process = self._process_of(event)
            self.underway.take(event, time.monotonic())
            match event.what:
                case Work(counts=counts):
                    self.counts += counts
                    process.is_compiling |= bool(counts.traces)
                    process.pending.append(replace(process.last, what=event.what))
                case Lookup(counts=counts):
                    self.counts += counts
                    process.is_compiling = True
                    process.pending.append(event)
                case Compilation():
                    process.pending.append(event)
                case SkippedHook():
                    self.diagnosis.warn(_caller(event), _skipped_hook(event, event.what))
                case Finished(frame=frame, hits=hits):
                    self.hits += hits
                    process.pending.append(event)
                    if hits:
                        subject = _as_written(process, frame, None)[0] or event.region or "the program"
                        self._announce(f"{subject} found {plural(hits, 'graph')} on disk {_whereabouts(event)}")
                case FrameStart(frame=frame, has_graph=has_graph, tier=tier):
                    self.starts.append((event.pid, event.what))
                    self.hits += has_graph
                    if has_graph:
                        self._announce(f"{frame} started from a {tier} graph {_whereabouts(event)}")
                case Startup():
                    self.startups[event.pid] = event.what
                case FirstCall():
                    process.regions[event.region or ""] = event.what
                    self._announce(f"{event.region} is first called {_whereabouts(event)}")
                case Violation():
                    self.add(
                        _violation(process, event, event.what),
                        (event.what.frame, event.what.broken.assumes, event.rank),
                    )
                case Notice():
                    self._notice(process, event.what)

    def settle_idle(self) -> None:
        """Report the work of processes that are not compiling. No event marks the end of such work."""
        for process in self._processes.values():
            if not process.is_compiling:
                self._settle(process)

    def announce_long_compile(self) -> None:
        if overdue := self.underway.overdue(time.monotonic()):
            self._announce(overdue)

    def close(self) -> None:
        for process in self._processes.values():
            self._settle(process)
        for finding in self._uneven_ranks():
            self.add(finding)

    def add(self, finding: Finding, identity: object = None) -> None:
        if (identity := identity or (finding.code, finding.message, finding.because)) not in self._said:
            self._said.add(identity)
            self.findings.append(finding)
            self._announce(finding)

    def regions(self) -> tuple[RegionSeen, ...]:
        calls = defaultdict(list)
        for process in self._processes.values():
            for name, call in process.regions.items():
                calls[name].append(call)
        return tuple(RegionSeen(name, each[0].location, len(each)) for name, each in calls.items())

    def backends(self) -> set[str]:
        return {call.backend for process in self._processes.values() for call in process.regions.values()}

    def _process_of(self, event: Event) -> _WatchedProcess:
        parent = next((self._processes[pid] for pid in event.parents if pid in self._processes), None)
        is_build = isinstance(event.what, Work) and not event.what.counts.traces
        if is_build and parent and event.pid not in self._processes:  # one of Inductor's compile workers
            return parent
        process = self._processes.setdefault(event.pid, _WatchedProcess(event))
        process.last = event
        return process

    def _notice(self, process: _WatchedProcess, notice: Notice) -> None:
        match notice.code:
            case "settled":
                self._settle(process)
            case "refused":
                process.refusal = notice
                self.add(refusal_finding(notice))
            case "checking":
                self.checked_frames.add(_as_written(process, notice.text, None)[0] or notice.text)
            case "hook-fault":
                self.add(fault_finding(notice.text))

    def _settle(self, process: _WatchedProcess) -> None:
        events, process.pending, process.is_compiling = process.pending, [], False
        on_disk = []
        for miss in _misses_in(events, self._explainer, process.refusal, self.source.bundle is not None):
            frame, location = _as_written(process, miss.frame, miss.location)
            on_disk.append(replace(miss, frame=frame, location=location))
        misses = []
        for event in events:
            if isinstance(compilation := event.what, Compilation):
                own = [each for each in on_disk if compilation.is_trace and each.compile_id == compilation.id]
                on_disk = [each for each in on_disk if not any(each is taken for taken in own)]
                misses += self.diagnosis.take(_caller(event), compilation, own)
        misses += self.diagnosis.take(_caller(process.last), None, on_disk)
        for miss in misses:
            self._announce(miss)
        for finding in self.diagnosis.new_findings():
            self.add(finding, (finding.code, finding.message, finding.location))

    def _uneven_ranks(self) -> Iterator[Finding]:
        ranks = [process for process in self._processes.values() if (process.last.world_size or 1) > 1]
        calls: dict[tuple[str, int], list[Miss]] = defaultdict(list)
        for miss in self.misses:
            if miss.region and miss.call and any(process.last.pid == miss.pid for process in ranks):
                calls[miss.region, miss.call].append(miss)
        for (region, call), misses in calls.items():
            compiled = {miss.rank or 0 for miss in misses}
            if spared := {process.last.rank or 0 for process in ranks if region in process.regions} - compiled:
                seconds = max(sum(miss.seconds or 0 for miss in misses if miss.rank == rank) for rank in compiled)
                yield Finding(
                    "uneven-compile",
                    f"in call {call} of {region}, {format_ranks(sorted(compiled))} compiled "
                    f"while {format_ranks(sorted(spared))} did not",
                    "warning",
                    because=misses[0].because,
                    seen=f"the others wait in their next collective{f' for {seconds:.1f} s' if seconds else ''}",
                    fix="cover every rank's local sizes, or a long compile can pass the collective's timeout",
                )


def refusal_finding(refusal: Notice) -> Finding:
    cause = refusal_cause(refusal)
    code = "damaged-bundle" if cause.reason == "damaged-bundle" else "foreign-bundle"
    message = "the bundle is not served, and the program runs without it"
    return Finding(code, message, because=cause.because, fix=advice_for(cause.reason, in_bundle=True))


def fault_finding(fault: str) -> Finding:
    message = "magicc itself failed, so it may not have seen everything"
    return Finding("hook-fault", message, because=fault, fix="`magicc doctor` probes every hook")


def _as_written(
    process: _WatchedProcess, frame: str | None, location: Location | None
) -> tuple[str | None, Location | None]:
    """Replace a frame and line of torch's own with the user's region and its line."""
    region = process.regions.get(process.last.region or "")
    if not (region and is_torchs_frame(frame)):
        return frame and frame.rpartition("<locals>.")[2], location
    return process.last.region, location if location and "/torch/" not in location.file else region.location


def _violation(process: _WatchedProcess, event: Event, violation: Violation) -> Finding:
    frame, location = _as_written(process, violation.frame, violation.broken.location or violation.location)
    call = f"call {event.call} of {event.region}" if event.call else "a call"
    return Finding(
        "violated-assumption",
        f"the graph of {frame} assumes {violation.broken.assumes}",
        because=f"{violation.broken.values} in {call}" + ("" if event.rank is None else f" on rank {event.rank}"),
        seen="its guards are dropped, so it ran anyway; the result may be wrong",
        location=location,
        fix="keep the guards, or let `magicc inspect-guards` and `magicc fix` find a graph that fits",
    )


def _skipped_hook(event: Event, hook: SkippedHook) -> Finding:
    module, _, holder = Guards(is_wrapped=True).in_users_names(hook.source).rpartition(".")
    kind = holder.strip("_").removesuffix("s").replace("_", " ")
    return Finding(
        "skipped-hook",
        f"the compiled code never runs the {kind} `{hook.name}`",
        because=f"the graph that {event.region} runs was traced while {module} had no hook, and Dynamo does not check",
        seen="its result may differ from eager's",
        location=hook.location,
        fix="set `torch._dynamo.config.skip_nnmodule_hook_guards = False` before the first call",
    )


def _caller(event: Event) -> Caller:
    return Caller(event.pid, event.pid, event.rank, event.region, event.call)


def _whereabouts(event: Event) -> str:
    return f"in process {event.pid}" + ("" if event.rank is None else f" (rank {event.rank})")


def _misses_in(
    events: Sequence[Event], explainer: Explainer, refusal: Notice | None, in_bundle: bool
) -> Iterator[Miss]:
    """The misses among the events of one call of a region, including those of its compile workers."""
    groups = list(_groups(events))
    for group, later in zip(groups, [*groups[1:], []], strict=False):
        first = group[0]
        lookup = first.what if isinstance(first.what, Lookup) else None
        work = [event.what for event in group if isinstance(event.what, Work) and not event.what.counts.traces]
        end = next((event.what for event in group if isinstance(event.what, Finished)), None)
        counts = sum((each.counts for each in work), Counts(graph_compiles=int(lookup is not None)))
        if not counts.missed:
            continue
        explanation = _explain(first, work, explainer, refusal)
        cause, frame = explanation.causes[0], lookup if lookup and lookup.frame else end
        is_untraced = lookup is not None and not (lookup.frame or lookup.compile_id or lookup.backward)
        yield Miss(
            reason=cause.reason,
            because=cause.because,
            fix=advice_for(cause.reason, in_bundle),
            also=explanation.causes[1:],
            frame=UNTRACED if is_untraced else frame.frame if frame else None,
            location=cause.location or (frame.location if frame else None),
            backward=bool(lookup and lookup.backward),
            region=first.region,
            call=None if is_untraced else first.call,
            pid=first.pid,
            rank=first.rank,
            seconds=_seconds(lookup, work, end, later),
            counts=counts,
            nearest=explanation.nearest,
            compile_id=lookup.compile_id if lookup else None,
        )


def _groups(events: Sequence[Event]) -> Iterator[list[Event]]:
    """Split the events at each trace or lookup. Host set-up before a lookup belongs to that lookup."""
    group: list[Event] = []
    for event in events:
        is_lookup = isinstance(event.what, Lookup)
        if is_lookup and not any(isinstance(each.what, Lookup | Finished) for each in group):
            group.insert(0, event)
        elif group and (is_lookup or (isinstance(event.what, Work) and event.what.counts.traces)):
            yield group
            group = [event]
        else:
            group.append(event)
    if group:
        yield group


def _explain(first: Event, work: Sequence[Work], explainer: Explainer, refusal: Notice | None) -> Explanation:
    if refusal:
        return Explanation((refusal_cause(refusal),))
    if isinstance(first.what, Lookup):
        try:
            return explainer.explain(first.what, first.world_size)
        except Exception as error:  # the command is still running, and must not lose its parent
            return Explanation((Cause("unknown", f"comparing the entries failed: {type(error).__name__}: {error}"),))
    built = [each.subject for each in work if each.counts.kernel_builds and not each.is_host_setup]
    tuned = [each.subject for each in work if each.counts.autotunes]
    causes = []
    if built:
        causes.append(
            Cause("missing-kernel", f"no graph missed, but {plural(len(built), 'kernel')} did: {_some(built)}")
        )
    if tuned:
        causes.append(Cause("autotune", f"no autotuning result was stored for {_some(tuned)}"))
    if any(each.is_host_setup for each in work):
        causes.append(
            Cause("host-setup", "torch built its precompiled header or its probes of the CPU on this machine")
        )
    return Explanation(tuple(causes))


def _seconds(lookup: Lookup | None, work: Sequence[Work], end: Finished | None, later: Sequence[Event]) -> float | None:
    tuning = sum(each.seconds or 0 for each in work)
    if lookup and end:
        return round(end.ended - lookup.started + tuning, 3)
    if lookup:  # a backend may compile several graphs in one trace
        following = later[0].what if later else None
        return round(following.started - lookup.started, 3) if isinstance(following, Lookup) else None
    building = end.seconds if end and any(each.counts.kernel_builds for each in work) else 0
    return round(building + tuning, 3) or None


def _some(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
