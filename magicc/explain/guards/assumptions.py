"""Group the conditions that the range violates into assumptions, and say why a graph makes each and what to do."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from magicc.config.records import Point
from magicc.dynamo.names import OBLIVIOUS
from magicc.location import Location
from magicc.prove.binding import Bound, BoundFrame, over_sources
from magicc.prove.cover import Served
from magicc.report.records import Finding
from magicc.shapes.expr import (
    all_of,
    any_of,
    comparisons,
    conjuncts,
    evaluate,
    fixed_value,
    names_in,
    negate,
    tidy,
    tree,
)
from magicc.shapes.point import format_point
from magicc.shapes.search import Search
from magicc.trace.records import Trace

_PLAIN_BOUND = re.compile(r"\w+ (==|[<>]=) ([2-9]|\d\d+)")
# When two conditions say the same, the one with the earlier code is the cause and the other its echo.
CODES = ("broadcast", "over-unification", "constant", "divisibility", "range", "zero-one", "structure", "stride")
_TRY_FIX = " (`magicc fix` tries and verifies it)"
_OBLIVIOUS = "set backed_size_oblivious"


def phrase(search: Search, conditions: Sequence[str], example: Point) -> str:
    """The shortest of several candidates that the solver finds equivalent. `example` meets the conditions."""
    parts = search.essential([part for condition in conditions for part in conjuncts(condition)])
    whole = all_of(parts)
    if all(map(_PLAIN_BOUND.fullmatch, parts)):
        return whole
    names = [name for name in (*search.range.names, "cp", "rank") if name in names_in(whole)]
    box = [bound for name in names for bound in _bounds(search, name, whole)]
    for extra in _extras(whole, names, search.range.local_sizes(example)):
        if search.equivalent(all_of([*box, *extra]), whole):
            return all_of(search.essential([*extra, *box]))
    return whole


def plain_source(source: str) -> str:
    """`x.size(0)` for Dynamo's `L['x'].size()[0]`."""
    source = re.sub(r"\b[LG]\['([^']+)'\]", r"\1", source)
    source = re.sub(r"\._(?:modules|buffers|parameters)\['(\w+)'\]", r".\1", source)
    return re.sub(r"\.(size|stride)\(\)\[(\d+)\]", r".\1(\2)", source)


def _bounds(search: Search, name: str, condition: str) -> list[str]:
    """The bounds that the condition puts on one size, beyond those of the range."""
    (low, high), (least, most) = (_extent(search, name, each) for each in (condition, "True"))
    if low == high:
        return [f"{name} == {low}"] if least != most else []
    bounds = {f"{name} >= {low}": low > least, f"{name} <= {high}": high < most}
    return [bound for bound, narrows in bounds.items() if narrows]


def _extent(search: Search, name: str, condition: str) -> tuple[int, int]:
    low, high = (search.range.local_sizes(point)[name] for point in search.extremes(name, condition))
    return low, high


def _extras(condition: str, names: list[str], example: Point) -> Iterator[list[str]]:
    """What to add to plain bounds, the simplest first."""
    yield []
    numbers = sorted({int(number) for number in re.findall(r"\b\d+\b", condition)})
    for name in names:
        yield from ([f"{name} == {other}"] for other in names if other > name and example[name] == example[other])
        yield from ([f"{name} != {number}"] for number in numbers[:4])
        yield from ([f"{name} % {number} == {example[name] % number}"] for number in numbers[-4:] if number > 1)
    for left, sign, right in comparisons(condition):
        if evaluate(part := tidy(f"{left} {sign} {right}"), example) and len(part) < len(condition):
            yield [part]


@dataclass(frozen=True)
class Assumption:
    code: str
    bounds: tuple[Bound, ...]
    trace: Trace
    search: Search = field(compare=False)
    echoes: tuple[Bound, ...] = field(default=(), compare=False)  # of the same cause, and implied by the others

    @cached_property
    def text(self) -> str:
        """Over the sizes, as a person would write it. Finding those words takes many questions to the solver."""
        return phrase(self.search, [bound.text for bound in self.bounds], self.trace.point)

    @property
    def lead(self) -> Bound:
        return self.bounds[0]

    @property
    def location(self) -> Location:
        return next((bound.origin.location for bound in self.bounds if bound.origin.location), self.lead.frame.location)

    @property
    def is_assert(self) -> bool:
        return self.lead.origin.kind == "assert"

    @property
    def cause(self) -> tuple[object, ...]:
        """Equal for the same cause in the graphs of different first requests."""
        return _cause(self.code, self.lead, self.trace.mode)


