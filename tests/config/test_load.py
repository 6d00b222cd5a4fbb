import subprocess
import sys

import pytest

from magicc.config.load import from_node, load_config
from magicc.config.parse import read_file
from magicc.config.records import (
    Config,
    ConstantInput,
    ContextParallel,
    IntInput,
    ListInput,
    MappingInput,
    Reference,
    Size,
    TensorInput,
    Tolerance,
)
from magicc.location import Location


def test_every_key(load, full, folder):
    local_sizes = ListInput((IntInput("video"), IntInput("audio"), IntInput("text")))
    assert load(full) == Config(
        folder=str(folder),
        model=Reference("net.py", "build"),
        model_args={"layers": 8, "rate": 1e-4},
        device="cpu",
        dtype="bfloat16",
        sizes=(Size("video", 0, 4096), Size("audio", 0, 1000, 8), Size("text", 0, 256, listed=(0, 77, 256))),
        where=("video + audio + text >= 64",),
        context_parallel=ContextParallel((2, 4), ("video", "audio", "text"), "zigzag"),
        first={"video": 128, "audio": 0, "text": 0, "cp": 2, "rank": 0},
        inputs=ListInput((TensorInput(("video + audio + text", "512"), "bfloat16", unbacked=(0,)), local_sizes)),
        compile={"dynamic": True, "fullgraph": True},
        guards="dropped",
        modes=("train",),
        threads=8,
        settings={"torch._dynamo.config.recompile_limit": 16},
        env={"OMP_PROC_BIND": "close"},
        tolerance=Tolerance(rtol=1e-3),
        pins="off",
        max_graphs=10,
        timeout=60.0,
    )


def test_only_model_and_inputs_are_needed(load, folder):
    expected = Config(str(folder), Reference("pkg.nets", "Net.small"), Reference("net.py", "inputs"))
    assert load("model: pkg.nets:Net.small\ninputs: net.py:inputs\nwhere:\n") == expected


def test_places(load, full, folder):
    places = load(full).places
    lines = {
        "sizes": 5,
        "sizes.audio": 7,
        "where.0": 10,
        "inputs.1": 18,
        "compile.dynamic": 19,
        "settings.torch._dynamo.config.recompile_limit": 24,
    }
    assert {key: places[key].line for key in lines} == lines
    assert places[""] == Location(str(folder / "magicc.yaml"))
    assert places["sizes.video"].text == "  video: 0..4096"


def test_a_single_item_has_the_place_of_a_first_item(load, small):
    assert {"where.0", "inputs.0"} <= set(load(small("where: n > 1\ninputs: {shape: [n]}")).places)


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("7", Size("n", 7, 7)),
        ("[7]", Size("n", 7, 7)),
        ("1k..1M", Size("n", 1024, 2**20)),
        ("{min: 1, max: 20, step: 8}", Size("n", 1, 17, 8)),
        ("{min: 1, max: 5, step: 8}", Size("n", 1, 1)),
        ("[8, 2, 8]", Size("n", 2, 8, listed=(2, 8))),
        ("[64,128,256]", Size("n", 64, 256, listed=(64, 128, 256))),
        (f"0..{2**62}", Size("n", 0, 2**62)),
    ],
)
def test_sizes(load, small, typed, size):
    assert load(small(f"sizes: {{n: {typed}}}")).sizes == (size,)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("2*n+4k", IntInput("2 * n + 4096")),
        ("-3", IntInput("-3")),
        ("on", ConstantInput(True)),
        ("null", ConstantInput(None)),
        ("1e-3", ConstantInput(0.001)),
        ("{constant: mean}", ConstantInput("mean")),
        ("{constant: 3}", IntInput("3")),
        ("{keys: n, values: m}", MappingInput({"keys": IntInput("n"), "values": IntInput("m")})),
        ("{shape: []}", TensorInput(())),
        ("{shape: n, values: 0..n-1}", TensorInput(("n",), "int64", values=("0", "n - 1"))),
        ("{shape: [n, m], dynamic: [-1, 1, 0]}", TensorInput(("n", "m"), dynamic=(0, 1))),
        ("{shape: ['max(n, 1)'], fill: n}", TensorInput(("max(n, 1)",), fill="n")),
        ("{shape: [n], fill: -inf}", TensorInput(("n",), fill=float("-inf"))),
        ("{shape: [n], dtype: half, requires_grad: yes}", TensorInput(("n",), "float16", requires_grad=True)),
    ],
)
def test_inputs(load, small, typed, expected):
    assert load(small(f"inputs:\n- {typed}")).inputs == ListInput((expected,))


def test_casting_the_model_leaves_token_ids_alone(load, small):
    inputs = load(small("dtype: bf16\ninputs: {x: {shape: [n]}, ids: {shape: [n], values: 0..9}}")).inputs
    assert [(name, each.dtype) for name, each in inputs.items.items()] == [
        ("x", "bfloat16"),
        ("ids", "int64"),
    ]


def test_yaml_booleans_can_name_sizes(load, small):
    config = load(small("sizes: {y: 1..2, on: 1..2}\nfirst: {on: 2, y: 1}\ninputs: [y, on, off]"))
    assert list(config.first.items()) == [("y", 1), ("on", 2)]
    assert config.inputs.items == (IntInput("y"), IntInput("on"), ConstantInput(False))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("true", {}),
        ("no", None),
        ("{dynamic: None, mode: max_autotune}", {"mode": "max-autotune"}),
        ("{backend: Mine, options: {a.b: 1}}", {"backend": "Mine", "options": {"a.b": 1}}),
    ],
)
def test_compile(load, small, typed, expected):
    assert load(small(f"compile: {typed}")).compile == expected


def test_free_form_values(load, small):
    config = load(small("model_args: {a: 2024-01-02, b: '1', c: [~, 4k], 3: !!str 5}\nenv: {A: 010, B: on}"))
    assert config.model_args == {"a": "2024-01-02", "b": "1", "c": [None, "4k"], "3": "5"}
    assert config.env == {"A": "010", "B": "on"}


def test_a_config_inside_another_document(load, small, folder):
    path = folder / "case.yaml"
    path.write_text("calls: []\nconfig:\n  model: net.py:build\n  sizes: {n: 0..64, m: 2}\n  inputs: [n]\n")
    config = from_node(read_file(path).fields(["calls", "config"])["config"], folder)
    assert config == load(small(""))
    assert config.places["inputs.0"].line == 5


def test_paths_start_from_the_config(tmp_path, monkeypatch):
    home = tmp_path / "mes modèles"
    (home / "src").mkdir(parents=True)
    (home / "src" / "réseau 1.py").touch()
    (home / "magicc.yaml").write_text("model: src\\réseau 1.py:build\ninputs: []\n", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    config = load_config(home.relative_to(tmp_path))
    assert (config.folder, config.model.target) == (str(home), "src/réseau 1.py")
    assert config.places[""].file == "mes modèles/magicc.yaml"


def test_nothing_slow_is_imported():
    code = "import sys, magicc.config; sys.exit(bool({'torch', 'z3', 'pydantic', 'rich'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
