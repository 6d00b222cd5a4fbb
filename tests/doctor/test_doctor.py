import pytest
from kit import magicc, magicc_json

from magicc.agent import checkup
from magicc.agent.checkup import check_compiler


def statuses(answer):
    return {check["name"]: check["status"] for check in answer["checks"]}


def fake_torch(folder, source):
    (folder / "torch").mkdir()
    (folder / "torch/__init__.py").write_text(source)
    return folder


def test_a_working_machine_without_a_gpu_is_ready():
    code, answer = magicc_json("doctor", CUDA_VISIBLE_DEVICES="")
    found = statuses(answer)
    assert (code, answer["findings"], found["GPU"]) == (0, [], "info")
    assert {found[name] for name in ("torch", "hooks", "guards", "compiler", "Python.h", "OpenMP")} == {"ok"}


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("raise ModuleNotFoundError('No module named torch')", "No module named torch"),
        ("__version__ = '2.4.1'", "2.4.1 is older"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
    ],
)
def test_a_broken_torch_exits_3_with_advice(tmp_path, monkeypatch, source, said):
    monkeypatch.setenv("PYTHONPATH", str(fake_torch(tmp_path, source)))
    done = magicc("doctor", CXX="no-such-compiler")
    assert done.returncode == 3
    assert said in done.stdout
    assert "install torch" in done.stdout
    assert "no .pyc files" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr


def test_each_problem_is_reported_with_its_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(fake_torch(tmp_path, "raise ImportError")))
    code, answer = magicc_json("doctor", CXX="no-such-compiler", TMPDIR=tmp_path / "absent")
    assert (code, answer["ok"]) == (3, False)
    assert [finding["message"].partition(":")[0] for finding in answer["findings"]] == ["TMPDIR", "torch", "compiler"]
    assert all(finding["fix"] for finding in answer["findings"])


@pytest.mark.parametrize(("on_gpu", "status"), [(False, "missing"), (True, "warning")])
def test_a_compiler_that_only_answers_version_is_not_enough(monkeypatch, on_gpu, status):
    monkeypatch.setenv("CXX", "true")
    assert [(check.name, check.status) for check in check_compiler([], on_gpu)] == [("compiler", status)]


def test_absent_headers_are_named(tmp_path, monkeypatch):
    (tmp_path / "omp.h").write_text("#error no OpenMP here\n")
    monkeypatch.setattr("sysconfig.get_path", lambda *args, **kwargs: str(tmp_path))
    compiler, python, openmp = check_compiler([f"-I{tmp_path}"], on_gpu=False)
    assert (compiler.status, python.status, openmp.status) == ("ok", "missing", "missing")
    assert "Python.h" in python.detail
    assert "no OpenMP here" in openmp.detail


def test_a_hook_that_torch_has_dropped_is_named(monkeypatch):
    monkeypatch.delattr("torch._dynamo.convert_frame.compute_cache_size")
    diagnosis = checkup._hooks()
    assert (diagnosis.status, diagnosis.detail) == (
        "missing",
        "this torch has no torch._dynamo.convert_frame:compute_cache_size",
    )
