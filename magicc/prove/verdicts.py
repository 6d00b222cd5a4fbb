"""What the answer to one of `validate`'s requests says about the bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from magicc.prove.orders import Probe
from magicc.prove.outcomes import fault_finding, format_misses, unjudged_notes
from magicc.report.records import Check, Finding
from magicc.shapes.point import format_point, plural
from magicc.trace.outcome import Outcome
from magicc.trace.tiers import FrameTier, is_lower

ALONE = "alone"  # the order of a request that has a process to itself


@dataclass(frozen=True)
class Sent:
    order: str
    probe: Probe
    outcome: Outcome
    promised: tuple[FrameTier, ...] = ()  # by the bundle

    @property
    def is_too_large(self) -> bool:
        return self.outcome.fault is not None and self.outcome.fault.is_lack_of_memory


def judge(sent: Sent) -> Finding | None:
    outcome = sent.outcome
    if outcome.fault:
        finding = fault_finding(outcome.fault)
        if sent.probe.is_native:
            because = "; ".join(filter(None, ["this is the native graph's result", finding.because]))
            finding = replace(finding, because=because)
        return None if sent.is_too_large else finding
    if outcome.counts.missed:
        return Finding(
            "cache-miss",
            "a fresh process compiles for a request that the bundle should serve",
            effect="recompile",
            seen=f"{format_misses(outcome.counts)}, in the order '{sent.order}'",
            because=outcome.uncached,
            fix="warm the bundle again, with the settings and environment variables of this machine",
        )
    if idle := [frame for frame in sent.probe.frames if frame not in outcome.ran]:
        return Finding(
            "eager-fallback",
            f"{idle[0]} ran in eager, not from the bundle",
            because="Dynamo is disabled, suppressed an error, or reached its recompile limit",
            fix="read the log, and check TORCHDYNAMO_DISABLE and `suppress_errors`",
        )
    for start, promised in product(outcome.starts, sent.promised):
        is_only_bytecode = start.tier == "precompiled" and not start.has_graph
        if start.frame == promised.name and is_lower(start.tier, promised.tier) and not is_only_bytecode:
            return Finding(
                "lower-tier",
                f"{start.frame} is {promised.tier} in the bundle, but a fresh process serves it as {start.tier}",
                because=start.why,
                location=start.location,
                fix="make that the same in every process, or warm the bundle again",
            )
    return None


def check_of(sent: Sent) -> Check:
    probe, finding = sent.probe, judge(sent)
    unjudged = sent.outcome.unjudged
    compared = not (sent.outcome.uncompared or unjudged)
    passed = Check(probe.point, probe.mode, probe.why, sent.order, "hit", compared, unjudged)
    if finding is None:
        return replace(passed, status="skipped", compared=False) if sent.is_too_large else passed
    return replace(passed, status="miss" if finding.code in ("cache-miss", "lower-tier") else "failed")


def notes_on(sent: Sequence[Sent]) -> list[str]:
    notes = []
    if large := [each for each in sent if each.is_too_large and each.order == ALONE]:
        notes.append(
            f"skipped {plural(len(large), 'request')} that did not fit in memory beside eager's result, "
            f"down to {format_point(large[-1].probe.point)}"
        )
    for reason, count in Counter(each.outcome.uncompared for each in sent if each.outcome.uncompared).items():
        notes.append(f"for {plural(count, 'request')} only shapes and dtypes were compared: {reason}")
    return notes + unjudged_notes([each.outcome for each in sent])
