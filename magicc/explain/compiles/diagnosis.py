"""From each compile of a program to its first cause, and from those to one entry for each thing to mend."""

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from magicc.explain.compiles.bypasses import Bypass, read_bypass
from magicc.explain.compiles.fixes import FIXES
from magicc.explain.compiles.graph_breaks import GraphBreak, read_graph_break
from magicc.explain.compiles.guard_tree import Guards, read_guards
from magicc.explain.compiles.recompiles import ANY_LAYER, Recompile, explain_recompile
from magicc.explain.compiles.records import Cause, CauseSummary, Changed, CompileSummary, Miss, Served
from magicc.explain.compiles.stacks import is_users
from magicc.report.records import Finding
from magicc.shapes.point import plural
from magicc.trace.compilations import Compilation
from magicc.trace.outcome import Counts

_KEPT_GUARDS = 400_000  # values in all, of the graphs that a later trace may be compared with
_LISTED_GUARDS = 40
_DETAILED = 500  # compiles whose guards and source are kept for the page
# With these, the graph would have been compiled whatever its guards.
_OF_THE_CACHE = ("damaged-bundle", "foreign-bundle", "caches-off", "uncacheable", "other-folder", "damaged-entry")
_FIRST_COMPILES = ("empty-cache", "new-graph", "not-on-disk")
_LIMIT = re.compile(r"FailOnRecompileLimitHit|recompile limit exceeded(?s:.*exceeding the (\w+) .*? set to (\d+))?")


@dataclass(frozen=True)
class Caller:
    process: Hashable  # a pid may stand for several, in logs from many hosts
    pid: int
    rank: int | None = None
    region: str | None = None
    call: int | None = None


@dataclass
class _Ledger:
    """What one cause has cost in each process."""

    first: CauseSummary
    counts: Counter[Hashable] = field(default_factory=Counter)
    seconds: defaultdict[Hashable, float] = field(default_factory=lambda: defaultdict(float))
    ranks: set[int] = field(default_factory=set)
    frames: dict[str, None] = field(default_factory=dict)

    def charge(self, caller: Caller, seconds: float, count: int = 1) -> None:
        self.counts[caller.process] += count
        self.seconds[caller.process] += seconds
        if caller.rank is not None:
            self.ranks.add(caller.rank)


