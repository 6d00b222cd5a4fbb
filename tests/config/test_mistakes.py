"""Each mistake is reported at its line, with what was typed and a way out."""

import pytest

from magicc.config.load import load_config
from magicc.errors import InputError

# The config's last lines, with the mistake on the very last; a part of the message; a part of the hint.
MISTAKES = [
    ("devcie: cpu", "`devcie`", "`device`"),
    ("Device: cpu", "`Device`", "`device`"),
    ("device: gpu", "`gpu`", "`cuda`"),
    ("device: cpu\ndevice: cuda", "twice", "line 4"),
    ("dtype: bflaot16", "`bflaot16`", "`bfloat16`"),
    ("dtype: int8", "`int8`", "casts"),
    ("model: nett.py:build", "`nett.py`", "`net.py`"),
    ("model: net.py", "`net.py`", "`net.py:build`"),
    ("model:", "needs `model`", "model.py:build"),
    ("sizes:\n  n: 010", "`010`", "octal"),
    ("sizes:\n  n: 1:30", "`1:30`", "`1..30`"),
    ("sizes:\n  n: 0-64", "`0-64`", "`0..64`"),
    ("sizes:\n  n: 0...64", "`0...64`", "`0..64`"),
    ("sizes:\n  n: 0..1,024", "`1,024`", "commas"),
    ("sizes:\n  n: [1,024]", "`1,024`", "commas"),
    ("sizes:\n  n: [8, 1,500]", "`1,500`", "commas"),
    ("sizes:\n  n: {min: 0, max: 1,024}", "`1,024`", "commas"),
    ("sizes:\n  n: 1.5", "`1.5`", "64"),
    ("sizes:\n  n: -1..4", "`-1`", "0 or more"),
    ("sizes:\n  n: 9..4", "`9..4`", "low end"),
    ("sizes:\n  n: []", "empty", "list"),
    ("sizes:\n  n: [0..4]", "`0..4`", "brackets"),
    ("sizes:\n  n:", "empty", "value"),
    (f"sizes:\n  n: {2**62 + 1}", str(2**62 + 1), "less"),
    ("sizes:\n  n: {min: 0, max: 8, step: 0}", "`0`", "1 or more"),
    ("sizes: {n:4}", "`n:4`", "space"),
    ("sizes: {seq-len: 4}", "`seq-len`", "letters"),
    *[(f"sizes: {{{name}: 4}}", "reserved", f"{name}_size") for name in ("cp", "in", "floor", "true")],
    ("where:\n- n > 1\n- n % 8", "`n % 8`", ">="),
    ("where: n = 1", "`n = 1`", "=="),
    ("where: nn > 1", "`nn`", "`n`"),
    ("where: rank == 0", "`rank`", "context_parallel"),
    ("where: n > 1 && m > 1", "&&", "`and`"),
    ("where: " + "-" * 900 + "n > 0", "where", ""),
    ("context_parallel: {sizes: [0], over: n}", "`0`", "1 or more"),
    ("context_parallel: {sizes: 2k, over: n}", "`2k`", "1024"),
    ("context_parallel: {sizes: 2, over: [n, n]}", "twice", "one"),
    ("context_parallel: {sizes: 2, over: nn}", "`nn`", "`n`"),
    ("context_parallel: {sizes: 2}", "needs `over`", "[n, m]"),
    ("context_parallel: {sizes: 2, over: n, split: zig-zag}", "`zig-zag`", "`zigzag`"),
    ("first: {m: 2}", "`n`", "0..64"),
    ("first: {n: 65}", "`65`", "64"),
    ("first: {n: 1, cp: 1}", "context_parallel", "add"),
    ("where: n > 4\nfirst: {n: 1}", "`n > 4`", "where"),
    ("inputs: [{shap: [n]}]", "`shap`", "`shape`"),
    ("inputs: [{size: [n], dtype: half}]", "no `shape`", "shape"),
    ("inputs: [{shape: [n], dytpe: half}]", "`dytpe`", "`dtype`"),
    ("inputs: [{shape: [n > 1]}]", "`n > 1`", "where"),
    ("inputs: [{shape: [-1]}]", "`-1`", "declare a size"),
    ("inputs: [{shape: [n / 2]}]", "`n / 2`", "//"),
    ("inputs: [{shape: [1 // (1 - 1)]}]", "zero", "divisor"),
    ("inputs: [{shape: [10 ** 30]}]", "64 bits", "smaller"),
    ("inputs: [{shape: [min(n, m)]}]", "`min(n`", "quote"),
    ("inputs: [{shape: [n], values: 0..1, fill: 1}]", "both", "one"),
    ("inputs: [{shape: [n], values: 5..1}]", "`5..1`", "low end"),
    ("inputs: [{shape: [n], dtype: long, fill: 0.5}]", "`0.5`", "dtype"),
    ("inputs: [{shape: [n], dtype: long, requires_grad: true}]", "int64", "dtype"),
    ("inputs: [{shape: [n], unbacked: 1}]", "`1`", "0 to 0"),
    ("inputs: [{shape: [n], dynamic: true}]", "`true`", "[0]"),
    ("inputs: [causal]", "`causal`", "{constant: causal}"),
    ("compile: {full_graph: true}", "`full_graph`", "`fullgraph`"),
    ("compile: {dynamic: 1}", "`1`", "true"),
    ("compile: {mode: max-autotuned}", "`max-autotuned`", "`max-autotune`"),
    ("compile: {mode: default, options: {}}", "not both", "one"),
    ("settings: {dynamo.verbose: true}", "`dynamo.verbose`", "torch."),
    ("model_args: {seed: 007}", "`007`", "quote"),
    ("model_args: {length: 1:30}", "`1:30`", "base 60"),
    ("model_args: {limit: .inf}", "`.inf`", "JSON"),
    ("model_args: {a: !!python/name:len ''}", "!!python/name", "remove"),
    ("env: {A: }", "empty", '""'),
    ("modes: inference, train", "`inference, train`", "[inference, train]"),
    ("tolerance: {rtol: -1}", "`-1`", "exact"),
    ("tolerance: {rtol: 0,01}", "`0,01`", "commas"),
    ("max_graphs: 0", "`0`", "1 or more"),
    ("timeout: 0", "`0`", "seconds"),
    ("env:\n\tA: b", "not valid YAML", "tabs"),
    ("modes: [train", "not valid YAML", "unclosed"),
    ("device:\xa0cpu", "\\xa0", "plain space"),
    ("```", "not valid YAML", "Markdown"),
    ("device: *gone", "`*gone`", "`&gone`"),
    ("model_args: &a {b: *a}", "`*a`", "own use"),
    ("---\ndevice: cpu", "second document", "---"),
    ("device: cpu\x00", "\\x00", "UTF-8"),
]


