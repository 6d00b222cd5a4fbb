"""Expressions as z3 terms, with Python's meaning of every operator."""

import ast
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import z3

from magicc.shapes.expr.syntax import tree
from magicc.shapes.expr.tidy import is_integral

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