class Diagnosis:
    def __init__(self, in_bundle: bool = False) -> None:
        self.misses: list[Miss] = []
        self.compiles: list[CompileSummary] = []
        self._in_bundle = in_bundle
        self._ledgers: dict[Hashable, _Ledger] = {}
        self._guards: OrderedDict[tuple[Hashable, str], Guards] = OrderedDict()
        self._kept_guards = 0
        self._frames: dict[tuple[Hashable, str], Compilation] = {}  # by frame id; without their texts
        self._places: set[Hashable] = set()
        self._forwards: dict[tuple[Hashable, str | None], tuple[Miss, _Ledger]] = {}
        self._breaks: dict[tuple[str, int | None], _Ledger] = {}  # by each line at which a frame resumes
        self._alike: dict[Hashable, Hashable] = {}
        self._detailed: set[tuple[str, str]] = set()
        self._reported: set[int] = set()
        self._phases: defaultdict[Hashable, Counter[str]] = defaultdict(Counter)  # of hits, in milliseconds

    def take(self, caller: Caller, compilation: Compilation | None, on_disk: Sequence[Miss]) -> list[Miss]:
        """The misses of one compile. `on_disk` are those that the caches had, explained from what the caches hold."""
        misses = list(on_disk)
        if compilation and compilation.is_trace:
            misses = self._trace(caller, compilation, misses)
        elif compilation:
            self._summarize(caller, self.named(caller, compilation), None, None)
        misses = [self._charge(caller, miss) for miss in misses]
        self.misses += misses
        return misses

    def warn(self, caller: Caller, finding: Finding) -> None:
        """Rank a finding that was made elsewhere."""
        self._warning(finding.message, finding).charge(caller, 0.0)

    def new_findings(self) -> Iterator[Finding]:
        for ledger in self._ledgers.values():
            if ledger.first.level == "warning" and ledger.first.id not in self._reported:
                self._reported.add(ledger.first.id)
                cause = _summary(ledger)
                yield Finding(
                    cause.code,
                    cause.message,
                    "warning",
                    because=cause.because,
                    seen=cause.also[0] if cause.also else None,
                    location=cause.location,
                    fix=cause.fix,
                )

    def causes(self) -> tuple[CauseSummary, ...]:
        causes = [*map(_summary, self._ledgers.values()), *self._price_of_hits()]
        return tuple(sorted(causes, key=lambda cause: -cause.seconds))

    def _trace(self, caller: Caller, compilation: Compilation, misses: list[Miss]) -> list[Miss]:
        compilation = self.named(caller, compilation)
        guards = read_guards(compilation)
        recompile = self._recompile(caller, compilation, guards)
        self._keep(caller, compilation.id, guards)
        served = self._summarize(caller, compilation, guards, recompile)
        if limit := _LIMIT.search(error := compilation.error or ""):
            self._note_limit(caller, compilation, limit, recompile)
            return misses
        if error.startswith("Unsupported") and not compilation.graph_breaks:  # Dynamo gave the frame up at its start
            compilation = replace(compilation, graph_breaks=(error,))
        self._note_breaks(caller, compilation)
        if error and not error.startswith("Unsupported"):
            self._note_error(caller, compilation)
        if bypass := read_bypass(compilation):
            misses = _bypassed(_new_miss(caller, compilation), misses, bypass, compilation)
        if recompile is None:
            if served == "hit":
                self._phases[caller.process].update(
                    {name: round(each * 1e3) for name, each in _phases(compilation).items()}
                )
            return misses
        # torch's own wrappers, such as an optimizer's, are traced for each object and make no graph.
        is_wrapper = served == "eager" and not is_users(compilation.code_file)
        is_planned = not misses and (is_wrapper or (self._in_bundle and served != "no cache"))
        if is_planned or (recompile.kind == "new-code" and not misses):
            self._note_retrace(caller, compilation, recompile, is_planned)
            return misses
        if recompile.kind == "new-code":
            return misses
        first, *rest = misses or [_new_miss(caller, compilation)]
        seconds = compilation.seconds - sum(miss.seconds or 0 for miss in rest)
        first = replace(self._recompiled(first, recompile), seconds=round(max(seconds, first.seconds or 0), 3))
        return [first, *(_with_cause_of(first, miss) for miss in rest)]

    def named(self, caller: Caller, compilation: Compilation) -> Compilation:
        """torch names a frame only in the compiles that trace it."""
        frame = caller.process, compilation.id.rpartition("/")[0]
        if compilation.frame is None and (known := self._frames.get(frame)):
            return replace(compilation, frame=known.frame, location=known.location, in_thread=known.in_thread)
        self._frames[frame] = Compilation(
            id=compilation.id, frame=compilation.frame, location=compilation.location, in_thread=compilation.in_thread
        )
        return compilation

    def _recompile(self, caller: Caller, compilation: Compilation, guards: Guards) -> Recompile | None:
        location, place = compilation.location, (caller.process, compilation.frame, compilation.location)
        is_known = place in self._places
        self._places.add(place)
        if compilation.failed_guards:
            files = [*([location.file] if location else []), *compilation.files]
            found = explain_recompile(
                compilation.failed_guards, lambda each: self._guards.get((caller.process, each)), guards, files
            )
            return replace(found, location=found.location or location).after_line(location.line if location else None)
        # Both sides of a branch resume at one line, and one line may hold several lambdas or modules of torch's.
        is_one_code = not (
            compilation.is_resumed or guards.is_wrapped or "<" in (compilation.frame or "").rpartition(".")[2]
        )
        if is_known and is_one_code and guards.values and location and is_users(location.file):
            said = "no guard failed: Dynamo had lost its graphs, or the function had been defined again"
            return Recompile("new-code", compilation.frame or "", said=said, location=location)
        return None

    def _keep(self, caller: Caller, compile_id: str, guards: Guards) -> None:
        self._guards[caller.process, compile_id] = guards
        self._kept_guards += len(guards.values) + 1
        while self._kept_guards > _KEPT_GUARDS and len(self._guards) > 2:
            self._kept_guards -= len(self._guards.popitem(last=False)[1].values) + 1

    def _recompiled(self, miss: Miss, recompile: Recompile) -> Miss:
        """A failed guard ranks above what the disk lacked, which mostly follows from it."""
        reason, changed = FIXES[recompile.kind].reason, _changed(recompile)
        is_told_better = self._in_bundle and miss.reason == reason != "guard"  # by the range that the bundle covers
        # A bundle has a graph for decoding too, so what matters is why that one did not fit.
        is_told_better |= self._in_bundle and recompile.kind == "decode-step" and miss.reason != "new-graph"
        if is_told_better or (recompile.kind == "backend" and miss.reason == "setting"):
            return replace(miss, changed=changed)
        faults = [each for each in (Cause(miss.reason, miss.because), *miss.also) if each.reason in _OF_THE_CACHE]
        return replace(
            miss,
            reason=reason,
            because=recompile.because,
            fix=recompile.fix,
            changed=changed,
            also=(*faults, *(Cause("guard", other) for other in recompile.others)),
            location=recompile.location,
        )

    def _charge(self, caller: Caller, miss: Miss) -> Miss:
        if miss.backward and (forward := self._forwards.get((caller.process, miss.compile_id))):
            miss, ledger = _with_cause_of(forward[0], miss), forward[1]
        else:
            summary = CauseSummary(
                id=len(self._ledgers) + 1,
                level="miss",
                code=miss.reason,
                message="",
                because=miss.because,
                fix=miss.fix,
                location=miss.location,
                changed=miss.changed,
                also=tuple(cause.because for cause in miss.also),
            )
            ledger = self._ledgers.setdefault(self._identity(miss), _Ledger(summary))
        ledger.charge(caller, miss.seconds or 0, count=int(not (miss.backward and ledger.counts[caller.process])))
        ledger.frames[miss.frame or miss.region or "the program"] = None
        if miss.compile_id and miss.counts.graph_compiles and not miss.backward:
            self._forwards[caller.process, miss.compile_id] = miss, ledger
        return replace(miss, cause=ledger.first.id)

    def _identity(self, miss: Miss) -> Hashable:
        """What misses have in common that one fix removes."""
        if (changed := miss.changed) is None:
            is_first = miss.reason in _FIRST_COMPILES and not self._in_bundle
            return "first" if is_first else (miss.reason, miss.because)
        if FIXES[changed.kind].is_global:
            return changed.kind, changed.expression
        function, _, resumed = (miss.frame or "").partition(", after line")
        identity: Hashable = (changed.kind, ANY_LAYER.sub("[]", changed.expression), function)
        # After a graph break, the same number goes by the names of other values.
        step = (miss.reason, changed.was, changed.now, function)
        if resumed:
            identity = self._alike.get(step, identity)
        self._alike[step] = identity
        return identity

    def _warning(self, identity: Hashable, finding: Finding, is_intended: bool = False) -> _Ledger:
        summary = CauseSummary(
            id=len(self._ledgers) + 1,
            level="info" if is_intended else "warning",
            code=finding.code,
            message=finding.message,
            because=finding.because or "",
            fix=finding.fix or "",
            location=finding.location,
            also=(finding.seen,) if finding.seen else (),
        )
        return self._ledgers.setdefault((finding.code, identity), _Ledger(summary))

    def _note_breaks(self, caller: Caller, compilation: Compilation) -> None:
        place = compilation.location
        if compilation.is_resumed and place and (ledger := self._breaks.get((place.file, place.line))):
            ledger.charge(caller, compilation.seconds - compilation.inductor_seconds)
        for found in dict.fromkeys(map(read_graph_break, compilation.graph_breaks)):
            location = found.location or place
            finding = Finding(
                "graph-break", _broken(compilation, found), because=found.because, location=location, fix=found.cure
            )
            ledger = self._warning((location, found.is_deliberate), finding, found.is_deliberate)
            if found.skips_frame:
                ledger.first = replace(ledger.first, message=finding.message)
            ledger.charge(caller, compilation.seconds if found.skips_frame else compilation.restart_seconds, count=0)
            self._breaks.update(((each.file, each.line), ledger) for each in found.stack)

    def _note_limit(
        self, caller: Caller, compilation: Compilation, limit: re.Match[str], recompile: Recompile | None
    ) -> None:
        name, value = limit[1] or "recompile_limit", int(limit[2]) if limit[2] else None
        because = f"torch._dynamo.config.{name} is {value or 'reached'}"
        fix = recompile.fix if recompile else "make what varies dynamic"
        if value and (compilation.limit_elsewhere or 0) > value:
            because += f" in this thread. It was set to {compilation.limit_elsewhere} in another, and holds only there"
            fix = f"set torch._dynamo.config.{name} inside the thread that calls it"
        elif compilation.in_thread and compilation.limit_elsewhere is None:
            because += " in this thread, which is not the main one. The log does not hold what other threads set"
            fix = "if you raised the limit, do so inside this thread; or else mend the recompiles"
        elif earlier := self._commonest_recompile(compilation.frame):
            fix = earlier.fix
        outcome = "raised an error" if limit[0].startswith("Fail") else "new kinds of request run in eager"
        finding = Finding(
            "recompile-limit",
            f"{compilation.frame} has reached Dynamo's recompile limit, and {outcome}",
            because=because,
            seen=recompile.because if recompile else None,
            location=compilation.location,
            fix=fix,
        )
        self._warning(compilation.frame, finding).charge(caller, compilation.seconds)

    def _commonest_recompile(self, frame: str | None) -> CauseSummary | None:
        ledgers = [each for each in self._ledgers.values() if each.first.changed and frame in each.frames]
        return max(ledgers, key=lambda each: each.counts.total()).first if ledgers else None

    def _note_error(self, caller: Caller, compilation: Compilation) -> None:
        because = " ".join((compilation.error or "").partition("\n\n")[0].split())[:200]
        finding = Finding(
            "trace-failed",
            f"{compilation.frame} could not be compiled, so it raised an error or ran in eager",
            because=because,
            location=compilation.location,
            fix="`magicc run --record DIR` saves a failing call as a case; `suppress_errors` hides the error",
        )
        self._warning(compilation.frame, finding).charge(caller, compilation.seconds)

    def _note_retrace(self, caller: Caller, compilation: Compilation, recompile: Recompile, is_planned: bool) -> None:
        """A second trace that is no miss: it is planned for, or no guard failed."""
        finding = Finding("retrace", "", because=recompile.because, location=recompile.location, fix=recompile.fix)
        ledger = self._warning((compilation.frame, recompile.expression), finding, is_intended=True)
        ledger.first = replace(ledger.first, level="info" if is_planned else "miss", changed=_changed(recompile))
        ledger.charge(caller, compilation.seconds)
        ledger.frames[compilation.frame or "the program"] = None

    def _summarize(
        self, caller: Caller, compilation: Compilation, guards: Guards | None, recompile: Recompile | None
    ) -> Served:
        frame, served = compilation.frame or f"compile {compilation.id}", _served(compilation)
        listed: list[str] = []
        if guards and len(self._detailed) < _DETAILED and (frame, compilation.id) not in self._detailed:
            self._detailed.add((frame, compilation.id))
            listed = list(guards.listed())
        summary = CompileSummary(
            id=compilation.id,
            frame=frame,
            location=compilation.location,
            backward=compilation.backward,
            pid=caller.pid,
            rank=caller.rank,
            started=compilation.started,
            seconds=round(compilation.seconds, 3),
            phases=_phases(compilation),
            served=served,
            retraced=recompile.because if recompile else None,
            guards=tuple(line[:200] for line in islice(listed, _LISTED_GUARDS)),
            more_guards=max(0, len(listed) - _LISTED_GUARDS),
            source=compilation.source if listed and not recompile else (),
        )
        self.compiles.append(summary)
        return served

    def _price_of_hits(self) -> Iterator[CauseSummary]:
        """Where the seconds go when the graphs are found."""
        if not self._phases:
            return
        phases = max(self._phases.values(), key=Counter.total)
        if phases["kernels"] * 2 > phases.total():
            fix = "serve from a bundle, which holds the built kernels: `magicc warm --out B -- COMMAND`"
        elif self._in_bundle:
            fix = "the `traced` lines say why each frame cannot start from a saved graph"
        else:
            fix = "serve from a bundle (`magicc warm --out B -- COMMAND`), or compile repeated blocks one by one"
        yield CauseSummary(
            id=0,
            level="info",
            code="tracing",
            message="graphs were found on disk, but every process traces the code to find them",
            because=", ".join(f"{name} took {each / 1e3:.1f} s" for name, each in _worth_naming(phases)),
            fix=fix,
            seconds=phases.total() / 1e3,
        )


