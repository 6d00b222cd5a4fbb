import hashlib
import subprocess
import sys

import pytest

from magicc.bundle.environment import Environment
from magicc.config.load import load_config
from magicc.report.records import Finding, Report
from magicc.repro.read import read_case
from magicc.repro.save_case import with_cases
from magicc.repro.sources import choose_data
from magicc.trace.outcome import Fault

FILES = {
    "project/bin/serve.py": "import blocks, shared.norm\nprint(blocks.WIDTH + shared.norm.WIDTH)\nif 0: import einops",
    "project/bin/blocks.py": "WIDTH = 2",
    "elsewhere/shared/norm.py": "WIDTH = 3",
}


def test_the_case_of_a_command_runs_without_the_project_and_says_what_it_lacks(tmp_path):
    for name, text in {**FILES, "project/work/weights.bin": "0" * 2**21}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "project/magicc.yaml").write_text(
        f"command: {{run: [/venv/bin/python3.12, {tmp_path}/project/bin/serve.py, weights.bin], cwd: work}}\n"
        f"env: {{PYTHONPATH: {tmp_path}/elsewhere}}\ninputs: [3]"
    )
    sources = {str(tmp_path / name): hashlib.sha256(text.encode()).hexdigest() for name, text in FILES.items()}
    report = Report(command="warm", findings=(Finding("crash", "", witness={}, fault=Fault("crash", "Error", "")),))
    here = Environment("3.11", "2.13", "linux", "cpu")
    with_cases(
        report, load_config(tmp_path / "project"), tmp_path / "case", sources=sources, environment=here, pins=None
    )
    for name in FILES:
        (tmp_path / name).unlink()
    case = read_case(tmp_path / "case")
    program = case.config.model
    done = subprocess.run(program.argv, cwd=tmp_path / "case" / program.cwd, capture_output=True, text=True)
    assert (program.argv[0], done.stdout, case.config.env) == (sys.executable, "5\n", {})
    assert case.requires[:2] == (
        "the library einops",
        "weights.bin, left out for its size, 2.0 MiB",
    )


@pytest.mark.parametrize(
    ("name", "text", "is_carried"),
    [
        ("config.json", '{"width": 8, "pad_token": "<padding>", "home": "https://example.org/?tab=1"}', True),
        ("tokenizer.json", '{"password": 4021, "token": 123456}', True),
        ("special_tokens_map.json", "{}", True),
        (".env", "A=1", False),
        ("hf_token.txt", "abc", False),
        ("settings.yaml", "api-key: abcdef123", False),
        ("settings.yaml", "db: postgres://me:hunter2@host/db", False),
        ("settings.yaml", "login: from-the-environment", False),
    ],
)
def test_a_file_that_may_hold_a_secret_is_named_and_left_out(tmp_path, monkeypatch, name, text, is_carried):
    monkeypatch.setenv("SERVICE_PASSWORD", "from-the-environment")
    (tmp_path / name).write_text(text)
    data = choose_data([tmp_path / name], tmp_path, ())
    assert bool(data.carried) == is_carried
    assert data.requires(tmp_path) == ([] if is_carried else [f"{name}, left out since it may hold a secret"])


def test_a_model_takes_the_file_that_its_source_names(tmp_path):
    (tmp_path / "model.py").write_text("WIDTH = (Path(__file__).parent / 'width.txt').read_text()")
    (tmp_path / "width.txt").write_text("8")
    (tmp_path / "magicc.yaml").write_text("model: model.py:build\ninputs: [3]")
    report = Report(command="warm", findings=(Finding("crash", "", witness={}, fault=Fault("crash", "Error", "")),))
    here = Environment("3.11", "2.13", "linux", "cpu")
    saved = with_cases(report, load_config(tmp_path), tmp_path / "case", sources={}, environment=here, pins=None)
    assert saved.notes == ("a case carries the data files width.txt",)
    assert "width.txt" in read_case(tmp_path / "case").files
