import json

import pytest
import torch

from magicc.dynamo import places
from magicc.dynamo.frames import watch_frames


def test_only_the_users_and_libraries_files_are_model_code():
    generated = f"/tmp/cache/ab/c{'a' * 51}.py"
    assert not any(map(places.is_model_code, [torch.nn.__file__, places.__file__, json.__file__, generated]))
    assert places.is_model_code(__file__)
    assert places.is_model_code("/env/site-packages/transformers/bert.py")


def test_a_library_in_a_folder_of_the_path_is_installed_and_the_users_files_beside_it_are_not(tmp_path, monkeypatch):
    (tmp_path / "z3-4.dist-info").mkdir()
    (tmp_path / "z3-4.dist-info/RECORD").write_text("z3/z3core.py,sha256=a,1\r\nsix.py,,\r\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = [places.is_installed(str(tmp_path / name)) for name in ("z3/z3.py", "six.py", "serve.py", "app/z3.py")]
    assert found == [True, True, False, False]


def test_the_users_frame_wins_over_a_librarys():
    frames = [("/app/model.py", 3), ("/env/site-packages/transformers/bert.py", 9), (torch.__file__, 1)]
    assert places.innermost(frames).line == 3
    assert places.innermost(frames[1:]).line == 9
    assert places.innermost(frames[2:]) is None


def test_a_guard_added_inside_torch_names_the_users_line():
    def model(x, y):
        x = x + 1
        return torch.nn.functional.linear(x, y)

    found = []
    places.mark_guards()
    watch_frames(lambda frame: found.extend(frame.shape_guards()), drop_guards=False)
    torch.compile(lambda x, y: model(x[:, 1:], y), backend="eager", dynamic=True)(torch.ones(3, 6), torch.ones(4, 5))
    [equality] = [guard for guard in found if "L['x'].size()[1]" in guard.code and "L['y'].size()[1]" in guard.code]
    assert equality.location.text == "return torch.nn.functional.linear(x, y)"


def test_a_compile_error_names_the_users_line():
    def model(x):
        x = x + 1
        return x.view(7)

    with pytest.raises(Exception, match="7") as caught:
        torch.compile(model, backend="eager", fullgraph=True)(torch.ones(3))
    assert places.of_error(caught.value).text == "return x.view(7)"
