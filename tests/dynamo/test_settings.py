from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from magicc.dynamo import names
from magicc.dynamo.settings import apply_setting, has_setting, read_setting
from magicc.errors import InputError


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("torch._dynamo.config.recompile_limit", 77),
        ("torch._inductor.config.cpp.min_chunk_size", 77),
        ("torch.fx.experimental._config.backed_size_oblivious", True),
    ],
)
def test_a_setting_reaches_other_threads(name, value):
    with ThreadPoolExecutor(1) as older_thread:
        assert older_thread.submit(read_setting, name).result() != value
        apply_setting(name, value)
        assert older_thread.submit(read_setting, name).result() == value
    assert read_setting(name) == value


def test_a_setter_is_called():
    apply_setting("torch.set_default_dtype", "float64")
    assert torch.ones(1).dtype == torch.float64


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("torch._dynamo.config.recompile_limt", "recompile_limit"),
        ("torch._inductor.config.cpp.min_chunk_sise", "min_chunk_size"),
    ],
)
def test_a_misspelt_setting_gets_a_suggestion(name, meant):
    assert not has_setting(name)
    with pytest.raises(InputError) as caught:
        apply_setting(name, 1)
    assert meant in caught.value.hint


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("torch._dynamo.config.specialize_float", "false", "is a flag"),
        ("torch._dynamo.config.recompile_limit", "many", "is a number"),
        ("torch.set_num_threads", "many", "refuses"),
        ("torch.manual_seed", 1, "not a setting"),
    ],
)
def test_a_mistyped_setting_is_refused(name, value, complaint):
    before = read_setting(name)
    with pytest.raises(InputError, match=complaint):
        apply_setting(name, value)
    assert read_setting(name) == before


def test_this_torch_has_each_private_setting_that_magicc_names():
    settings = [value for name, value in vars(names).items() if name.isupper() and not value.endswith(".")]
    assert len(settings) > 5
    assert [name for name in settings if not has_setting(name)] == []
