import functools

import pytest
import torch

from magicc.dynamo.frames import watch_frames, watch_graph_runs
from magicc.dynamo.meter import Meter
from magicc.dynamo.pins import lift_recompile_limit, pin_dynamic_sources
from magicc.dynamo.settings import apply_setting

WRAPPER = "passing.<locals>.wrapper"


def passing(function):
    @functools.wraps(function)
    def wrapper(self, *args, **kwargs):
        return function(self, *args, **kwargs)

    return wrapper


class Tagger(torch.nn.Module):
    @passing
    def forward(self, x):
        return x.sin()


class Ranker(torch.nn.Module):
    @passing
    def forward(self, x):
        return x.cos()


class Heir(Tagger):
    pass


class Checkpointed(torch.nn.Module):
    def __call__(self, *args, **kwargs):
        return super().__call__(*args, **kwargs)

    def forward(self, x):
        return x.tan()


def traces(meter, model, shapes, **options):
    before, compiled = meter.counts().traces, torch.compile(model, backend="eager", **options)
    for shape in shapes:
        compiled(torch.ones(shape))
    return meter.counts().traces - before


@pytest.mark.parametrize("kind", [Tagger, Heir, Checkpointed])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_frame_has_the_name_and_line_of_the_users_forward(kind, in_place):
    seen, model = [], kind()
    watch_frames(lambda frame: seen.append(frame.name), drop_guards=False)
    compiled = model.compile(backend="eager") or model if in_place else torch.compile(model, backend="eager")
    compiled(torch.ones(3))
    line = getattr(kind.forward, "__wrapped__", kind.forward).__code__.co_firstlineno
    assert {(each.name, each.file, each.line) for each in seen} == {(f"{kind.__name__}.forward", __file__, line)}


def test_two_models_behind_one_decorator_have_their_own_pins():
    pin_dynamic_sources({"Tagger.forward": ["L['args'][0].size()[0]"]})
    pin_dynamic_sources({"Ranker.forward": ["L['args'][0].size()[1]"]})
    meter, taller, wider = Meter(), [[4, 3], [5, 3], [6, 3]], [[4, 3], [4, 5], [4, 6]]
    assert traces(meter, Tagger(), taller + wider) == 3
    assert traces(meter, Ranker(), wider) == 1


def test_two_models_behind_one_decorator_have_their_own_room():
    apply_setting("torch._dynamo.config.recompile_limit", 1)
    lift_recompile_limit(2)
    meter = Meter()
    assert [traces(meter, kind(), [[2], [3]], dynamic=False, fullgraph=True) for kind in (Tagger, Ranker)] == [2, 2]


def test_a_bundle_that_knows_a_frame_by_its_wrapper_keeps_its_pins_and_its_check():
    ran = []
    watch_graph_runs(ran.append)
    pin_dynamic_sources({WRAPPER: ["L['args'][0].size()[0]"]})
    pin_dynamic_sources({"Ranker.forward": []})
    meter, shapes = Meter(), [[4], [5], [6]]
    assert (traces(meter, Tagger(), shapes), traces(meter, Ranker(), shapes)) == (1, 3)
    assert WRAPPER in ran
