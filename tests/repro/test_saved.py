import pytest
import torch

from magicc.agent.worker.inputs import load_arguments
from magicc.dynamo.queries import mark_dynamic, mark_unbacked, marks_of
from magicc.errors import InputError
from magicc.serve.saved import save_arguments


@pytest.fixture
def file(tmp_path):
    return tmp_path / "call.pt"


def layout(tensor):
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.requires_grad


def test_layout_aliasing_and_structure_survive(file):
    memory = torch.arange(24.0).view(4, 6)
    tensors = [memory.t(), memory[1:, ::2], memory[2].expand(3, 6), memory.view(torch.int32), memory[:0]]
    tensors += [torch.randn(3, dtype=torch.cfloat).conj(), torch.ones(2, dtype=torch.bfloat16, requires_grad=True)]
    save_arguments(file, tensors, tensors[1], file=(1, None, "a", {2: 0.5}, torch.half))
    loaded = load_arguments(file, "cpu")
    copies, again = loaded.args
    assert loaded.kwargs == {"file": (1, None, "a", {2: 0.5}, torch.half)}
    assert list(map(layout, copies)) == list(map(layout, tensors))
    assert all(map(torch.equal, copies, tensors))
    assert again is copies[1]
    copies[0].zero_()
    assert not any(copy.any() for copy in copies[:4])


def test_a_view_still_sends_its_gradient_to_its_base(file):
    weight = torch.nn.Parameter(torch.ones(4))
    save_arguments(file, weight[1::2], weight)
    view, base = load_arguments(file, "cpu").args
    view.sum().backward()
    assert isinstance(base, torch.nn.Parameter) and base.grad.tolist() == [0, 1, 0, 1]


def test_marks_survive(file):
    tensor = torch.ones(3, 4, 5)
    mark_dynamic(tensor, 0)
    mark_unbacked(tensor, 2)
    save_arguments(file, tensor)
    assert marks_of(load_arguments(file, "cpu").args[0]) == {"dynamic": [0], "unbacked": [2]}


def test_what_could_not_be_loaded_is_not_saved(file):
    with pytest.raises(InputError, match=r"kwargs\['cache'\]\[0\] is a range"):
        save_arguments(file, cache=[range(3)])
    assert not file.exists()


def test_loading_runs_no_code(file, tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    torch.save({"format": 1, "arguments": MakesAFile()}, file)
    with pytest.raises(InputError, match="could run code"):
        load_arguments(file, "cpu")
    assert not (tmp_path / "made").exists()


def test_a_cut_or_newer_file_is_refused(file):
    save_arguments(file, torch.ones(100))
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        load_arguments(file, "cpu")
    torch.save({"format": 2}, file)
    with pytest.raises(InputError, match="newer"):
        load_arguments(file, "cpu")


def test_a_fault_that_needs_values_and_aliasing(aliased_case, replay, tmp_path):
    report = replay(aliased_case(), export=tmp_path / "bug.py")
    assert report.exported.fails_alike
    assert report.reproduced and "1 of 16 elements" in report.failure.seen
    assert replay(aliased_case(peak=50.0)).verdict == "passes"
    assert replay(aliased_case(aliased=False)).verdict == "passes"
