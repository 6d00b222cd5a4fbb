import pytest
import torch

from magicc.dynamo import queries
from magicc.dynamo.frames import watch_frames
from magicc.dynamo.settings import apply_setting


class Scale(torch.nn.Module):
    def forward(self, x):
        return x * 2


def test_marks_are_read_back():
    tensor = torch.ones(2, 3, 4)
    assert queries.marks_of(tensor) == {}
    queries.mark_dynamic(tensor, 0)
    queries.mark_unbacked(tensor, 2)
    assert queries.marks_of(tensor) == {"dynamic": [0], "unbacked": [2]}


def test_a_write_through_a_view_is_counted():
    tensor = torch.ones(3)
    before = queries.write_count(tensor)
    tensor[1:].add_(1)
    assert queries.write_count(tensor) > before
    with torch.inference_mode():
        assert queries.write_count(torch.ones(3)) == 0


@pytest.mark.parametrize("model", [Scale(), torch.nn.ReLU(), lambda x: x * 2], ids=["own", "torch's", "function"])
def test_the_first_frame_compiled_is_an_entry(model):
    codes = []
    watch_frames(lambda frame: codes.append(frame.code), drop_guards=False)
    compiled = torch.compile(model, backend="eager")
    compiled(torch.ones(3))
    assert codes[0] in queries.entry_codes(model) & queries.entry_codes(compiled)


def test_a_backends_error_is_told_from_a_graphs():
    def refuse(*_):
        raise KeyError("refused")

    with pytest.raises(Exception, match="refused") as compiling:
        torch.compile(Scale(), backend=refuse)(torch.ones(3))
    assert queries.is_compile_error(compiling.value)
    assert type(queries.root_cause(compiling.value)) is KeyError
    with pytest.raises(KeyError) as running:
        torch.compile(Scale(), backend=lambda *_: refuse)(torch.ones(3))
    assert not queries.is_compile_error(running.value)


def test_an_absent_compiler_is_noticed():
    assert queries.has_cpp_compiler()
    apply_setting("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    assert not queries.has_cpp_compiler()
