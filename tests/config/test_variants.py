"""A file as people save and type it gives the same config as the clean one."""

import json

import pytest

from magicc.config.dump import to_document


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_marks_and_line_ends(load, full, encoding, newline):
    config = load(("\ufeff" + full.replace("\n", newline)).encode(encoding))
    assert config == load(full)
    assert config.places == load(full).places


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("0..4096", "0 .. 4k"),
        ("0..4096", "'0..4_096'"),
        ("0..4096", "{min: 0, max: 4K}"),
        ("max: 1000", "max: 1_007"),
        ("device: cpu", "device:\tCPU  # here"),
        ("bfloat16", "BF16"),
        ("bfloat16", "torch.bfloat16"),
        ("where:\n  - video", "where: video"),
        ("video + audio + text >= 64", ">\n    video+audio\n    +text>=64"),
        ("[train]", "Train"),
        ("unbacked: [0]", "unbacked: -2"),
        ("pins: off", "pins: false"),
        ("dynamic: true", "dynamic: On"),
        ("threads: 8", 'threads: "8"'),
        ("threads: 8", "threads: 8.0"),
        ("1.0e-3", "1E-3"),
        ("model: ", "---\nmodel: "),
        ("timeout: 60\n", "timeout: 60\n---\n"),
        ("compile: {dynamic: true,", "x-a: &a {dynamic: true, fullgraph: no}\ncompile: {<<: *a,"),
        ("compile: {dynamic: true,", "compile: {<<: [{dynamic: true}, {dynamic: false}],"),
    ],
)
def test_spellings(load, full, clean, typed):
    assert clean in full
    assert load(full.replace(clean, typed)) == load(full)


@pytest.mark.parametrize("layout", [{"indent": "\t"}, {"separators": (",", ":")}])
def test_json(load, full, layout):
    config = load(full, "env.MOOD=\U0001f600\\ud83d", "sizes.text=[0, 1, 500]")
    assert load(json.dumps({"$schema": "schema.json", **to_document(config)}, **layout)) == config
