"""The start-up hook, with a stand-in for torch: importing the real one would only cost time."""

import os
import subprocess
import sys

import pytest

from magicc.procs.program import attaching


@pytest.fixture
def python(tmp_path):
    (tmp_path / "torch.py").write_text("print('torch')")
    (tmp_path / "entry.py").write_text(
        "def enter(argument):\n    import magicc.trace\n    print('entered', argument)\n"
        "def fail(argument):\n    raise OSError('disk full')\n"
    )

    def run(code, entry="entry:enter", interpreter=sys.executable):
        env = attaching({**os.environ, "PYTHONPATH": str(tmp_path)}, entry, "a b", tmp_path / "unwatched")
        done = subprocess.run([interpreter, "-c", code], env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(), done.stderr

    return run


def test_the_entry_is_called_once_right_after_torch_is_imported(python):
    code = "import importlib.util as u; u.find_spec('torch'); print('before'); import torch; print('after')"
    assert python(code) == (["before", "torch", "entered a b", "after"], "")


def test_a_process_without_torch_imports_nothing_of_magicc(python):
    assert python("import sys; print('magicc' in sys.modules)") == (["False"], "")


def test_an_existing_sitecustomize_still_runs_under_its_name(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 7")
    assert python("import sitecustomize, torch; print(sitecustomize.MINE)")[0] == ["torch", "entered a b", "7"]


def test_an_interpreter_without_magicc_is_attached(python, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    assert python("import torch", interpreter=tmp_path / "venv/bin/python")[0] == ["torch", "entered a b"]


def test_a_fault_in_the_entry_is_said_and_the_program_goes_on(python, tmp_path):
    printed, said = python("import torch; print('after')", "entry:fail")
    assert printed == ["torch", "after"]
    assert "is not watched: OSError: disk full" in said
    assert said == f"magicc: {(tmp_path / 'unwatched').read_text()}"


def test_a_python_that_is_too_old_only_says_so(python):
    again = "import importlib, sys; del sys.meta_path[0], sys.modules['sitecustomize']; sys.version_info = (3, 9, 0)"
    printed, said = python(f"{again}; import sitecustomize, torch")
    assert printed == ["torch"]
    assert "it runs Python 3.9, and magicc needs 3.11" in said


def test_attaching_twice_adds_one_folder_and_no_variable_that_torch_reads():
    env = attaching(attaching({"PYTHONPATH": "mine"}, "a:b", "1"), "c:d", "2")
    assert env["PYTHONPATH"].split(os.pathsep)[1:] == ["mine"]
    assert set(env) == {"PYTHONPATH", "MAGICC_ATTACH"}