@pytest.mark.parametrize(("lines", "message", "hint"), MISTAKES, ids=lambda text: ascii(text[:40]))
def test_mistake(refuse, small, lines, message, hint):
    text = small(lines)
    error = refuse(text)
    assert message in error.message
    assert hint in error.hint
    assert error.location.line == text.count("\n")
    assert error.location.text[:80] == lines.split("\n")[-1][:80]


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a\n", "words"])
def test_not_a_config(refuse, text):
    assert "magicc init" in refuse(text).hint


def test_another_encoding(refuse, small):
    error = refuse(small("# modèle").encode("cp1252"))
    assert (error.location.line, error.hint) == (4, "save the file as UTF-8")


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "magicc.yml").touch()
    with pytest.raises(InputError, match=r"did you mean `magicc\.yml`"):
        load_config(tmp_path / "magicc.yaml")


def test_a_path_that_cannot_be_read(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        load_config(tmp_path / ("x" * 5000))


def aliased(first: str, levels: int, wrap: str) -> str:
    lines = (f"x-{at + 1}: &a{at + 1} {wrap.replace('@', f'*a{at}')}\n" for at in range(levels))
    return f"x-0: &a0 {first}\n" + "".join(lines)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("#" * (2**20 + 1), id="size"),
        pytest.param("a: " + "[" * 100_000, id="nesting"),
        pytest.param(aliased("1", 40, "[@]"), id="nesting by aliases"),
        pytest.param(aliased("1", 20, "[@, @, @, @]"), id="many aliases"),
        pytest.param(aliased("{a: 1}", 12, "{<<: [@, @, @, @]}"), id="many merges"),
        pytest.param(aliased("x" * 100_000, 3, "[@, @, @, @]"), id="long aliases"),
    ],
)
def test_limits(refuse, text):
    assert "limit" in refuse(text).message
