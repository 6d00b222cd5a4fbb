import pytest

from magicc.config.records import ConstantInput
from magicc.location import Location


@pytest.mark.parametrize(
    ("override", "before", "after"),
    [
        ("compile.backend=aot_eager", "fullgraph: true", "fullgraph: true, backend: aot_eager"),
        ("compile.options.a.b=1", "fullgraph: true", "fullgraph: true, options: {a.b: 1}"),
        ("sizes.video=0..200", "0..4096", "0..200"),
        ("sizes.audio.max=64", "max: 1000", "max: 64"),
        ("model_args.layers=2", "layers: 8", "layers: 2"),
        ("inputs.0.dtype=fp16", "unbacked", "dtype: half, unbacked"),
        ("first={video: 64, audio: 0, text: 0}", "video: 128", "video: 64"),
        ("first.video=300", "video: 128", "video: 300"),
        ("settings.torch.a.b=true", "limit: 16", "limit: 16\n  torch.a.b: true"),
        ("env.A.B=010", "close", "close, A.B: 010"),
        ("env.A=", "close", "close, A: ''"),
        ("where.1=video >= 1", ">= 64", ">= 64\n  - video >= 1"),
        ("where.0=null", "  - video + audio + text >= 64\n", ""),
        ("threads=null", "threads: 8\n", ""),
        ("model_args.layers=null", "layers: 8, ", ""),
        ("env.OMP_PROC_BIND=null", "OMP_PROC_BIND: close", ""),
    ],
)
def test_an_override_is_an_edit(load, full, override, before, after):
    assert before in full
    assert load(full, override) == load(full.replace(before, after))


@pytest.mark.parametrize(
    ("written", "override", "meant"),
    [
        ("", "compile.dynamic=true", "compile: {dynamic: true}"),
        ("compile: true", "compile.dynamic=true", "compile: {dynamic: true}"),
        ("", "where.0=n > 1", "where: [n > 1]"),
        ("where: n > 1", "where.1=n < 9", "where: [n > 1, n < 9]"),
        ("inputs: {shape: n}", "inputs.0.shape.1=m", "inputs: [{shape: [n, m]}]"),
        ("", "first.n=null", ""),
    ],
)
def test_short_forms_can_be_overridden(load, small, written, override, meant):
    assert load(small(written), override) == load(small(meant))


def test_the_last_override_wins(load, full):
    assert load(full, "threads=null", "threads=1", "threads=2").threads == 2


def test_a_null_argument_keeps_its_position(load, full):
    assert load(full, "inputs.0=null").inputs.items[0] == ConstantInput(None)


def test_anchors_do_not_carry_an_override(load, small):
    text = small("inputs: {a: &t {shape: [n]}, b: *t, c: {<<: *t}}")
    inputs = load(text, "inputs.a.shape.0=m", "inputs.b.dtype=half").inputs.items.values()
    assert [(*each.shape, each.dtype) for each in inputs] == [
        ("m", "float32"),
        ("n", "float16"),
        ("n", "float32"),
    ]


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("threads", "compile.backend=eager"),
        ("threads=", "threads=null"),
        ("compile..mode=a", "compile.backend=eager"),
        ("compil.backend=eager", "`compile`"),
        ("frist=null", "`first`"),
        ("model=null", "model.py:build"),
        ("sizes.vidoe=0..8", "`video`"),
        ("sizes.video.max=8", "sizes.video=..."),
        ("sizes.video=0-8", "0..8"),
        ("inputs.5.dtype=half", "0 to 1"),
        ("first={video: 1", "bracket"),
        ("first.rank=2", "1"),
        ("env.A=\udcff", "UTF-8"),
        ("model_args" + ".a" * 2000 + "=1", "flatten"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_mistake_is_placed_at_the_flag(refuse, full, override, hint):
    error = refuse(full, override)
    assert error.location == Location(f"--set {override}")
    assert hint in error.hint
