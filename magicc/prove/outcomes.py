"""A call that went wrong, as a finding."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from magicc.config.records import Mode, Point
from magicc.report.records import Effect, Finding
from magicc.shapes.point import plural
from magicc.shapes.range import Range
from magicc.trace.outcome import WRONG_NUMBERS, Counts, Fault, FaultKind, Outcome

_DATA_DEPENDENT = ("data-dependent", "data dependent", "dynamic shape operator", "DataDependent")
_MAX_NOTES = 8

# The code, the effect, the message and the fix for each kind of fault.
_MEANINGS: dict[FaultKind, tuple[str, Effect | None, str, str]] = {
    "crash": (
        "mismatch",
        "crash",
        "the compiled model crashes on a request that eager serves",
        "try other marks or settings for this size (`magicc fix`), or keep the request from the compiled model",
    ),
    "wrong-result": (
        "mismatch",
        "wrong-result",
        "the compiled model differs from eager",
        "if this is only rounding, raise `tolerance`; otherwise the graph must not serve this request",
    ),
    "compile-error": (
        "compile-error",
        "compile-error",
        "a request of the range does not compile",
        "change the line shown, or exclude the request with `where`",
    ),
    "model-error": (
        "model-error",
        "crash",
        "the model fails on a request of the range, without torch.compile too",
        "mend the model, or exclude the request with `where`",
    ),
    "out-of-memory": (
        "out-of-memory",
        "crash",
        "a request of the range runs out of memory",
        "give a smaller `first` to compile at, or narrow the range",
    ),
    "died": (
        "worker-died",
        "crash",
        "a request of the range ends the process",
        "read the log for its last words",
    ),
    "timeout": ("timeout", "crash", "a request of the range hangs", "raise `timeout` if it is only slow"),
}


def effect_of(fault: Fault) -> Effect | None:
    return _MEANINGS[fault.kind][1]


def at(finding: Finding, declared: Range, point: Point, mode: Mode) -> Finding:
    """The finding with its witness."""
    local_sizes = {name: value for name, value in declared.local_sizes(point).items() if name in declared.names}
    return replace(finding, witness=point, local_sizes=local_sizes if declared.parallel else None, mode=mode)


def fault_finding(fault: Fault) -> Finding:
    code, effect, message, fix = _MEANINGS[fault.kind]
    if fault.kind == "compile-error" and any(phrase.lower() in str(fault).lower() for phrase in _DATA_DEPENDENT):
        code, message = "data-dependent", "the model branches on a value that the compiler cannot know"
        fix = "state the fact with torch._check, write the branch without `if`, or allow a graph break"
    elif fault.name == "ConstraintViolationError":
        code, message = "constant", "a size is marked dynamic, but the graph needs it to be a constant"
        fix = "mark every dimension that is tied to it as dynamic too, or use maybe_mark_dynamic"
    elif fault.is_stray_write:
        fix = "pass a copy of that argument, and look for a custom op or kernel that writes without declaring it"
    elif fault.enough_atol is not None:
        fix = (
            f"sums of such values can round this far; if that is all, set `tolerance: {{atol: {fault.enough_atol:g}}}`"
        )
    elif fault.evidence:
        fix = "the graph must not serve this request; `--save-case` keeps it for `magicc repro` to shrink and bisect"
    elif fault.kind == "wrong-result" and fault.name not in WRONG_NUMBERS:
        fix = (
            "this line acts differently at such a size: name the dimension it means, or stop marking the size unbacked"
        )
    return Finding(
        code,
        message,
        effect=effect,
        seen=str(fault),
        because=fault.evidence,
        location=fault.location,
        fix=fix,
        fault=fault,
    )


def uncacheable_finding(outcome: Outcome) -> Finding | None:
    """Why a call that worked will still compile in the next process, or in this one."""
    if not outcome.ran:
        return Finding(
            "eager-fallback",
            "no compiled graph ran: the call fell back to eager",
            fix="set `fullgraph: true` to see why, and check that nothing disables Dynamo",
        )
    if outcome.retraced:
        return Finding(
            "unstable-guards",
            "the same request is traced again when it is repeated",
            effect="recompile",
            because="a guard reads state that the call changes, or an object that is new each time",
            fix="set lazy state up before the factory returns; TORCH_LOGS=recompiles shows the guard",
        )
    if outcome.uncached:
        return Finding(
            "uncacheable",
            "torch does not save this graph, so every process compiles it",
            effect="recompile",
            because=outcome.uncached,
        )
    return None


def unjudged_notes(outcomes: Sequence[Outcome]) -> list[str]:
    counts = Counter(each for outcome in outcomes for each in outcome.unjudged)
    notes = [f"not compared with eager in {plural(count, 'request')}: {what}" for what, count in counts.items()]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"not compared with eager: {plural(len(notes) - _MAX_NOTES, 'more value')}"]
    return notes


def format_misses(counts: Counts) -> str:
    named = {
        "graph compile": counts.graph_compiles,
        "kernel build": counts.kernel_builds,
        "autotune": counts.autotunes,
    }
    return ", ".join(plural(count, name) for name, count in named.items() if count)


def one_per_cause(findings: list[Finding]) -> list[Finding]:
    """Keep the first finding of each code, place and kind of failure, and say how many it stands for."""
    groups: dict[object, list[Finding]] = {}
    for finding in findings:
        failure = (finding.seen or "").partition(":")[0] if finding.effect != "recompile" else ""
        groups.setdefault((finding.code, finding.location, finding.assumes, finding.mode, failure), []).append(finding)
    return [
        replace(first, also=tuple(other.witness for other in rest if other.witness)) for first, *rest in groups.values()
    ]
