"""Find points of a range that meet conditions, and know how much "there is none" is worth."""

import ast
import math
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import cached_property, reduce
from typing import Any

import z3

from magicc.config.records import Point, Size
from magicc.shapes.expr import all_of, any_of, evaluate, holds, is_integral, names_in, negate, tree
from magicc.shapes.range import Range, whole

SOLVER_SECONDS = 10.0
MAX_ENUMERATED = 200_000
SAMPLES = 20_000
_FAR = 2**64  # keeps a cost from being negative
Term = Any

_PLAIN: dict[type, Callable[[Term, Term], Term]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class _UndecidedError(Exception):
    pass


class Search:
    """Asks z3, and where z3 cannot answer, tries every point of a small range or a sample of a large one."""

    def __init__(self, declared: Range, solver_seconds: float = SOLVER_SECONDS) -> None:
        self.range = declared
        self.enumerated = False  # some "none" rests on trying every point
        self.doubt: str | None = None  # why some "none" rests on a sample
        self._answers: dict[tuple[str, tuple[str, ...]], Point | None] = {}
        self._hard: dict[str, str] = {}
        self._wider: dict[tuple[Size, ...], Search] = {}
        context = z3.Context()
        self._terms = Terms(context)
        self._solver = z3.SimpleSolver(ctx=context)
        self._solver.set(timeout=int(1000 * solver_seconds), ctrl_c=False)
        bounds = [
            *map(_within, declared.sizes),
            declared.where,
            any_of(map(self._placed, declared.placements)),
        ]
        self._solver.add([self._terms.condition(bound) for bound in bounds])

    def within(self, condition: str) -> "Search":
        """The same search, over the part of the range in which `condition` holds."""
        return self if condition == "True" else _Part(self, condition)

    def with_sizes(self, more: tuple[Size, ...]) -> "Search":
        """A search over further numbers as well."""
        if more and more not in self._wider:
            self._wider[more] = Search(self.range.with_sizes(more))
        return self._wider[more] if more else self

    @property
    def any_doubt(self) -> str | None:
        return next(filter(None, (each.doubt for each in (self, *self._wider.values()))), None)

    def any(self, *conditions: str) -> Point | None:
        return self._best(all_of(conditions), ())

    def always(self, condition: str, given: str = "True") -> bool:
        return self.any(given, negate(condition)) is None

    def equivalent(self, first: str, second: str, given: str = "True") -> bool:
        return first == second or (
            self.always(first, all_of([given, second])) and self.always(second, all_of([given, first]))
        )

    def essential(self, conditions: Sequence[str]) -> tuple[str, ...]:
        """The same region, without the conditions that the others imply. The longest are dropped first."""
        kept = list(dict.fromkeys(conditions))
        for condition in sorted(kept, key=lambda text: (len(names_in(text)), len(text)), reverse=True):
            others = [other for other in kept if other != condition]
            overlaps = any(names_in(condition) & names_in(other) for other in others)
            if overlaps and self.always(condition, all_of(others)):
                kept = others
        return tuple(kept)

    def smallest(self, *conditions: str) -> Point | None:
        """The simplest point: fewest ranks, then the least in all, then the least of the later sizes."""
        sizes = [whole(name) for name in self.range.names]
        return self._best(all_of(conditions), (*self._by_placement, " + ".join(["0", *sizes]), *sizes[:0:-1]))

    def nearest(self, target: Point, *conditions: str, prefer: Sequence[str] = ()) -> Point | None:
        """The point that differs least from `target`, after making each of `prefer` (never negative) least."""
        placement = [f"abs({name} - {target[name]})" if name in target else name for name in self._by_placement]
        gaps = [f"abs({whole(name)} - {target[name]})" for name in self.range.names]
        return self._best(all_of(conditions), (*prefer, *placement, *gaps))

    def extremes(self, guard_input: str, *conditions: str) -> list[Point]:
        """The points at which `guard_input` is least and greatest, or none if no point meets the conditions."""
        costs = (f"({guard_input}) + {_FAR}", f"{_FAR} - ({guard_input})")
        return [point for cost in costs if (point := self._best(all_of(conditions), (cost,))) is not None]

    def largest(self, *conditions: str) -> Point | None:
        return self.nearest({size.name: size.high for size in self.range.sizes}, *conditions)

    def random_points(self, count: int, seed: int, *conditions: str) -> list[Point]:
        generator, points = random.Random(seed), []
        for _ in range(count):
            drawn = self.range.draw(generator)
            fits = drawn in self.range and self.range.satisfies(drawn, all_of(conditions))
            point = drawn if fits else self.nearest(drawn, *conditions)
            if point is not None and point not in points:
                points.append(point)
        return points

    @property
    def _by_placement(self) -> tuple[str, ...]:
        return ("cp", "rank") if self.range.parallel else ()

    def _placed(self, placement: Point) -> str:
        local_sizes = self.range.local_size_expressions(placement.get("cp", 1), placement.get("rank", 0))
        return all_of(f"{name} == {value}" for name, value in (placement | local_sizes).items())

    def _best(self, condition: str, costs: tuple[str, ...]) -> Point | None:
        question = (condition, costs)
        if self._answers.get((condition, ()), True) is None:
            return None
        if question not in self._answers:
            try:
                if condition in self._hard:
                    raise _UndecidedError(self._hard[condition])
                self._answers[question] = self._solve(condition, costs)
            except (_UndecidedError, UntranslatableError) as error:
                reason = f"the solver cannot read `{error}`" if isinstance(error, UntranslatableError) else str(error)
                self._hard[condition] = reason
                self._answers[question] = self._try_points(condition, costs, reason)
            self._answers.setdefault((condition, ()), self._answers[question])
        return self._answers[question]

    def _solve(self, condition: str, costs: tuple[str, ...]) -> Point | None:
        with self._assuming(self._terms.condition(condition)):
            point = self._check()
            for cost in costs if point is not None else ():
                assert point is not None
                try:
                    point = self._minimize(cost, point)
                except _UndecidedError:
                    break  # a point that is not the best is still a true one
        if point is not None and not (point in self.range and self.range.satisfies(point, condition)):
            raise _UndecidedError("the solver's answer did not hold when it was evaluated")
        return point

    def _minimize(self, cost: str, point: Point) -> Point:
        """Lower `cost` as far as it goes, and keep it there."""
        term, least, leap = self._terms.number(cost), 0, 0
        while (value := evaluate(cost, self.range.scope(point))) > least:
            # Most costs reach 0 or cannot move at all. After those two, leap further each time, then bisect.
            limit = max(value - leap, (least + value) // 2) if leap else least
            with self._assuming(term <= limit):
                better = self._check()
            point, least = (point, limit + 1) if better is None else (better, least)
            leap = 16 * leap or 1
        self._solver.add(term == value)
        return point

    @contextmanager
    def _assuming(self, term: Term) -> Iterator[None]:
        self._solver.push()
        try:
            self._solver.add(term)
            yield
        finally:
            self._solver.pop()

    def _check(self) -> Point | None:
        verdict = self._solver.check()
        if verdict == z3.unsat:
            return None
        if verdict != z3.sat:
            raise _UndecidedError(f"the solver gave up ({self._solver.reason_unknown()})")
        model = self._solver.model()
        names = {name: whole(name) for name in self.range.names} | {name: name for name in self._by_placement}
        return {name: model.eval(self._terms.number(term), True).as_long() for name, term in names.items()}

    def _try_points(self, condition: str, costs: tuple[str, ...], reason: str) -> Point | None:
        found = [(point, scope) for point, scope in self._tried if holds(condition, scope)]
        if found:
            return min(found, key=lambda pair: [evaluate(cost, pair[1]) for cost in costs])[0]
        if self.range.count <= MAX_ENUMERATED:
            self.enumerated = True
        else:
            self.doubt = self.doubt or f"{reason}, so {len(self._tried)} points stood for the range"
        return None

    @cached_property
    def _tried(self) -> list[tuple[Point, Point]]:
        if self.range.count <= MAX_ENUMERATED:
            points = list(self.range)
        else:
            generator = random.Random(0)
            points = [point for _ in range(SAMPLES) if (point := self.range.draw(generator)) in self.range]
        return [(point, self.range.scope(point)) for point in points]


class _Part(Search):
    """Leaves the solving, and so the doubts, to the whole."""

    def __init__(self, whole_search: Search, condition: str) -> None:
        self.range = whole_search.range
        self._whole = whole_search
        self._condition = condition

    def random_points(self, count: int, seed: int, *conditions: str) -> list[Point]:
        return self._whole.random_points(count, seed, self._condition, *conditions)

    def _best(self, condition: str, costs: tuple[str, ...]) -> Point | None:
        return self._whole._best(all_of([self._condition, condition]), costs)


def _within(size: Size) -> str:
    name = whole(size.name)
    if size.listed:
        return any_of(f"{name} == {value}" for value in size.listed)
    stepped = [f"({name} - {size.low}) % {size.step} == 0"] if size.step > 1 else []
    return all_of([f"{size.low} <= {name} <= {size.high}", *stepped])


class UntranslatableError(Exception):
    """The expression rounds floats or works on bits, which integer arithmetic would get subtly wrong."""


class Terms:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._known: dict[str, Term] = {}

    def condition(self, text: str) -> Term:
        return self._truth(tree(text))

    def number(self, text: str) -> Term:
        return self._integer(tree(text))

    def _truth(self, node: ast.expr) -> Term:
        term = self._term(node)
        return term if z3.is_bool(term) else term != 0

    def _integer(self, node: ast.expr) -> Term:
        term = self._term(node)
        return z3.If(term, z3.IntVal(1, self._context), 0) if z3.is_bool(term) else term

    def _term(self, node: ast.expr) -> Term:
        # Building a term through z3's Python layer costs more than most of the solving.
        text = ast.unparse(node)
        if text not in self._known:
            self._known[text] = self._translate(node)
        return self._known[text]

    def _translate(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=bool(truth)):
                return z3.BoolVal(truth, self._context)
            case ast.Constant(value=int(number)):
                return z3.IntVal(number, self._context)
            case ast.Name(id=name):
                return z3.Int(name, self._context)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return z3.Not(self._truth(operand))
            case ast.UnaryOp(op=sign, operand=operand):
                return -self._integer(operand) if isinstance(sign, ast.USub) else self._integer(operand)
            case ast.BoolOp(op=join, values=values):
                return self._join(isinstance(join, ast.And), values)
            case ast.IfExp(test=test, body=body, orelse=other):
                return z3.If(self._truth(test), self._integer(body), self._integer(other))
            case ast.Compare(
                left=ast.BinOp(op=ast.Div()) as quotient, ops=[sign], comparators=[ast.Constant(value=float(bound))]
            ):
                return self._compare_quotient(quotient, sign, bound)
            case ast.Compare(left=left, ops=signs, comparators=rights):
                sides = [self._integer(side) for side in (left, *rights)]
                return z3.And([_PLAIN[type(sign)](*sides[at : at + 2]) for at, sign in enumerate(signs)])
            case ast.BinOp(left=left, op=ast.FloorDiv(), right=right):
                return _floor_divide(self._integer(left), self._integer(right))
            case ast.BinOp(left=left, op=ast.Mod(), right=right):
                return _modulo(self._integer(left), self._integer(right))
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int(power))) if power >= 0:
                return reduce(operator.mul, [self._integer(left)] * power, z3.IntVal(1, self._context))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _PLAIN:
                return _PLAIN[type(sign)](self._integer(left), self._integer(right))
            case ast.Call(func=ast.Name(id="min" | "max" as name), args=arguments):
                wins = operator.le if name == "min" else operator.ge
                return reduce(lambda a, b: z3.If(wins(a, b), a, b), map(self._integer, arguments))
            case ast.Call(func=ast.Name(id="abs"), args=[argument]):
                return z3.Abs(self._integer(argument))
            case ast.Call(func=ast.Name(id="floor" | "ceil" | "trunc" as name), args=[argument]):
                return self._round(name, argument)
        raise UntranslatableError(ast.unparse(node))

    def _join(self, is_and: bool, values: list[ast.expr]) -> Term:
        terms = [self._term(value) for value in values]
        if all(map(z3.is_bool, terms)):
            return z3.And(terms) if is_and else z3.Or(terms)
        # On numbers, Python's `and` and `or` give one of their operands.
        *leading, last = map(self._integer, values)
        return reduce(lambda rest, term: z3.If((term == 0) if is_and else (term != 0), term, rest), leading[::-1], last)

    def _compare_quotient(self, quotient: ast.BinOp, sign: ast.cmpop, bound: float) -> Term:
        """A float quotient rounds past `bound` exactly when the true one passes the midpoint to the next float."""
        if isinstance(sign, ast.Eq | ast.NotEq):
            raise UntranslatableError(ast.unparse(quotient))
        neighbour = math.nextafter(bound, math.inf if isinstance(sign, ast.Gt | ast.LtE) else -math.inf)
        middle = (Fraction(bound) + Fraction(neighbour)) / 2
        top, bottom = (self._integer(_without_float(side)) for side in (quotient.left, quotient.right))
        excess = top * middle.denominator - bottom * middle.numerator
        above = z3.If(bottom > 0, excess > 0, excess < 0)
        return above if isinstance(sign, ast.Gt | ast.GtE) else z3.Not(above)

    def _round(self, name: str, node: ast.expr) -> Term:
        if is_integral(node):
            return self._integer(node)
        top, bottom = self._fraction(node)
        down, up = _floor_divide(top, bottom), -_floor_divide(-top, bottom)
        return {"floor": down, "ceil": up, "trunc": z3.If(down >= 0, down, up)}[name]

    def _fraction(self, node: ast.expr) -> tuple[Term, Term]:
        """A fraction between the same two integers as the float, for any size that fits in memory."""
        match node:
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return self._integer(_without_float(left)), self._integer(_without_float(right))
            case (
                ast.BinOp(left=ast.Constant(value=float(factor)), op=ast.Mult(), right=size)
                | ast.BinOp(left=size, op=ast.Mult(), right=ast.Constant(value=float(factor)))
            ):
                top, bottom = factor.as_integer_ratio()
                product = top * self._integer(_without_float(size))
                return _as_float_rounds(product, bottom), z3.IntVal(bottom, self._context)
        raise UntranslatableError(ast.unparse(node))


