"""Expressions and `LOW..HIGH` ranges in a config."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress

from magicc.config.document import Node, Scalar, spelling
from magicc.config.document.problems import clip, quote
from magicc.shapes.expr import ExpressionError, evaluate, names_in, parse
from magicc.shapes.expr.syntax import MAX_LENGTH, tree


def read_expression(node: Node, names: Sequence[str]) -> str:
    typed = node.string("an expression")
    if hint := spelling.doubt(typed):
        raise node.error(f"{node.shown} in {node.subject} is ambiguous", hint)
    try:
        return _canonical(typed, names)
    except ExpressionError as error:
        message, hint = error.message, _hint(typed, names, error)
    except RecursionError:
        message, hint = "it is nested too deeply", "write a shorter expression"
    value = "" if quote(typed) in message else f" is {quote(typed)}"
    raise node.error(f"{node.subject}{value}: {clip(message, 200)}", hint)


def read_condition(node: Node, names: Sequence[str]) -> str:
    if isinstance(node, Scalar) and node.text.lower() in ("true", "false"):
        return str(node.boolean())
    text = read_expression(node, names)
    if not all(_outcomes(tree(text))):
        raise node.must_be("a condition", f"compare it with something, as in {quote(f'{text} >= 1')}")
    return text


def read_guard_input(node: Node, names: Sequence[str]) -> str:
    text = read_expression(node, names)
    if any(_outcomes(tree(text))):
        raise node.must_be("a number, not a condition", "conditions go under `where`")
    return text


def fixed_value(node: Node, text: str) -> int | None:
    """The value of an expression that uses no size."""
    if names_in(text):
        return None
    try:
        value = int(evaluate(text, {}))
    except ArithmeticError:
        raise node.error(f"{node.shown} in {node.subject} divides by zero", "change the divisor") from None
    if not -(2**63) <= value < 2**63:
        raise node.error(f"{node.shown} in {node.subject} does not fit in 64 bits", "use a smaller number")
    return value


def read_bounds(node: Node) -> tuple[Node, Node]:
    """The two ends of `LOW..HIGH`."""
    text = node.string("LOW..HIGH")
    ends = [end.strip() for end in text.split("..")]
    if len(ends) != 2 or not all(ends) or "..." in text:
        numbers = re.findall(r"\w+", text.replace(" to ", " ")) if len(text) < MAX_LENGTH else []
        example = "..".join(numbers) if len(numbers) == 2 else "0..64"
        raise node.must_be("LOW..HIGH", f"write a range like {quote(example)}; both ends are included")
    low, high = (Scalar(end, True, location=node.location, key=node.key) for end in ends)
    return low, high


def _outcomes(node: ast.expr) -> list[bool]:
    """For each branch of the expression, whether it gives a truth value and not a number."""
    match node:
        case ast.IfExp(body=body, orelse=otherwise):
            return _outcomes(body) + _outcomes(otherwise)
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Constant(value=bool()):
            return [True]
    return [False]


def _canonical(typed: str, names: Sequence[str]) -> str:
    # Parsed twice, since a bundle's config is read back from the canonical text, which may pass the length limit.
    return parse(parse(spelling.expand_units(typed), names), names)


def _hint(typed: str, names: Sequence[str], error: ExpressionError) -> str:
    if typed.count("(") > typed.count(")"):
        return 'close the bracket; inside [...] or {...}, quote an expression that has a comma: "min(a, b)"'
    with suppress(ExpressionError, RecursionError):
        _canonical(typed, [*names, "cp", "rank"])
        return "`cp` and `rank` need a `context_parallel` section"
    if ".." in typed:
        return "declare the range under `sizes`, and use its name here"
    if "&&" in typed or "||" in typed:
        return "join conditions with `and` and `or`"
    return error.hint or "use sizes, whole numbers, + - * // %, small powers, min(a, b), max(a, b) and abs(a)"