def _summary(ledger: _Ledger) -> CauseSummary:
    first, count = ledger.first, max(ledger.counts.values())
    seconds = round(max(ledger.seconds.values()), 3)
    first = replace(first, count=count, seconds=seconds, ranks=tuple(sorted(ledger.ranks)))
    if first.code == "graph-break":
        frames = f"{plural(count, 'more frame')} to trace and to call, and " if count else ""
        return replace(first, count=max(count, 1), also=(f"it costs {frames}{seconds:.1f} s in every process",))
    if first.message:
        return first
    frame, *others = ledger.frames
    subject = f"{frame} and {plural(len(others), 'other frame')}" if others else frame
    times = f" {count:,} times" if count > len(ledger.frames) else ""
    if first.changed:
        return replace(first, message=f"{subject} {'were' if others else 'was'} traced again{times}")
    work = {"missing-kernel": "built kernels", "host-setup": "set up this host", "autotune": "tuned kernels"}
    if first.code == "uncacheable":
        return replace(first, message=f"{subject} cannot be cached")
    return replace(first, message=f"{subject} {work.get(first.code, 'compiled')}{times}")


def _worth_naming(phases: Counter[str]) -> list[tuple[str, int]]:
    return [each for each in phases.most_common() if each[1] >= phases.total() / 50]


