"""A library that ninja builds is found again by its content, wherever its sources and its build folder are."""

import ctypes
import shutil

import pytest
from kit import ROOT
from torch.utils import cpp_extension

from magicc.bundle.compilers import EXTENSIONS
from magicc.dynamo.patches import Patch
from magicc.serve import extensions

pytestmark = pytest.mark.skipif(not shutil.which("ninja"), reason="needs ninja")


def test_only_a_change_of_content_builds_again(tmp_path, monkeypatch):
    built = []
    monkeypatch.setenv(EXTENSIONS, str(tmp_path / "kept"))
    monkeypatch.setattr(extensions, "_build_listeners", [built.append])

    def answer(place, header="#define ANSWER 42", flags=()):
        folder = shutil.copytree(ROOT / "tests/prove/command", tmp_path / place)
        (folder / "answer.h").write_text(header)
        (folder / "build").mkdir()
        cpp_extension.JIT_EXTENSION_VERSIONER.entries.clear()  # as in a new process
        options = {"extra_cflags": list(flags), "build_directory": str(folder / "build"), "is_python_module": False}
        library = cpp_extension.load("answer", [str(folder / "answer.cpp")], **options)
        return ctypes.CDLL(library).answer(), len(built), (folder / "build/answer.o").exists()

    with Patch.BUILD_EXTENSION.listening(extensions._build_extension):
        assert answer("first") == (42, 1, True)
        assert answer("moved") == (42, 1, False)
        assert answer("edited", "#define ANSWER 7") == (7, 2, True)
        assert answer("flagged", flags=["-O1"]) == (42, 3, True)
        assert answer("back") == (42, 3, False)