def assumptions_of(search: Search, served: Served) -> list[Assumption]:
    coded = [
        (_classify(search, bound, frame), bound)
        for frame in served.frames
        for bound in (*frame.guards, *frame.asserts)
        # A request meets an assert only after it has passed the guards.
        if not search.always(bound.text, served.condition if bound.origin.kind == "assert" else "True")
    ]
    coded.sort(key=lambda pair: (pair[1].origin.kind == "assert", CODES.index(pair[0]), _vagueness(pair[1])))
    kept: list[tuple[str, Bound]] = []
    for code, bound in coded:
        if not search.always(bound.text, all_of(other.text for _, other in kept)):
            weaker = [pair for pair in kept if _same_kind(pair[1], bound) and search.always(pair[1].text, bound.text)]
            kept = [*(pair for pair in kept if pair not in weaker), (code, bound)]
    groups: dict[object, list[tuple[str, Bound]]] = {}
    for code, bound in kept:
        groups.setdefault(_cause(code, bound, served.trace.mode), []).append((code, bound))
    echoes = [(_cause(code, bound, served.trace.mode), bound) for code, bound in coded if (code, bound) not in kept]
    return [
        Assumption(
            group[0][0],
            tuple(bound for _, bound in group),
            served.trace,
            search,
            tuple(bound for other, bound in echoes if other == cause),
        )
        for cause, group in groups.items()
    ]


def witness_of(search: Search, assumption: Assumption, others: Sequence[Assumption]) -> Point:
    """The smallest point that breaks this assumption, and if possible no other."""
    broken, rest = negate(assumption.text), [other for other in others if other is not assumption]
    guards = [other.text for other in rest if assumption.is_assert and not other.is_assert]
    point = search.smallest(broken, *(other.text for other in rest)) or search.smallest(broken, *guards)
    assert point is not None
    return point


def _cause(code: str, bound: Bound, mode: str) -> tuple[object, ...]:
    origin = bound.origin
    if code == "zero-one" or (origin.reason == "default" and code == "constant"):
        # A rule of torch's, not any one line. Unrolling lists is another rule, which no setting lifts.
        return (
            mode,
            code,
            origin.kind == "assert",
            any(guard_input.trait == "length" for guard_input in bound.guard_inputs),
        )
    # One operation, such as a chunk, often leaves several conditions.
    return mode, "line" if code in ("range", "divisibility") else code, origin.kind == "assert", origin.location


def _same_kind(first: Bound, second: Bound) -> bool:
    return (first.origin.kind == "assert") == (second.origin.kind == "assert")


def _vagueness(bound: Bound) -> tuple[bool, bool, int]:
    return bound.origin.location is None, bound.origin.reason == "default", len(bound.origin.text)


def _classify(search: Search, bound: Bound, frame: BoundFrame) -> str:
    origin, traits = bound.origin, {guard_input.trait for guard_input in bound.guard_inputs}
    if _fails_only_where_absent(search, bound, frame):
        return "structure"
    if traits & {"stride", "offset"}:
        return "stride"
    if traits == {"form"} or any(guard_input.source == "args.length" for guard_input in bound.guard_inputs):
        return "structure"
    own = [name for name in sorted(names_in(origin.text)) if not bound.frame.guard_inputs[name].is_global_state]
    text = tidy(origin.text)
    if "%" in text or ("//" in text and "==" in text and text.count(own[0] if own else "?") > 1):
        return "divisibility"
    match tree(origin.text):
        case ast.Compare(left=ast.Name(), ops=[ast.Eq()], comparators=[ast.Name()]) if (
            traits == {"size"} and len(own) == 2
        ):
            a_one = frame.scope.condition(any_of(f"{name} == 1" for name in own))
            stretches = a_one is not None and search.always(a_one, negate(bound.text))
            return "broadcast" if stretches else "over-unification"
        case ast.Compare(ops=[ast.Eq()]) if len(own) > 1:
            return "over-unification"
    fixed = fixed_value(text) if len(own) == 1 else None
    if origin.reason == "zero-one" or ("length" not in traits and _is_about_zero_or_one(text)):
        return "zero-one"
    return "constant" if fixed and "//" not in text else "range"


def _fails_only_where_absent(search: Search, bound: Bound, frame: BoundFrame) -> bool:
    """Whether a guard on an optional argument, such as a cache's tensor, holds wherever that argument exists."""
    scope, pieces = frame.scope, frame.scope.signature.pieces
    present = [piece.when for piece in pieces if scope.within(piece, bound.origin.text) is not None]
    return len(present) < len(pieces) and search.always(bound.text, any_of(present))


def _is_about_zero_or_one(text: str) -> bool:
    match tree(text):
        case ast.Compare(left=ast.Name(), ops=[sign], comparators=[ast.Constant(value=number)]):
            return number in (0, 1) or (number == 2 and isinstance(sign, ast.GtE))
    return False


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
