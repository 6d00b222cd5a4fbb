"""Make expressions out of others."""

import ast
from collections.abc import Iterable, Mapping

from magicc.shapes.expr.syntax import tree

OPPOSITE: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
}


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
