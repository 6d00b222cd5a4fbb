"""Integer expressions and conditions as canonical Python text. Only what passes a whitelist reaches `eval`."""

import ast
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from types import CodeType
from typing import Any

from magicc.errors import did_you_mean

MAX_LENGTH = 1000  # of an expression that a user wrote
MAX_EXPONENT = 64

USER_FUNCTIONS = {"min": min, "max": max, "abs": abs}
# torch's guards also round and divide; users' expressions stay in the integers.
FUNCTIONS: dict[str, Any] = USER_FUNCTIONS | {
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "float": float,
    "sqrt": math.sqrt,
    "log2": math.log2,
}
_USER_NODES = (
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.UnaryOp, ast.USub, ast.UAdd, ast.Not, ast.BoolOp, ast.And, ast.Or, ast.IfExp),
    *(ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
    *(ast.Name, ast.Load, ast.Constant, ast.Call),
)
_NODES = (*_USER_NODES, ast.Div, ast.BitAnd, ast.BitOr, ast.BitXor)
# Each product of factors with its coefficient. A factor is a name, or any text that is not a polynomial.
Polynomial = dict[tuple[str, ...], int]

_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"==": "==", "!=": "!=", "<=": ">=", ">=": "<="}
_INTEGER_CALLS = ("floor", "ceil", "trunc")
OPPOSITE: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
}


class ExpressionError(ValueError):
    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


def parse(text: str, names: Collection[str]) -> str:
    """Check an expression that a user wrote over `names`, and return its canonical text."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"an expression may have {MAX_LENGTH} characters; this one has {len(text)}")
    root = _read(" ".join(text.split()))
    for node in ast.walk(root):
        _check_user_node(node)
    _check(root)
    try:
        canonical = ast.unparse(root)
    except RecursionError:
        raise ExpressionError("the expression is nested too deeply", "write it with fewer operators") from None
    for name in sorted(names_in(canonical) - set(names)):
        known = f"the sizes are {', '.join(names)}" if names else "declare it under `sizes`"
        raise ExpressionError(f"`{name}` is not a size", did_you_mean(name, names) or known)
    return canonical


@lru_cache(maxsize=8192)
def tree(text: str) -> ast.expr:
    """The checked syntax tree. It is shared, so do not change it."""
    root = _read(text)
    _check(root)
    return root


@lru_cache(maxsize=8192)
def names_in(text: str) -> frozenset[str]:
    nodes = list(ast.walk(tree(text)))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in called)


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    return eval(_code(text), {"__builtins__": FUNCTIONS}, values)


def holds(condition: str, values: Mapping[str, Any]) -> bool:
    """Whether `condition` is true. As with a guard, one that cannot be computed is not."""
    try:
        return bool(evaluate(condition, values))
    except (ArithmeticError, ValueError):
        return False


@lru_cache(maxsize=8192)
def _code(text: str) -> CodeType:
    return compile(ast.Expression(tree(text)), "<expression>", "eval")


def _read(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        hint = "compare with `==`" if "=" in text else "write it as in Python, such as `2 * video + 1`"
        raise ExpressionError(f"`{text}` is not an expression", hint) from None


def _check(root: ast.expr) -> None:
    for node in ast.walk(root):
        if isinstance(node, ast.Call):
            allowed = isinstance(node.func, ast.Name) and node.func.id in FUNCTIONS
        elif isinstance(node, ast.Constant):
            allowed = isinstance(node.value, int | float)
        else:
            allowed = isinstance(node, _NODES)
        if not allowed:
            raise _not_allowed(node)


def _check_user_node(node: ast.AST) -> None:
    match node:
        case ast.BinOp(op=ast.Div()):
            raise ExpressionError("`/` does not give an integer", "divide with `//`")
        case ast.BinOp(op=ast.Pow(), left=base, right=ast.Constant(value=int(exponent))):
            if exponent > MAX_EXPONENT or any(isinstance(inner, ast.Pow) for inner in ast.walk(base)):
                raise ExpressionError(f"`{ast.unparse(node)}` is too large a power")
        case ast.BinOp(op=ast.Pow()):
            raise ExpressionError(f"the exponent in `{ast.unparse(node)}` must be a whole number")
        case ast.BinOp(op=ast.FloorDiv() | ast.Mod(), right=ast.Constant(value=0)):
            raise ExpressionError(f"`{ast.unparse(node)}` divides by zero")
        case ast.BinOp(op=operator) | ast.UnaryOp(op=operator) if not isinstance(operator, _USER_NODES):
            raise _not_allowed(node)
        case ast.Compare(ops=operators) if not all(isinstance(each, _USER_NODES) for each in operators):
            raise _not_allowed(node)
        case ast.Constant(value=value) if not isinstance(value, int):
            raise ExpressionError(f"`{ast.unparse(node)}` is not an integer")
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in USER_FUNCTIONS:
            if len(arguments) != 1 if name == "abs" else len(arguments) < 2:
                raise ExpressionError(f"`{ast.unparse(node)}` has the wrong number of arguments")
        case ast.Call():
            raise _not_allowed(node)
        case _ if not isinstance(node, _USER_NODES):
            raise _not_allowed(node)


def _not_allowed(node: ast.AST) -> ExpressionError:
    return ExpressionError(
        f"`{ast.unparse(node) or type(node).__name__}` is not allowed in an expression",
        "use sizes, integers, + - * // % **, comparisons, and, or, not, if-else, min, max and abs",
    )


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


def all_of(conditions: Iterable[str]) -> str:
    return _join("and", conditions, neutral="True", decisive="False")


def any_of(conditions: Iterable[str]) -> str:
    return _join("or", conditions, neutral="False", decisive="True")


def negate(condition: str) -> str:
    match tree(condition):
        case ast.Constant(value=value):
            return str(not value)
        case ast.Compare(left=left, ops=[operator], comparators=right):
            return ast.unparse(ast.Compare(left, [OPPOSITE[type(operator)]()], right))
        case other:
            return ast.unparse(ast.UnaryOp(ast.Not(), other))


def substitute(text: str, replacements: Mapping[str, str]) -> str:
    """Replace names with expressions, all at once."""

    class Replace(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return tree(replacements[node.id]) if node.id in replacements else node

    return ast.unparse(Replace().visit(ast.parse(text, mode="eval")))


def _join(word: str, conditions: Iterable[str], neutral: str, decisive: str) -> str:
    parts = [part for part in dict.fromkeys(conditions) if part != neutral]
    if decisive in parts:
        return decisive
    if len(parts) < 2:
        return parts[0] if parts else neutral
    return f" {word} ".join(f"({part})" if _needs_brackets(tree(part), word) else part for part in parts)


def _needs_brackets(node: ast.expr, word: str) -> bool:
    if isinstance(node, ast.BoolOp):
        return isinstance(node.op, ast.And) != (word == "and")
    return isinstance(node, ast.IfExp)
