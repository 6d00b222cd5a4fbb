import hashlib
import subprocess
import sys

from magicc.bundle.environment import Environment
from magicc.config.load import load_config
from magicc.report.records import Finding, Report
from magicc.repro.read import read_case
from magicc.repro.save_case import with_cases
from magicc.trace.outcome import Fault

FILES = {
    "project/bin/serve.py": "import blocks, shared.norm\nprint(blocks.WIDTH + shared.norm.WIDTH)\nif 0: import einops",
    "project/bin/blocks.py": "WIDTH = 2",
    "elsewhere/shared/norm.py": "WIDTH = 3",
}


def test_the_case_of_a_command_runs_without_the_project_and_says_what_it_lacks(tmp_path):
    for name, text in {**FILES, "project/work/weights.bin": ""}.items():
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
        "weights.bin, which the command names and the case does not hold",
    )
