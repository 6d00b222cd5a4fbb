"""Integer expressions and conditions, held as canonical Python text."""

from magicc.expr.build import all_of, any_of, negate, substitute
from magicc.expr.syntax import ExpressionError, evaluate, holds, names_in, parse

__all__ = [
    "ExpressionError",
    "all_of",
    "any_of",
    "evaluate",
    "holds",
    "names_in",
    "negate",
    "parse",
    "substitute",
]