def _broken(compilation: Compilation, found: GraphBreak) -> str:
    frame = (compilation.frame or "a frame").partition(", after line")[0]
    if not found.skips_frame:
        return f"a graph break cuts {frame}"
    # torch logs no stack for the error of `fullgraph=True`, nor for some frames that it gives up.
    return f"a graph break makes all of {frame} run in eager" + ("" if found.stack else ", or raise under fullgraph")


def _changed(recompile: Recompile) -> Changed:
    return Changed(recompile.expression, recompile.was, recompile.now, recompile.kind)


def _new_miss(caller: Caller, compilation: Compilation) -> Miss:
    """For a compile that no cache counts as one."""
    return Miss(
        reason="unknown",
        because="",
        fix="",
        frame=compilation.frame,
        location=compilation.location,
        region=caller.region,
        call=caller.call,
        pid=caller.pid,
        rank=caller.rank,
        counts=Counts(traces=1),
        compile_id=compilation.id,
    )


def _bypassed(blank: Miss, misses: list[Miss], bypass: Bypass, compilation: Compilation) -> list[Miss]:
    first, *rest = misses or [replace(blank, seconds=round(compilation.backend_seconds, 3))]
    if first.reason in ("damaged-bundle", "foreign-bundle"):
        return [replace(first, also=(*first.also, Cause(bypass.reason, bypass.because))), *rest]
    is_covered = first.reason in (*_FIRST_COMPILES, "unknown", "autograd-key", "uncacheable", "caches-off")
    also = first.also if is_covered else (Cause(first.reason, first.because), *first.also)
    location = bypass.location or first.location
    return [
        replace(first, reason=bypass.reason, because=bypass.because, fix=bypass.cure, also=also, location=location),
        *rest,
    ]


def _with_cause_of(first: Miss, miss: Miss) -> Miss:
    named = replace(miss, frame=miss.frame or first.frame, location=first.location, also=())
    return replace(named, reason=first.reason, because=first.because, fix=first.fix, changed=first.changed)


def _served(compilation: Compilation) -> Served:
    states = {answer.state for answer in compilation.answers}
    if not (compilation.is_trace or compilation.backward):
        return "runtime"
    if compilation.error or (compilation.is_trace and not (compilation.operations or states)):
        return "eager"
    return "bypass" if "bypass" in states else "miss" if "miss" in states else "hit" if states else "no cache"


def _phases(compilation: Compilation) -> dict[str, float]:
    kernels, inductor = compilation.kernel_seconds, max(compilation.inductor_seconds, compilation.kernel_seconds)
    backend = max(compilation.backend_seconds, inductor)
    phases = {"tracing" if compilation.is_trace else "other": compilation.seconds - backend}
    if _served(compilation) == "hit":
        phases["loading"] = backend - kernels
    else:
        phases |= {"AOTAutograd" if inductor else "backend": backend - inductor, "Inductor": inductor - kernels}
    return {name: round(each, 3) for name, each in (phases | {"kernels": kernels}).items() if each >= 0.001}
