"""A case as git, Windows or an editor saves it is the same case."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from magicc.repro.read import find_cases, is_case, read_case
from magicc.repro.write import record


def as_json(text):
    return json.dumps(yaml.safe_load(text), indent="\t").encode()


@pytest.mark.parametrize(
    ("old", "new", "saved"),
    [
        ("case.yaml", "case.yaml", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        ("case.yaml", "case.yaml", lambda text: text.encode("utf-16")),
        ("case.yaml", "case.yml", str.encode),
        ("case.yaml", "case.json", as_json),
        ("model.py", "model.py", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
)
def test_it_is_found_read_and_recorded(tmp_path, old, new, saved):
    folder = Path(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "un cas é"))
    clean, text = read_case(folder), (folder / old).read_text()
    (folder / old).unlink()
    (folder / new).write_bytes(saved(text))
    assert is_case(folder)
    assert find_cases(tmp_path) == [folder]
    assert read_case(folder) == clean
    record(folder, "H100 torch 2.11", "passes")
    assert read_case(folder).expect == clean.expect | {"H100 torch 2.11": "passes"}
