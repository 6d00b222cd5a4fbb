"""`python -m magicc.agent.checkup FILE`: the checks of `magicc doctor` that need torch.

Each is a line of JSON in FILE as soon as it is known, so a crash loses only those after it.
"""

import ctypes
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from magicc.agent.canary import INSTALL_TORCH, OTHER_TORCH, TESTED_TORCH, is_tested, try_hooks
from magicc.codec import encode
from magicc.doctor.records import DoctorCheck, Status
from magicc.dynamo.patches import Patch
from magicc.errors import MagiccError
from magicc.procs.capacity import free_gpu_bytes
from magicc.shapes.point import plural

_PLAIN = '#include <vector>\nextern "C" int answer() { return std::vector<int>(3).size(); }\n'
_PYTHON = '#include <Python.h>\nextern "C" int answer() { return PY_MAJOR_VERSION; }\n'
_OPENMP = '#include <omp.h>\nextern "C" int answer() { return omp_get_max_threads(); }\n'
_SECONDS = 120
_OLDEST_TORCH = (2, 11)


def check_compiler(flags: Sequence[str], on_gpu: bool) -> Iterator[DoctorCheck]:
    name = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    # With a GPU, only configs that say `device: cpu` need C++.
    for_cpu: Status = "warning" if on_gpu else "missing"
    compiler = [*shlex.split(name), *flags]
    if failure := _build(compiler, _PLAIN):
        fix = "install g++ 10 or later (apt-get install g++), or name a compiler in CXX"
        yield DoctorCheck("compiler", for_cpu, f"{name} cannot build a library: {failure}", fix)
        return
    yield DoctorCheck("compiler", "ok", f"{_version(compiler) or name} builds a library that loads")

    folders = dict.fromkeys([sysconfig.get_path("include"), sysconfig.get_path("include", scheme="posix_prefix")])
    if failure := _build([*compiler, *(f"-I{folder}" for folder in folders)], _PYTHON):
        package = f"python{sys.version_info.major}.{sys.version_info.minor}-dev"
        yield DoctorCheck("Python.h", "missing", failure, f"install Python's headers (apt-get install {package})")
    else:
        yield DoctorCheck("Python.h", "ok", "found")

    if failure := _build([*compiler, "-fopenmp"], _OPENMP):
        yield DoctorCheck("OpenMP", for_cpu, failure, "use g++, or install clang's OpenMP (apt-get install libomp-dev)")
    else:
        yield DoctorCheck("OpenMP", "ok", "found")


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


def _diagnoses() -> Iterator[DoctorCheck]:
    found = _attempt("torch", _torch, INSTALL_TORCH)
    yield found
    if found.status == "missing":
        yield from check_compiler([], on_gpu=False)
        return
    gpu = _attempt("GPU", _gpu, "check the driver with nvidia-smi, or hide the GPU with CUDA_VISIBLE_DEVICES=")
    yield gpu
    on_gpu = gpu.status == "ok"
    if on_gpu:
        yield _attempt("Triton", _triton, "install gcc and Python's headers, and the Triton that torch pins")
    hooks = _attempt("hooks", _hooks, OTHER_TORCH)
    yield hooks
    if hooks.status == "ok":
        from magicc.dynamo.queries import cpp_standard_flags

        yield _attempt("guards", try_hooks, OTHER_TORCH)
        yield from check_compiler(cpp_standard_flags(), on_gpu)
    else:
        yield from check_compiler([], on_gpu)


def _attempt(name: str, check: Callable[[], DoctorCheck], fix: str) -> DoctorCheck:
    try:
        return check()
    except Exception as error:
        traceback.print_exc()  # into the log
        first_line = str(error).strip().partition("\n")[0][:300]
        return DoctorCheck(name, "missing", f"{type(error).__name__}: {first_line}", fix)


def _torch() -> DoctorCheck:
    import torch

    version = str(torch.__version__)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_TORCH:
        oldest = ".".join(map(str, _OLDEST_TORCH))
        return DoctorCheck("torch", "missing", f"{version} is older than {oldest}", INSTALL_TORCH)
    untested = "" if is_tested(version) else f"; magicc is tested on {', '.join(TESTED_TORCH)}"
    return DoctorCheck("torch", "ok", f"{version} in {Path(torch.__file__).parent}{untested}")


def _gpu() -> DoctorCheck:
    import torch

    if torch.cuda.is_available():
        torch.ones(1, device="cuda").add(1).item()  # a build without this GPU's kernels fails only here
        count = torch.cuda.device_count()
        names = dict.fromkeys(map(torch.cuda.get_device_name, range(count)))
        return DoctorCheck("GPU", "ok", f"{count} x {', '.join(names)}, CUDA {torch.version.cuda}")
    if not any(free_gpu_bytes()):
        return DoctorCheck("GPU", "info", "none; configs run on the CPU, which needs no Triton")
    if torch.version.cuda is None:
        return DoctorCheck(
            "GPU", "warning", "there is one, but this torch has no CUDA", "install a CUDA build of torch"
        )
    detail = f"there is one, but torch cannot use it with CUDA {torch.version.cuda}"
    return DoctorCheck("GPU", "warning", detail, "update the driver, or install a torch built for its CUDA version")


def _triton() -> DoctorCheck:
    if not find_spec("triton"):
        fix = "pip install triton"
        return DoctorCheck("Triton", "missing", "Inductor needs it on a GPU, and it is not installed", fix)
    import triton

    # This builds and loads Triton's driver stub, which takes a C compiler, Python.h and libcuda.
    target = triton.runtime.driver.active.get_current_target()
    return DoctorCheck("Triton", "ok", f"{triton.__version__}, for {target.backend} {target.arch}")


def _hooks() -> DoctorCheck:
    needed = [each for each in Patch if each.applies and not each.is_optional]
    hooks = [each for each in needed if str(each.target).startswith(("torch", "triton"))]
    absent = []
    for hook in hooks:
        try:
            hook.find()
        except MagiccError:
            absent.append(str(hook.target))
    if absent:
        return DoctorCheck("hooks", "missing", f"this torch has no {', '.join(absent)}", OTHER_TORCH)
    return DoctorCheck("hooks", "ok", f"all {plural(len(hooks), 'private function')} that magicc needs are there")


if __name__ == "__main__":
    with Path(sys.argv[1]).open("w", buffering=1) as answers:
        for diagnosis in _diagnoses():
            answers.write(json.dumps(encode(diagnosis)) + "\n")
