"""Parse and evaluate expressions. Nothing reaches `eval` before every node has passed the whitelist."""

import ast
import math
from collections.abc import Collection, Mapping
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
