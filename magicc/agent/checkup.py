"""`python -m magicc.agent.checkup FILE`: the checks of `magicc doctor` that need torch.

Each is a line of JSON in FILE as soon as it is known, so a crash loses only those after it.
"""

import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from magicc.agent.canary import INSTALL_TORCH, OTHER_TORCH, TESTED_TORCH, is_tested, try_hooks
from magicc.agent.checkup_compiler import check_compiler
from magicc.codec import encode
from magicc.doctor.records import Diagnosis
from magicc.dynamo.patches import Patch
from magicc.errors import MagiccError
from magicc.procs.capacity import free_gpu_bytes
from magicc.shapes.words import plural

_OLDEST_TORCH = (2, 11)


def diagnoses() -> Iterator[Diagnosis]:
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
        from magicc.dynamo.probe import cpp_standard_flags

        yield _attempt("guards", try_hooks, OTHER_TORCH)
        yield from check_compiler(cpp_standard_flags(), on_gpu)
    else:
        yield from check_compiler([], on_gpu)


def _attempt(name: str, check: Callable[[], Diagnosis], fix: str) -> Diagnosis:
    try:
        return check()
    except Exception as error:
        traceback.print_exc()  # into the log
        first_line = str(error).strip().partition("\n")[0][:300]
        return Diagnosis(name, "missing", f"{type(error).__name__}: {first_line}", fix)


def _torch() -> Diagnosis:
    import torch

    version = str(torch.__version__)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_TORCH:
        oldest = ".".join(map(str, _OLDEST_TORCH))
        return Diagnosis("torch", "missing", f"{version} is older than {oldest}", INSTALL_TORCH)
    untested = "" if is_tested(version) else f"; magicc is tested on {', '.join(TESTED_TORCH)}"
    return Diagnosis("torch", "ok", f"{version} in {Path(torch.__file__).parent}{untested}")


def _gpu() -> Diagnosis:
    import torch

    if torch.cuda.is_available():
        torch.ones(1, device="cuda").add(1).item()  # a build without this GPU's kernels fails only here
        count = torch.cuda.device_count()
        names = dict.fromkeys(map(torch.cuda.get_device_name, range(count)))
        return Diagnosis("GPU", "ok", f"{count} x {', '.join(names)}, CUDA {torch.version.cuda}")
    if not any(free_gpu_bytes()):
        return Diagnosis("GPU", "info", "none; configs run on the CPU, which needs no Triton")
    if torch.version.cuda is None:
        return Diagnosis("GPU", "warning", "there is one, but this torch has no CUDA", "install a CUDA build of torch")
    detail = f"there is one, but torch cannot use it with CUDA {torch.version.cuda}"
    return Diagnosis("GPU", "warning", detail, "update the driver, or install a torch built for its CUDA version")


def _triton() -> Diagnosis:
    if not find_spec("triton"):
        fix = "in magicc's checkout, run: pip install '.[gpu]'"
        return Diagnosis("Triton", "missing", "Inductor needs it on a GPU, and it is not installed", fix)
    import triton

    # This builds and loads Triton's driver stub, which takes a C compiler, Python.h and libcuda.
    target = triton.runtime.driver.active.get_current_target()
    return Diagnosis("Triton", "ok", f"{triton.__version__}, for {target.backend} {target.arch}")


def _hooks() -> Diagnosis:
    needed = [each for each in Patch if each.applies and not each.is_optional]
    hooks = [each for each in needed if str(each.target).startswith(("torch", "triton"))]
    absent = []
    for hook in hooks:
        try:
            hook.find()
        except MagiccError:
            absent.append(str(hook.target))
    if absent:
        return Diagnosis("hooks", "missing", f"this torch has no {', '.join(absent)}", OTHER_TORCH)
    return Diagnosis("hooks", "ok", f"all {plural(len(hooks), 'private function')} that magicc needs are there")


if __name__ == "__main__":
    with Path(sys.argv[1]).open("w", buffering=1) as answers:
        for diagnosis in diagnoses():
            answers.write(json.dumps(encode(diagnosis)) + "\n")
