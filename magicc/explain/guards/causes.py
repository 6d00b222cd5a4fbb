"""An assumption in words: why the graph makes it, and what to do."""

from collections.abc import Mapping, Sequence
from typing import Any

from magicc.dynamo.names import OBLIVIOUS
from magicc.explain.guards.assumptions import Assumption
from magicc.explain.guards.phrasing import plain_source
from magicc.prove.binding import Bound, over_sources
from magicc.report.records import Finding
from magicc.shapes.expr import tidy
from magicc.shapes.words import format_point

_TRY_FIX = " (`magicc fix` tries and verifies it)"
_OBLIVIOUS = "set backed_size_oblivious"


def explain(assumption: Assumption, settings: Mapping[str, Any] | None = None) -> Finding:
    """`settings` are those in force, which there is no point in advising."""
    because, fix = _account(assumption)
    if _OBLIVIOUS in fix and (settings or {}).get(OBLIVIOUS):
        because = "this line, or the kernel for it, treats a size of 0 or 1 apart despite backed_size_oblivious"
        fix = "keep guards and warm a graph for each side, or pad that size to 2"
    verb = "asserts" if assumption.is_assert else "assumes"
    tie = f", as it ties {_guard(assumption.lead)}" if assumption.code in ("over-unification", "broadcast") else ""
    return Finding(
        assumption.code,
        f"the graph {verb} {assumption.text}{tie}",
        assumes=assumption.text,
        because=because,
        location=assumption.location,
        fix=fix,
        history=(assumption.trace.point,),
    )


def float_account(bound: Bound) -> tuple[str, str] | None:
    """The cause and the fix, if the guard is on the value of a float."""
    if bound.float_source is None:
        return None
    name = plain_source(bound.float_source)
    return f"the float {name} is a constant of the graph, so each of its values needs another", (
        f"pass {name} as a tensor of no dimensions, as in torch.tensor(0.7), or declare only a few values"
    )


def _account(assumption: Assumption) -> tuple[str, str]:
    lead, trace = assumption.lead, assumption.trace
    request = f"the request that compiled it, {format_point(trace.point)}"
    sources = _sources(assumption.bounds)
    guards = " and ".join(map(_guard, assumption.bounds[:2]))
    small = {
        name: value
        for name, value in trace.local_sizes.items()
        if f"{name} == {value}" in assumption.text and value < 2
    }
    were_small = f"{_listed(list(small))} {'was' if len(small) == 1 else 'were'} {_listed([*map(str, small.values())])}"
    if assumption.is_assert:
        return f"this line needs {guards}, and an unbacked size gets an assert in place of a guard", (
            "exclude such requests with `where`, or stop marking that size unbacked"
        )
    if account := float_account(lead):
        return account
    match assumption.code, lead.origin.reason:
        case "broadcast", _:
            return f"a dynamic size is never taken for a broadcasting 1, and none was 1 in {request}", (
                "expand the smaller tensor before the call, or warm a graph for each form"
            )
        case "over-unification", "duck":
            return f"{sources} happened to be equal in {request}, so they share one symbol", (
                "set use_duck_shape to false" + _TRY_FIX
            )
        case "over-unification", _ if small:
            return f"{were_small} in {request}, and torch makes a 0 or 1 a constant", _OBLIVIOUS + _TRY_FIX
        case "over-unification", _:
            return f"this line needed those sizes to be equal in {request}", (
                "handle unequal sizes at this line, or exclude them with `where`"
            )
        case "zero-one", _ if small:
            return f"{were_small} in {request}, and torch makes a 0 or 1 a constant, marked or not", (
                f"compile a larger request first, or {_OBLIVIOUS}{_TRY_FIX}"
            )
        case "zero-one", _:
            return "torch takes a dynamic size to be 2 or more", _OBLIVIOUS + _TRY_FIX
        case "constant", "default" if any(guard_input.trait == "length" for guard_input in lead.guard_inputs):
            return f"Dynamo unrolls lists, so {sources} is part of the graph", (
                "stack the items into one tensor, or pad the list to a fixed length"
            )
        case "constant", "default":
            # Every one of them must be named: a mask that stays static fixes the tokens too.
            sources = _sources([*assumption.bounds, *assumption.echoes])
            return f"nothing made {sources} dynamic, so the graph has the values of {request}", (
                "compile with `dynamic: true` or name them in dynamic_sources" + _TRY_FIX
            )
        case "constant", _:
            return f"this line, or its backward, needs {sources} as a plain number", (
                "rewrite it with tensor operations, or pad to a few sizes and declare those"
            )
        case "divisibility", _:
            return f"this line depends on a remainder: {guards}", (
                "pad to the multiple before the compiled code, or declare the size with that `step`"
            )
        case "stride", _:
            return f"the graph has a memory layout built in: {guards}", (
                "pass the same layout every time; for a tensor that only carries sizes, use magicc.size_carrier"
            )
        case "structure", _:
            return f"another request has arguments of another type, dtype, rank or value than {request}", (
                "pass the same kinds of argument every time, or warm a graph for each"
            )
    return f"this line, or the kernel for it, chooses by size: {guards}", (
        "keep guards and warm a graph for each side, or write it without a branch"
    )


def _sources(bounds: Sequence[Bound]) -> str:
    return _listed([plain_source(guard_input.source) for bound in bounds for guard_input in bound.guard_inputs])


def _guard(bound: Bound) -> str:
    return plain_source(over_sources(tidy(bound.origin.text), bound.frame))


def _listed(words: list[str]) -> str:
    *others, last = dict.fromkeys(words) or [""]
    last = f"{len(others) - 3} more" if len(others) > 4 else last
    return f"{', '.join(others[:4])} and {last}" if others else last
