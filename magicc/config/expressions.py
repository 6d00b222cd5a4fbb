"""Expressions, `LOW..HIGH` ranges and points such as `--first a=1,b=2`."""

import ast
import re
from bisect import bisect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from magicc.config.nodes import MappingNode, Node, Scalar, clip, doubt, expand_units, problem, quote
from magicc.config.parse import from_text
from magicc.config.records import Config, Point, Size
from magicc.location import Location
from magicc.shapes.expr import MAX_LENGTH, ExpressionError, evaluate, holds, names_in, parse, tree


def read_expression(node: Node, names: Sequence[str]) -> str:
    typed = node.string("an expression")
    if hint := doubt(typed):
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
    return parse(parse(expand_units(typed), names), names)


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


def parse_point(text: str, config: Config, flag: str) -> Point:
    """Read `a=1,b=2`, or `{a: 1, b: 2}`, as given to `flag`."""
    place = Location(f"{flag} {text}")
    if text.lstrip().startswith("{"):
        return read_point(replace(from_text(text, place.file), key=flag), config)
    nodes: dict[str, Node] = {}
    # Spaces separate too, so that a witness can be pasted as it was printed.
    for part in re.findall(r"[^\s,]+(?:,[0-9]+\b)*", "=".join(side.strip() for side in text.split("="))):
        name, equals, value = part.partition("=")
        if not (name and equals):
            raise problem(place, f"{quote(part)} is not NAME=VALUE", f"write it like `{flag} a=1,b=2`")
        if name in nodes:
            raise problem(place, f"{quote(name)} appears twice", "keep one")
        nodes[name] = Scalar(value, location=place)
    return read_point(MappingNode(nodes, location=place, key=flag), config)


def read_point(node: Node, config: Config) -> Point:
    parallel = config.context_parallel
    if not parallel:
        for name, entry in node.entries().items():
            if name in ("cp", "rank"):
                raise entry.error(f"`{name}` needs a `context_parallel` section", "add one, or remove this")
    fields = node.fields([*(size.name for size in config.sizes), *(("cp", "rank") if parallel else ())])
    if missing := [size for size in config.sizes if size.name not in fields and size.low < size.high]:
        names = ", ".join(quote(size.name) for size in missing)
        hint = f"name every size that varies; {quote(missing[0].name)} is {_describe(missing[0])}"
        raise node.error(f"{node.subject} has no value for {names}", hint)
    point = {size.name: _value(fields.get(size.name), size) for size in config.sizes}
    if parallel:
        degrees = Size("cp", parallel.sizes[0], parallel.sizes[-1], listed=parallel.sizes)
        point["cp"] = _value(fields.get("cp"), degrees)
        point["rank"] = _value(fields.get("rank"), Size("rank", 0, point["cp"] - 1))
    for condition in config.where:
        if not holds(condition, point):
            values = " ".join(f"{name}={value}" for name, value in point.items())
            message = f"{node.subject} ({values}) does not satisfy {quote(condition)}"
            raise node.error(message, "choose values that meet every `where` condition")
    return point


def _value(node: Node | None, size: Size) -> int:
    if node is None:
        return size.low
    value = node.integer(0)
    if value not in size.values:
        nearest = size.values[max(bisect(size.values, value) - 1, 0)]
        raise node.must_be(_describe(size), f"use a declared value, such as {nearest}")
    return value


def _describe(size: Size) -> str:
    if size.low == size.high:
        return str(size.low)
    if size.listed:
        return f"one of {clip(', '.join(map(str, size.listed)))}"
    return f"in {size.low}..{size.high}" + (f" in steps of {size.step}" if size.step > 1 else "")
