import sys
import types

import pytest
import torch

from magicc.dynamo.frames import watch_frames
from magicc.dynamo.meter import Meter
from magicc.dynamo.patches import OPTIONAL, Patch, Patchable, directly
from magicc.dynamo.regions import watch_regions
from magicc.errors import CannotRunError


def library():
    class Tool:
        def method(self, number):
            return number + 1

        @staticmethod
        def static(number):
            return number + 2

    class Heir(Tool):
        pass

    sys.modules["library"] = types.SimpleNamespace(Tool=Tool, Heir=Heir, __spec__=None)
    return Tool, Heir


def undo_all():
    for patch in Patch:
        patch.undo()


def tenfold(original, *args):
    return 10 * original(*args)


def negated(original, *args):
    return -original(*args)


def test_this_torch_has_every_row():
    rows = [patch for patch in Patch if patch.applies]
    assert Patch.TRACE in rows
    for patch in rows:
        assert patch.find() is not None, patch


@pytest.mark.parametrize("target", ["torch._dynamo.guards:Gone.method", "torch._gone:function"])
def test_an_absent_target_is_named_unless_it_is_optional(target):
    with pytest.raises(CannotRunError, match=f"{target.replace(':', '.')}, which magicc needs to test"):
        Patchable(target, "to test").listen(print)
    Patchable(target, "to test", OPTIONAL).listen(print)


def test_methods_keep_their_binding():
    tool, _ = library()
    for name in ("method", "static"):
        Patchable(f"library:Tool.{name}", "").listen(tenfold)
    assert (tool().method(1), tool().static(1), tool.static(1)) == (20, 30, 30)


@pytest.mark.parametrize("name", ["method", "static"])
@pytest.mark.parametrize("owner", ["Tool", "Heir"])
def test_a_target_is_replaced_once_and_put_back_after_its_last_listener(owner, name):
    tool, heir = library()
    before, result = (dict(vars(tool)), dict(vars(heir))), getattr(heir(), name)(1)
    patch = Patchable(f"library:{owner}.{name}", "")
    with patch.listening(tenfold):
        placed = patch.find()
        patch.listen(tenfold)
        with patch.listening(negated):
            assert patch.find() is placed and getattr(heir(), name)(1) == -10 * result
        assert getattr(heir(), name)(1) == 10 * result
    assert (dict(vars(tool)), dict(vars(heir))) == before


def test_a_later_patch_of_the_programs_is_left_in_place():
    tool, _ = library()
    patch = Patchable("library:Tool.method", "")
    with patch.listening(tenfold):
        ours = tool.method
        tool.method = lambda self, number: ours(self, number) + 100
    assert tool().method(1) == 102
    patch.listen(negated)
    assert tool().method(1) == 98


def test_a_patch_can_wait_for_the_import(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text("def one():\n    return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    Patchable("late:one", "").listen(tenfold, directly)
    assert "late" not in sys.modules
    assert __import__("late").one() == 10


@pytest.mark.parametrize(("release", "target"), [("2.9.1", None), ("2.13.0+cpu", "a:old"), ("2.17.0.dev1", "a:new")])
def test_a_row_can_follow_a_rename(release, target, monkeypatch):
    monkeypatch.setattr(torch, "__version__", release)
    assert Patchable({"2.17": "a:new", "2.11": "a:old"}, "").target == target


def test_undoing_leaves_torch_as_it_was():
    undo_all()
    before = {patch: patch.find() for patch in Patch if patch.applies}
    meter = Meter()
    watch_frames(print)
    watch_regions(print)
    assert torch.compile is not before[Patch.COMPILE]
    undo_all()
    assert {patch: patch.find() for patch in before} == before
    torch.compile(torch.sin, backend="eager")(torch.zeros(1))
    assert meter.counts().traces == 0
