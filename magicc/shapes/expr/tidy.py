"""Rewrite an expression as a person would write it, without changing its value."""

import ast
import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from magicc.shapes.expr.build import all_of, any_of, negate
from magicc.shapes.expr.syntax import evaluate, names_in, tree

# Each product of factors with its coefficient. A factor is a name, or any text that is not a polynomial.
Polynomial = dict[tuple[str, ...], int]

_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"==": "==", "!=": "!=", "<=": ">=", ">=": "<="}
_INTEGER_CALLS = ("floor", "ceil", "trunc")


@lru_cache(maxsize=8192)
def tidy(text: str) -> str:
    if not names_in(text):
        try:
            return repr(evaluate(text, {}))
        except (ArithmeticError, ValueError):
            return text
    match node := tree(text):
        case ast.BoolOp(op=operator, values=values):
            join = all_of if isinstance(operator, ast.And) else any_of
            return join(_tidy(value) for value in values)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return negate(_tidy(operand))
        case ast.Compare(left=left, ops=operators, comparators=rights):
            return all_of(map(_comparison, [left, *rights], operators, rights))
        case ast.IfExp(test=test, body=body, orelse=other):
            condition, yes, no = map(_tidy, (test, body, other))
            chosen = {"True": yes, "False": no}.get(condition, yes if yes == no else None)
            return chosen or ast.unparse(ast.IfExp(tree(condition), tree(yes), tree(no)))
    return _format(_polynomial(node)) if is_integral(node) else _tidy_inside(node)


def conjuncts(condition: str) -> Iterator[str]:
    """The parts of `a and b and c`."""
    node = tree(condition)
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for value in node.values:
            yield from conjuncts(ast.unparse(value))
    elif condition != "True":
        yield condition


def comparisons(condition: str) -> Iterator[tuple[str, str, str]]:
    """Each `left sign right` anywhere in a tidy condition."""
    for node in ast.walk(tree(condition)):
        if isinstance(node, ast.Compare):
            yield ast.unparse(node.left), _SIGNS[type(node.ops[0])], ast.unparse(node.comparators[0])


def fixed_value(condition: str) -> tuple[str, int] | None:
    """The two sides of a tidy `expression == number`."""
    match tree(condition):
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[ast.Constant(value=int(number))]):
            return ast.unparse(left), number
    return None


def is_integral(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=value):
            return isinstance(value, int)
        case ast.BinOp(op=ast.Div()):
            return False
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return name in _INTEGER_CALLS or (name in ("min", "max", "abs") and all(map(is_integral, arguments)))
    return all(map(is_integral, ast.iter_child_nodes(node)))


def _tidy(node: ast.expr) -> str:
    return tidy(ast.unparse(node))


def _tidy_inside(node: ast.expr) -> str:
    match node:
        case ast.BinOp(left=left, op=operator, right=right):
            node = ast.BinOp(tree(_tidy(left)), operator, tree(_tidy(right)))
        case ast.Call(func=ast.Name(id="min" | "max") as function, args=arguments):
            names_first = sorted(dict.fromkeys(map(_tidy, arguments)), key=lambda text: not names_in(text))
            if len(names_first) == 1:
                return names_first[0]
            node = ast.Call(function, [tree(text) for text in names_first], [])
        case ast.Call(func=function, args=arguments):
            node = ast.Call(function, [tree(_tidy(argument)) for argument in arguments], [])
        case ast.IfExp() | ast.Compare() | ast.BoolOp():
            return _tidy(node)
    return ast.unparse(node)


def _comparison(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> str:
    sign = _SIGNS[type(operator)]
    if isinstance(left, ast.IfExp) and isinstance(left.body, ast.Constant) and isinstance(right, ast.Constant):
        test, (yes, no) = _tidy(left.test), (_comparison(side, operator, right) for side in (left.body, left.orelse))
        return tidy(yes) if yes == no else any_of([all_of([test, yes]), all_of([negate(test), no])])
    if not (is_integral(left) and is_integral(right)):
        return ast.unparse(ast.Compare(tree(_tidy(left)), [operator], [tree(_tidy(right))]))
    terms = _polynomial(ast.BinOp(left, ast.Sub(), right))
    bound = -terms.pop((), 0) + {"<": -1, ">": 1}.get(sign, 0)
    sign = {"<": "<=", ">": ">="}.get(sign, sign)
    if not terms:
        return tidy(f"0 {sign} {bound}")
    if next(iter(terms.values())) < 0:
        terms, bound, sign = {product: -weight for product, weight in terms.items()}, -bound, _MIRRORED[sign]
    divisor = math.gcd(*terms.values())
    if sign in ("==", "!=") and bound % divisor:
        return str(sign == "!=")
    bound = -(-bound // divisor) if sign == ">=" else bound // divisor
    here = {product: weight // divisor for product, weight in terms.items() if weight > 0}
    there = {product: -weight // divisor for product, weight in terms.items() if weight < 0}
    if there and (sign, bound) in (("<=", -1), (">=", 1)):
        sign, bound = sign[0], 0
    return ast.unparse(ast.parse(f"({_format(here)}) {sign} ({_format(there | {(): bound})})"))


def _polynomial(node: ast.expr) -> Polynomial:
    total: Counter[tuple[str, ...]] = Counter()
    match node:
        case ast.Constant(value=int(number)):
            total[()] = int(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            total.subtract(_polynomial(operand))
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as operator, right=right):
            total.update(_polynomial(left))
            (total.update if isinstance(operator, ast.Add) else total.subtract)(_polynomial(right))
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            second = _polynomial(right)
            for product, weight in _polynomial(left).items():
                for other, other_weight in second.items():
                    total[tuple(sorted(product + other))] += weight * other_weight
        case _:
            factor = _tidy_inside(node)
            if not names_in(factor) and (number_text := tidy(factor)) != factor:
                factor = number_text
            if factor != ast.unparse(node):
                return _polynomial(tree(factor))
            total[(factor,)] = 1
    return {product: weight for product, weight in total.items() if weight}


def _format(polynomial: Polynomial) -> str:
    text = ""
    # Positive terms first, and the constant last.
    for product, weight in sorted(polynomial.items(), key=lambda term: (term[1] < 0, not term[0])):
        if weight:
            factors = [f"({factor})" for factor in product]
            factors = factors if abs(weight) == 1 and factors else [str(abs(weight)), *factors]
            text += ("-" if weight < 0 else "+" if text else "") + "*".join(factors)
    return ast.unparse(ast.parse(text or "0"))
