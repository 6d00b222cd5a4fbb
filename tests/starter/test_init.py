import shlex

import pytest
from kit import magicc, magicc_json

from magicc.config.load import load_config
from magicc.prove.plan import plan
from magicc.starter.init import init


def test_the_starter_is_covered_by_two_graphs(tmp_path, options):
    init(tmp_path)
    config = load_config(tmp_path / "magicc.yaml", ["device=cpu", "compile.backend=aot_eager"])
    report = plan(config, options)
    assert (report.findings, report.coverage.complete, report.coverage.graphs) == ((), True, 2)


def test_its_suggestions_are_valid_once_uncommented(tmp_path):
    init(tmp_path)
    file = tmp_path / "magicc.yaml"
    file.write_text(file.read_text().replace("# where:", "where:").replace("# modes:", "modes:"))
    config = load_config(file, [])
    assert (len(config.where), config.modes) == (1, ("inference", "train"))


def test_the_next_commands_can_be_pasted(tmp_path):
    done = magicc("init", "new/my model", cwd=tmp_path)
    assert done.returncode == 0
    assert [shlex.split(line) for line in done.stdout.splitlines()[-2:]] == [
        ["magicc", "warm", "new/my model/magicc.yaml", "--out", "new/my model/bundle"],
        ["magicc", "validate", "new/my model/bundle"],
    ]
    assert (tmp_path / "new/my model/magicc.yaml").is_file()


@pytest.mark.parametrize("name", ["magicc.yaml", "model.py"])
def test_it_writes_nothing_if_a_file_is_there(tmp_path, name):
    (tmp_path / name).write_text("mine")
    code, answer = magicc_json("init", cwd=tmp_path)
    assert (code, answer["error"]["code"]) == (2, "exists")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}
