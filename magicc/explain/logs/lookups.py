"""Explain the cache misses of a log: by themselves, or from the log of an earlier process."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from magicc.explain.compiles.diagnosis import Caller
from magicc.explain.compiles.guard_tree import AUTOCAST, GRAD_MODE, Guards, read_guards
from magicc.explain.compiles.records import Cause, Miss
from magicc.explain.misses.key_fields import Keyed, keyed
from magicc.explain.misses.nearest import RELATED, contrast, find_nearest
from magicc.explain.misses.reasons import advice_for, rank_of
from magicc.trace.compilations import CacheAnswer, Compilation
from magicc.trace.outcome import Counts

PLACE = "in the first log"
_BUDGET = 128 << 20  # bytes of an earlier log's graphs and guards that are kept
# The reason that a differing value gives, by a pattern for its name. The first that matches counts.
_REASONS = {
    rf"^{GRAD_MODE}$|\.requires_grad$": "grad-mode",
    rf"^{AUTOCAST}$": "autocast",
    r"\.device$": "device",
    r"\.dtype$": "dtype",
    r"\.shape\[\d+\]$|\.ndim$": "size",
    r"\.stride\(\d+\)$": "stride",
    r"^(?!id\(|the thread count)": "guard",
}


@dataclass
class Earlier:
    """What the first of two logs asked its caches for."""

    keys: set[str] = field(default_factory=set)
    graphs: dict[str, Keyed] = field(default_factory=dict)
    frames: dict[str, str | None] = field(default_factory=dict)  # of each graph
    guards: defaultdict[str | None, list[Guards]] = field(default_factory=lambda: defaultdict(list))
    is_partial: bool = False
    _shared: dict[tuple[str, str], tuple[str, str]] = field(default_factory=dict)
    _traces: set[tuple[str | None, str]] = field(default_factory=set)
    _bytes: int = 0

    def add(self, compilation: Compilation) -> None:
        self.keys.update(answer.key for answer in compilation.answers if answer.key)
        if self._bytes > _BUDGET:
            self.is_partial = True
            return
        if compilation.guard_tree and (compilation.frame, compilation.id) not in self._traces:  # once for all ranks
            self._traces.add((compilation.frame, compilation.id))
            self.guards[compilation.frame].append(read_guards(compilation))
            self._bytes += len(compilation.guard_tree)
        for answer in compilation.answers:
            if answer.key and answer.key_lines and answer.key not in self.graphs:
                fields = keyed(answer.key, answer.key_lines, {}).fields
                # Keys have hundreds of settings in common.
                self._bytes += sum(100 + len(each[1]) * (each not in self._shared) for each in fields.values())
                shared = {name: self._shared.setdefault(each, each) for name, each in fields.items()}
                self.graphs[answer.key], self.frames[answer.key] = Keyed(answer.key, shared), compilation.frame


def hits_of(compilation: Compilation) -> int:
    """An entry of AOTAutograd's counts as the graphs that it loads, and after its miss Inductor's hit spares little."""
    states = [(answer.cache, answer.state) for answer in compilation.answers]
    if ("AOTAutograd", "miss") in states:
        return 0
    return max(states.count(("Inductor", "hit")), states.count(("AOTAutograd", "hit")))


def misses_of(caller: Caller, compilation: Compilation, earlier: Earlier | None) -> Iterator[Miss]:
    answers = [answer for answer in compilation.answers if answer.state != "hit"]
    missed = [answer for answer in answers if answer.cache == "Inductor"]
    missed = missed or [answer for answer in answers if answer.state == "miss"]
    if compilation.inductor_seconds and not (
        compilation.error or any(each.cache == "Inductor" for each in compilation.answers)
    ):
        missed = missed or [CacheAnswer("Inductor", "off")]
    for answer in missed:
        first, *also = _causes(answer, compilation, earlier)
        yield Miss(
            reason=first.reason,
            because=first.because,
            fix=advice_for(first.reason, in_bundle=False),
            also=tuple(also),
            frame=compilation.frame,
            location=compilation.location,
            backward=compilation.backward,
            pid=caller.pid,
            rank=caller.rank,
            seconds=round((compilation.backend_seconds or compilation.seconds) / len(missed), 3),
            counts=Counts(graph_compiles=1),
            compile_id=compilation.id,
        )


def _causes(answer: CacheAnswer, compilation: Compilation, earlier: Earlier | None) -> list[Cause]:
    if answer.state == "off":
        return [Cause("caches-off", "torch did not look in its cache")]
    if answer.state == "bypass":
        return [Cause("uncacheable", f"torch does not cache it: {answer.reason}")]
    if answer.failed_guards is not None:
        return [Cause("size", f"an entry has its key, and its guards refuse these sizes: {answer.failed_guards[:120]}")]
    if earlier and answer.cache == "Inductor" and answer.key in earlier.keys:
        return [Cause("not-kept", f"the same key is {PLACE}, so that job's cache did not reach this one")]
    if earlier and (causes := _against(answer, compilation, earlier)):
        return causes
    if answer.cache == "AOTAutograd":
        return [Cause("autograd-key", "Inductor's graph was found, but AOTAutograd has no entry for this call")]
    if earlier and earlier.graphs:
        return [Cause("new-graph", f"nothing {PLACE} is like {compilation.frame or 'this graph'}")]
    return [Cause("not-on-disk", "no entry had its key; the log does not hold what the cache had instead")]


def _against(answer: CacheAnswer, compilation: Compilation, earlier: Earlier) -> list[Cause]:
    changes = _changed_values(compilation, earlier)
    if not answer.key_lines:
        return changes
    live = keyed(answer.key or "", answer.key_lines, {})
    own = [graph for key, graph in earlier.graphs.items() if earlier.frames[key] == compilation.frame]
    alike = [graph for graph in own or earlier.graphs.values() if graph.is_backward == live.is_backward]
    if not alike:
        return changes
    nearest = find_nearest(live, (), alike, PLACE)
    if not own and (nearest.likeness < RELATED or (nearest.shape and not compilation.backward)):
        return []
    shape = (changes or [nearest.shape]) if nearest.shape else []
    return sorted([*nearest.state, *shape], key=lambda cause: rank_of(cause.reason))[:4]


def _changed_values(compilation: Compilation, earlier: Earlier) -> list[Cause]:
    """From the guards, which have the user's names where a key has none."""
    if not (compilation.guard_tree and (known := earlier.guards.get(compilation.frame))):
        return []
    new = read_guards(compilation)

    def differing(old: Guards) -> list[tuple[str, str]]:
        names = [name for name in (*old.values, *old.dynamic) if new.value(name) not in (None, old.value(name))]
        names = [name for name in names if name in old.values or name in new.values]
        reasons = ((name, next((r for p, r in _REASONS.items() if re.search(p, name)), None)) for name in names)
        return [(name, reason) for name, reason in reasons if reason]

    old = min(known, key=lambda each: len(differing(each)))
    causes: dict[str, Cause] = {}
    for name, reason in differing(old):
        causes.setdefault(reason, Cause(reason, contrast(name, new.value(name), old.value(name), PLACE)))
    if "size" in causes:
        causes.pop("stride", None)
    return sorted(causes.values(), key=lambda cause: rank_of(cause.reason))
