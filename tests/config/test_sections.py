"""`command`, `gpu_indices`, `collectives`, `per_rank` and `ignore`."""

import pytest

from magicc.bundle.fingerprint import config_digest
from magicc.config.dump import to_document
from magicc.config.load import from_document, load_config
from magicc.config.records import Command, Ignore, IntInput, MappingInput, PerRankInput

RANKS = "context_parallel: {sizes: [1, 2], over: n, collectives: yes}\n"
SERVE = Command(("python", "serve é.py", "--port", "010"))


@pytest.fixture
def stored(load, small, folder):
    """The config of these lines, once it has been shown to survive storage."""

    def stored(lines, *overrides):
        config = load(small(f"model:\n{lines}" if lines.startswith("command") else lines), *overrides)
        assert from_document(to_document(config), folder, "stored") == config
        return config

    return stored


@pytest.mark.parametrize(
    ("typed", "program"),
    [
        ("python 'serve é.py' --port 010", SERVE),
        (r"python serve\ é.py --port 010", SERVE),
        ("[python, serve é.py, --port, 010]", SERVE),
        ('|\n  python "serve é.py" \\\n    --port 010', SERVE),
        ('python "serve é.py" \\\n    --port 010', SERVE),
        ("{run: [python, serve é.py, --port, 010]}", SERVE),
        ("sh -c 'a && b > $OUT'", Command(("sh", "-c", "a && b > $OUT"))),
        ("\n  run: serve\n  cwd: app\\bin\n  region: forward", Command(("serve",), "app/bin", "forward")),
    ],
)
def test_command(stored, typed, program):
    config = stored(f"command: {typed}")
    assert (config.model, config.compile) == (program, None)


@pytest.mark.parametrize("typed", ["[0, 1, 2]", "[2, 0, 1, 1]", "0..2", "0 .. 2", "[0, 1..2]", "\n- 0\n- '1'\n- 2"])
def test_gpu_indices(stored, typed):
    assert stored(f"gpu_indices: {typed}").gpu_indices == (0, 1, 2)


def test_one_item_stands_for_a_list_in_overrides_too(stored):
    assert stored("gpu_indices: 3", "gpu_indices.1=5").gpu_indices == (3, 5)
    config = stored("ignore: {code: range, reason: a}", "ignore.1={code: stride, reason: b}", "ignore.0.place=net.py")
    assert config.ignore == (Ignore("range", "a", "net.py"), Ignore("stride", "b"))


def test_per_rank_needs_collectives_and_is_otherwise_a_name(stored):
    lines = "inputs: [{per_rank: n+1}]"
    config = stored(RANKS + lines)
    assert config.context_parallel.collectives is True
    assert config.inputs.items == (PerRankInput("n + 1", config.context_parallel),)
    assert stored(RANKS.replace("yes", "off") + lines).inputs.items == (MappingInput({"per_rank": IntInput("n + 1")}),)


@pytest.mark.parametrize(
    ("typed", "entry"),
    [
        ("[{code: zero-one, place: 'net.py:17', reason: known}]", Ignore("zero-one", "known", "net.py", 17)),
        ("{code: Zero_One, place: net.py:17, reason: known}", Ignore("zero-one", "known", "net.py", 17)),
        (
            "\n- code: range\n  place: a é\\b.py\n  reason: |\n    two\n    lines",
            Ignore("range", "two lines", "a é/b.py"),
        ),
        ("{code: cache-miss, reason: no}", Ignore("cache-miss", "no")),
    ],
)
def test_ignore(stored, typed, entry):
    assert stored(f"ignore: {typed}").ignore == (entry,)


def test_ignore_builds_nothing_again(stored):
    plain = config_digest(stored("device: cpu"))
    assert (
        config_digest(stored("ignore: {code: range, reason: known}")) == plain != config_digest(stored("dtype: half"))
    )


@pytest.mark.parametrize(
    ("lines", "message", "hint"),
    [
        ("command: serve", "both", "one"),
        ("model:\ncommand: python 'serve.py", "split", "list"),
        ("model:\ncommand: []", "empty", "python serve.py"),
        ("model:\ncommand: {rnu: serve}", "`rnu`", "`run`"),
        ("model:\ncommand: cd app && serve", "`&&`", "shell"),
        ("model:\ncommand: serve > log", "`>`", "shell"),
        ("model:\ncommand: serve $HOME/x", "`$HOME/x`", "shell"),
        ("model:\ncommand: python\xa0serve.py", "`\\xa0`", "plain space"),
        ("gpu_indices: 1.000", "`1.000`", "1_000"),
        ("model:\ncommand: DEBUG=1 serve", "`DEBUG=1`", "`env`"),
        ("model:\ncommand: serve\ncompile: true", "its own", "`compile`"),
        ("model:\ncommand: serve\nmodel_args: {a: 1}", "`model_args`", "command"),
        ("gpu_indices: 0-7", "`0-7`", "`0..7`"),
        ("gpu_indices: 3..1", "`3..1`", "low end"),
        ("gpu_indices: 0,1", "`0,1`", "brackets"),
        ("gpu_indices: [128]", "`128`", "127"),
        ("device: cpu\ngpu_indices: 1", "cpu", "remove"),
        (RANKS.replace("yes", "nccl").strip(), "`nccl`", "`true`"),
        (RANKS.replace("collectives", "collective").strip(), "`collective`", "`collectives`"),
        (RANKS + "inputs: [{per-rank: n}]", "`per-rank`", "`per_rank`"),
        (RANKS + "inputs: [{per_rank: nn}]", "`nn`", "`n`"),
        ("ignore: [zero-one]", "`zero-one`", "code, place, reason"),
        ("ignore: {code: range}", "`reason`", "reason:"),
        ("ignore: {code: '*', reason: all}", "`*`", "zero-one"),
        ("ignore: {code: range, palce: net.py, reason: a}", "`palce`", "`place`"),
        ("ignore: {code: range, place: 'net.py:build', reason: a}", "`net.py:build`", "model.py:17"),
    ],
)
def test_mistakes(refuse, small, lines, message, hint):
    error = refuse(small(lines))
    assert error.location.text == lines.splitlines()[-1]
    assert message in error.message
    assert hint in error.hint


@pytest.mark.parametrize("name", ["magicc.yml", "magicc.json"])
def test_a_folder_may_hold_another_suffix(tmp_path, name):
    (tmp_path / name).write_text('{"model": "net:build", "inputs": [], "max_graphs": 3}')
    assert load_config(tmp_path).max_graphs == 3
    (tmp_path / "magicc.yaml").write_text("{model: 'net:build', inputs: [], max_graphs: 4}")
    assert load_config(tmp_path).max_graphs == 4
