"""Integer expressions and conditions, held as canonical Python text."""

from magicc.shapes.expr.build import all_of, any_of, negate, substitute
from magicc.shapes.expr.syntax import ExpressionError, evaluate, holds, names_in, parse
from magicc.shapes.expr.tidy import comparisons, conjuncts, fixed_value, tidy

__all__ = [
    "ExpressionError",
    "all_of",
    "any_of",
    "comparisons",
    "conjuncts",
    "evaluate",
    "fixed_value",
    "holds",
    "names_in",
    "negate",
    "parse",
    "substitute",
    "tidy",
]
