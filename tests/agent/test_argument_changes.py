from types import SimpleNamespace

import pytest
import torch
from judging import judged
from kit import codes

from magicc.explain.guards.inspection import Questions, inspect_guards


def difference(compiled, eager, make):
    fault = judged(lambda x: (compiled(x), 1)[1], lambda x: (eager(x), 1)[1], make).fault
    return fault and f"{fault.name}: {fault.message}"


def nothing(_):
    pass


def ones():
    return torch.ones(2, 3)


def cache():
    return SimpleNamespace(keys=torch.ones(2), layers=[], seen=2)


def append(value):
    return lambda held: setattr(held, "keys", torch.cat([held.keys, torch.tensor([value])]))


@pytest.mark.parametrize(
    ("compiled", "eager", "make", "expected"),
    [
        (lambda x: x.add_(1), nothing, ones, "wrong value: only the compiled model changes an argument: 6 of 6"),
        (lambda x: x.data[0].zero_(), nothing, ones, "3 of 6 elements of args[0] differ"),  # no version counts it
        (lambda x: x.t_(), nothing, ones, "args[0] has shape [3, 2]"),
        (nothing, lambda x: x.add_(1), ones, "wrong value: 6 of 6"),
        (append(1.0), append(2.0), cache, "1 of 3 elements of args[0].keys differ"),
        (nothing, append(2.0), cache, "args[0].keys has shape [2], eager gives [3]"),
        (lambda held: (held.keys.zero_(), append(2.0)(held)), append(2.0), cache, "args[0].keys"),
        (nothing, lambda held: held.layers.append(ones()), cache, "args[0].layers[0] is None"),
        (nothing, lambda held: setattr(held, "seen", 3), cache, "args[0].seen is 2, eager gives 3"),
    ],
)
def test_a_change_that_one_side_lacks_is_a_wrong_result(compiled, eager, make, expected):
    assert expected in difference(compiled, eager, make)


@pytest.mark.parametrize(
    ("compiled", "eager", "make"),
    [
        (lambda x: x.data.add_(1), lambda x: x.add_(1), ones),
        (lambda x: x.copy_(x.clone()), nothing, lambda: torch.randn(3)),  # as with torch.empty, no two are equal
        (nothing, nothing, lambda: torch.full((), torch.nan).expand(10**6, 10**6)),
        (lambda held: setattr(held, "keys", torch.ones(4)[:3]), append(1.0), cache),
        (lambda held: setattr(held, "keys", held.keys.clone()), nothing, cache),
    ],
)
def test_only_values_count(compiled, eager, make):
    assert difference(compiled, eager, make) is None


def test_a_backend_that_scribbles_on_its_input_is_found(project, options):
    source = """
        def scribbling(graph, _):
            def run(*inputs):
                outputs = graph(*inputs)
                inputs[-1].data.zero_()
                return outputs
            return run

        def build():
            return torch.compile(lambda x: x.sin(), backend=scribbling)
    """
    report = inspect_guards(project(source, "inputs: [{shape: [4]}]\ncompile: false"), Questions(), options)
    assert codes(report) == ["mismatch"] and "changes an argument" in report.findings[0].seen
    assert "copy" in report.findings[0].fix
