"""Integer expressions and conditions, held as canonical Python text."""

from magicc.expr.build import all_of, any_of, negate, substitute
from magicc.expr.syntax import ExpressionError, evaluate, holds, names_in, parse
from magicc.expr.tidy import comparisons, conjuncts, fixed_value, tidy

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