def _as_float_rounds(top: Term, bottom: int) -> Term:
    """A product within half a float's last place of an integer becomes it: 0.7 is under 7/10, yet 0.7 * 10 is 7."""
    if bottom <= 2**10:  # a factor such as 1.5, whose products are exact
        return top
    nearest = (2 * top + bottom) / (2 * bottom) * bottom
    reach: Term = 0
    for power in (bottom * 2**exponent // 2 for exponent in range(53)):
        reach = z3.If(z3.Abs(top) >= power, power // 2**53, reach)
    return z3.If(z3.Abs(top - nearest) <= reach, nearest, top)


def _without_float(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(func=ast.Name(id="float"), args=[argument]):
            return argument
        case ast.Constant(value=float(number)) if number.is_integer():
            return ast.Constant(int(number))
    return node


def _is_positive(term: Term) -> bool:
    return bool(z3.is_int_value(term) and term.as_long() > 0)


# z3 keeps the remainder non-negative, while Python gives it the divisor's sign.
def _floor_divide(top: Term, bottom: Term) -> Term:
    return top / bottom if _is_positive(bottom) else z3.If(bottom > 0, top / bottom, -top / -bottom)


def _modulo(top: Term, bottom: Term) -> Term:
    return top % bottom if _is_positive(bottom) else z3.If(bottom > 0, top % bottom, -(-top % -bottom))
