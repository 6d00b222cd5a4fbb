import sys
import types
from importlib.util import find_spec

import pytest

from magicc.dynamo import hooks, meter
from magicc.dynamo.probe import declared_hooks
from magicc.errors import CannotRunError


def library():
    class Tool:
        def method(self, number):
            return number + 1

        @staticmethod
        def static(number):
            return number + 2

    sys.modules["library"] = types.SimpleNamespace(Tool=Tool, __spec__=None)
    return Tool


def test_this_torch_has_every_hook():
    names = declared_hooks()
    assert meter.TRACE in names
    for name in names:
        if find_spec(name.partition(".")[0]):
            assert callable(getattr(*hooks.find(name))), name


def test_a_new_constant_is_discovered():
    known = set(declared_hooks())
    meter.NEW, meter._OPTIONAL, meter.WORDS = "torch.a:B.c", "torch.a:d", "not: a hook"
    assert set(declared_hooks()) - known == {"torch.a:B.c"}


@pytest.mark.parametrize("name", ["torch._dynamo.guards:Gone.method", "torch._gone:function"])
def test_an_absent_hook_is_named(name):
    with pytest.raises(CannotRunError, match=name.replace(":", ".")):
        hooks.wrap(name, print)


def test_methods_keep_their_binding():
    tool = library()
    for name in ("method", "static"):
        hooks.wrap(f"library:Tool.{name}", lambda original, *args: 10 * original(*args))
    assert (tool().method(1), tool().static(1), tool.static(1)) == (20, 30, 30)


def test_after_sees_the_result_and_leaves_it():
    tool, seen = library(), []
    hooks.after("library:Tool.method", seen.append)
    assert tool().method(number=4) == 5
    assert seen == [5]
