import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from magicc.bundle.environment import Environment
from magicc.config.load import load_config
from magicc.errors import InputError
from magicc.explain.guards.inspection import Inspection, Questions
from magicc.prove.session import open_session
from magicc.report.records import Finding, Report
from magicc.repro.case import CaseCall
from magicc.repro.read import read_case
from magicc.repro.save_case import with_cases
from magicc.trace.pins import Pins

HERE = Environment("3.11", "2.13.0", "linux-x86_64", "cpu", torch_path="/home/someone/torch")
DOUBLE = "def build():\n    return lambda x: x @ x.t() if len(x) > 8 else x.t() @ x"
SIZES = "sizes: {n: 1..999}\ninputs: [{shape: [n, 1000]}]\ncompile: {backend: aot_eager, dynamic: true}\n"
FILES = {
    "src/layers/__init__.py": "",
    "src/layers/split.py": """
import torch

def by_modality(x, sizes):
    video, audio = torch.split(x, sizes)
    return torch.cat([video + 1, audio * 2])
""",
    "src/model.py": "from layers.split import by_modality\n\ndef build():\n    return by_modality\n",
    "configs/magicc.yaml": """
model: ../src/model.py:build
device: cpu
sizes: {video: 0..4096, audio: 0..512}
where: [video + audio >= 8]
first: {video: 700, audio: 0}
inputs: [{shape: [video + audio, 4]}, [video, audio]]
compile: {backend: aot_eager, dynamic: true}
guards: dropped
""",
}


def saved(config, folder, *findings, sources=None, pins=None):
    report = Report(command="inspect-guards", findings=findings)
    return with_cases(report, config, folder, sources=sources or {}, environment=HERE, pins=pins)


def recompile(first, then, **more):
    fields = {"code": "range", "effect": "recompile", "history": ({"n": first},)} | more
    return Finding(message="it compiles again", witness={"n": then}, **fields)


def test_a_finding_outlives_its_project_then_shrinks_and_exports(tmp_path, options, replay):
    for name, text in FILES.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    config = load_config(tmp_path / "project/configs/magicc.yaml")
    with open_session(config, options) as session:
        found = Inspection(session).run(Questions())
        known = {"sources": session.built.code.sources, "environment": session.environment, "pins": None}
    finding = with_cases(found, config, tmp_path / "project/cases", **known).findings[0]
    moved = Path(shutil.move(finding.case, tmp_path / "moved"))
    shutil.rmtree(tmp_path / "project")
    assert str(tmp_path) not in (moved / "case.yaml").read_text()

    report = replay(moved, shrink=tmp_path / "small", export=tmp_path / "bug.py")
    assert report.reproduced and report.shrunk.before[0].sizes == {"video": 700, "audio": 0}
    small = read_case(tmp_path / "small")
    assert [call.sizes for call in small.calls] == [{"video": 8, "audio": 0}, {"video": 7, "audio": 1}]
    assert small.failure == read_case(moved).failure
    assert report.exported.fails_alike

    shutil.rmtree(moved)
    shutil.rmtree(tmp_path / "small")
    (tmp_path / "magicc.py").write_text("raise SystemExit('the script imported magicc')")
    alone = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, tmp_path / "bug.py"], env=alone, capture_output=True, text=True)
    assert done.returncode == 1 and report.failure.seen in done.stderr


def test_a_recompile_is_reproduced_only_for_its_own_assumption(project, replay, tmp_path):
    saved(project(DOUBLE, SIZES), tmp_path / "case", recompile(700, 5, assumes="n > 8"))
    assert replay(tmp_path / "case").reproduced
    text = (tmp_path / "case/case.yaml").read_text().partition("checksums")[0] + "checksums: none"
    # A first call of 1 makes the next one compile again too, but for another reason.
    (tmp_path / "case/case.yaml").write_text(text.replace("n: 700", "n: 1"))
    assert replay(tmp_path / "case").verdict == "different"
    (tmp_path / "case/case.yaml").write_text(text.replace("n: 5}", "n: 50}"))
    assert replay(tmp_path / "case").verdict == "passes"


def test_a_cache_miss_is_reproduced_over_what_was_warmed(project, replay, tmp_path):
    config = project(DOUBLE, SIZES, "compile.backend=inductor")
    pins = Pins({"torch._inductor.config.cpp.vec_isa_ok": True})
    miss = recompile(0, 5, code="cache-miss", history=(), warmed=({"n": 700},))
    saved(config, tmp_path / "case", miss, pins=pins)
    case = read_case(tmp_path / "case")
    assert (case.calls, case.pins) == ((CaseCall({"n": 700}), CaseCall({"n": 5}, restart=True)), pins)
    report = replay(tmp_path / "case")
    assert report.reproduced and [bool(run.failure) for run in report.runs] == [False, True, False]


def test_each_witness_gets_a_folder_and_only_cases_are_replaced(project, tmp_path):
    config, folder = project(DOUBLE, SIZES), tmp_path / "cases"
    report = saved(config, folder, recompile(9, 2), Finding("stale", "no witness"), recompile(9, 1, code="zero-one"))
    assert [each.case for each in report.findings] == [str(folder / "1-range"), None, str(folder / "2-zero-one")]
    assert saved(config, folder, recompile(9, 2)).findings[0].case == str(folder)
    assert sorted(file.name for file in folder.iterdir()) == ["case.yaml", "model.py"]
    for name in ("notes.txt", "model.py"):
        (folder / name).write_text("# mine")
        with pytest.raises(InputError, match="not part of a saved case"):
            saved(config, folder, recompile(9, 2))
        assert (folder / name).read_text() == "# mine"
        (folder / name).unlink()


def test_a_package_from_outside_the_project_is_copied_in(project, tmp_path, tmp_path_factory):
    file = tmp_path_factory.mktemp("elsewhere") / "ops" / "__init__.py"
    file.parent.mkdir()
    file.write_text("")
    sources = {str(file): hashlib.sha256(b"").hexdigest()}
    saved(project(DOUBLE, SIZES), tmp_path / "case", recompile(9, 2), sources=sources)
    assert read_case(tmp_path / "case").files == ("model.py", "ops/__init__.py")
