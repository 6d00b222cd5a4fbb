from types import SimpleNamespace

import pytest

from magicc.prove.restart import restarts_for


def served(n, is_new, kernels=()):
    trace = SimpleNamespace(mode="inference", point={"n": n}, frames=[SimpleNamespace(kernels=kernels)])
    return SimpleNamespace(trace=trace, is_new=is_new)


@pytest.mark.parametrize(
    ("with_fallback", "expected"),
    [(False, [(1, "native"), (3, "native")]), (True, [(1, "native"), (3, "native"), (1, "cached")])],
)
def test_a_warm_restarts_with_new_graphs_and_with_launches_of_the_models_own_kernels(with_fallback, expected):
    traced = [served(1, True), served(2, False), served(3, False, kernels=("double",))]
    assert [(each.point["n"], each.highest_tier) for each in restarts_for(traced, with_fallback)] == expected
