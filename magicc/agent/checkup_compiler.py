"""Check the C++ compiler by building what Inductor would: a library with Python.h and OpenMP."""

import ctypes
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from magicc.doctor.records import Diagnosis, Status

_PLAIN = '#include <vector>\nextern "C" int answer() { return std::vector<int>(3).size(); }\n'
_PYTHON = '#include <Python.h>\nextern "C" int answer() { return PY_MAJOR_VERSION; }\n'
_OPENMP = '#include <omp.h>\nextern "C" int answer() { return omp_get_max_threads(); }\n'
_SECONDS = 120


def check_compiler(flags: Sequence[str], on_gpu: bool) -> Iterator[Diagnosis]:
    name = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    # With a GPU, only configs that say `device: cpu` need C++.
    for_cpu: Status = "warning" if on_gpu else "missing"
    compiler = [*shlex.split(name), *flags]
    if failure := _build(compiler, _PLAIN):
        fix = "install g++ 10 or later (apt-get install g++), or name a compiler in CXX"
        yield Diagnosis("compiler", for_cpu, f"{name} cannot build a library: {failure}", fix)
        return
    yield Diagnosis("compiler", "ok", f"{_version(compiler) or name} builds a library that loads")

    folders = dict.fromkeys([sysconfig.get_path("include"), sysconfig.get_path("include", scheme="posix_prefix")])
    if failure := _build([*compiler, *(f"-I{folder}" for folder in folders)], _PYTHON):
        package = f"python{sys.version_info.major}.{sys.version_info.minor}-dev"
        yield Diagnosis("Python.h", "missing", failure, f"install Python's headers (apt-get install {package})")
    else:
        yield Diagnosis("Python.h", "ok", "found")

    if failure := _build([*compiler, "-fopenmp"], _OPENMP):
        yield Diagnosis("OpenMP", for_cpu, failure, "use g++, or install clang's OpenMP (apt-get install libomp-dev)")
    else:
        yield Diagnosis("OpenMP", "ok", "found")


def _build(compiler: Sequence[str], source: str) -> str | None:
    """Why `source` cannot be built and loaded, if it cannot."""
    with tempfile.TemporaryDirectory() as folder:
        file, library = Path(folder, "check.cpp"), Path(folder, "check.so")
        file.write_text(source)
        try:
            command = [*compiler, "-shared", "-fPIC", str(file), "-o", str(library)]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
            if done.returncode:
                lines = done.stderr.replace(f"{folder}/", "").splitlines()
                return next((line for line in lines if "error" in line), f"exit {done.returncode}")
            ctypes.CDLL(str(library)).answer()
        except FileNotFoundError:
            return "it is not installed"
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
    return None


def _version(compiler: Sequence[str]) -> str:
    done = subprocess.run([*compiler, "--version"], capture_output=True, text=True, errors="replace")
    return done.stdout.partition("\n")[0]
