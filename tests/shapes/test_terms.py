import pytest
import z3

from magicc.shapes.expr import evaluate
from magicc.shapes.search import Terms


@pytest.mark.parametrize("rounding", ["floor", "ceil", "trunc"])
@pytest.mark.parametrize("factor", [1.5, 0.7, 1.1, 0.29, 1 / 3])
def test_a_scaled_size_rounds_as_pythons_floats_do(rounding, factor):
    text, terms = f"{rounding}({factor} * float(n))", Terms(z3.Context())
    sizes = [*range(-12, 13), *range(20, 400, 10), 2**20 * 30, 10**9]
    solved = [z3.substitute(terms.number(text), (terms.number("n"), z3.simplify(terms.number(str(n))))) for n in sizes]
    assert [z3.simplify(each).as_long() for each in solved] == [evaluate(text, {"n": n}) for n in sizes]
