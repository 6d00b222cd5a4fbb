"""Group the conditions of a graph that the range violates into one assumption for each cause."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from magicc.config.records import Point
from magicc.explain.guards.phrasing import phrase
from magicc.location import Location
from magicc.prove.binding import Bound, BoundFrame
from magicc.prove.cover import Served
from magicc.shapes.expr import all_of, any_of, fixed_value, names_in, negate, tidy, tree
from magicc.shapes.search import Search
from magicc.trace.records import Trace

# When two conditions say the same, the one with the earlier code is the cause and the other its echo.
CODES = ("broadcast", "over-unification", "constant", "divisibility", "range", "zero-one", "structure", "stride")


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
