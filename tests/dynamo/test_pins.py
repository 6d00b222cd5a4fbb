import pytest
import torch

from magicc.dynamo.meter import Meter
from magicc.dynamo.pins import lift_recompile_limit, pin_dynamic_sources
from magicc.dynamo.settings import apply_setting, read_setting


def scale(x, factor):
    return x * factor


def traces(*calls, **options):
    meter, compiled = Meter(), torch.compile(scale, backend="eager", **options)
    for shape, factor in calls:
        assert torch.equal(compiled(torch.ones(shape), factor), torch.ones(shape) * factor)
    return meter.counts().traces


def test_the_limit_is_lifted_and_never_lowered():
    apply_setting("torch._dynamo.config.recompile_limit", 1)
    lift_recompile_limit(3)
    lift_recompile_limit(2)
    assert read_setting("torch._dynamo.config.recompile_limit") == 3
    assert traces(*(([size], 2) for size in (2, 3, 4)), dynamic=False, fullgraph=True) == 3


@pytest.mark.parametrize(("frame", "expected"), [("scale", 1), ("another_frame", 2)])
def test_pinned_sources_are_dynamic_from_the_first_call(frame, expected):
    pin_dynamic_sources({frame: ["L['x'].size()[0]", "L['factor']"]})
    assert traces(([4, 3], 5), ([6, 3], 7), ([8, 3], 9)) == expected


def test_earlier_calls_make_nothing_else_dynamic():
    pin_dynamic_sources({"scale": ["L['x'].size()[0]"]})
    assert traces(([9, 3], 2), ([9, 4], 2), ([9, 5], 2)) == 3
