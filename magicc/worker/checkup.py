"""`python -m magicc.worker.checkup FILE`: the checks of `magicc doctor` that need torch.

Each is a line of JSON in FILE as soon as it is known, so a crash loses only those after it.
"""

import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from magicc.errors import MagiccError
from magicc.launch.capacity import free_gpu_bytes
from magicc.records.codec import encode
from magicc.records.doctor import Diagnosis
from magicc.records.words import plural
from magicc.worker.checkup_compiler import check_compiler

_OLDEST_TORCH = (2, 11)
_INSTALL_TORCH = "pip install torch==2.13.0"
_OTHER_TORCH = f"use a torch release that magicc is tested with: {_INSTALL_TORCH}"


def diagnoses() -> Iterator[Diagnosis]:
    found = _attempt("torch", _torch, _INSTALL_TORCH)
    yield found
    if found.status == "missing":
        yield from check_compiler([], on_gpu=False)
        return
    gpu = _attempt("GPU", _gpu, "check the driver with nvidia-smi, or hide the GPU with CUDA_VISIBLE_DEVICES=")
    yield gpu
    on_gpu = gpu.status == "ok"
    if on_gpu:
        yield _attempt("Triton", _triton, "install gcc and Python's headers, and the Triton that torch pins")
    hooks = _attempt("hooks", _hooks, _OTHER_TORCH)
    yield hooks
    if hooks.status == "ok":
        from magicc.torchapi.probe import cpp_standard_flags

        yield _attempt("guards", _guards, _OTHER_TORCH)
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
        return Diagnosis("torch", "missing", f"{version} is older than {oldest}", _INSTALL_TORCH)
    return Diagnosis("torch", "ok", f"{version} in {Path(torch.__file__).parent}")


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
    from magicc.torchapi.hooks import find
    from magicc.torchapi.probe import declared_hooks

    # Triton's own are used only where it is installed.
    hooks = [hook for hook in declared_hooks() if not hook.startswith("triton") or find_spec("triton")]
    absent = []
    for hook in hooks:
        try:
            find(hook)
        except MagiccError:
            absent.append(hook)
    if absent:
        return Diagnosis("hooks", "missing", f"this torch has no {', '.join(absent)}", _OTHER_TORCH)
    return Diagnosis("hooks", "ok", f"all {plural(len(hooks), 'private function')} that magicc wraps are there")


def _guards() -> Diagnosis:
    """A hook can keep its name and lose its meaning, so compile something whose answer is known."""
    import torch

    from magicc.torchapi.frames import watch_frames, watch_graph_runs
    from magicc.torchapi.meter import Meter

    def branching(x: torch.Tensor) -> torch.Tensor:
        return x + 1 if x.shape[0] > 7 else x - 1

    meter = Meter()
    read: list[str] = []
    ran: list[str] = []
    watch_frames(lambda frame: read.extend(guard.code for guard in frame.shape_guards()), drop_guards=False)
    watch_graph_runs(ran.append)
    compiled = torch.compile(branching, backend="eager", dynamic=True)
    for length in (9, 12):
        compiled(torch.ones(length))
    traces = meter.counts().traces
    if not traces and not ran:
        detail = "torch.compile did not compile anything"
        return Diagnosis("guards", "missing", detail, "unset TORCH_COMPILE_DISABLE and TORCHDYNAMO_DISABLE")
    if not any(re.search(r"\b[78]\b", code) for code in read):
        return Diagnosis("guards", "missing", f"a test compile's `size > 7` is not among {read}", _OTHER_TORCH)
    if (traces, len(ran)) != (1, 2):
        detail = f"1 trace and 2 runs were counted as {traces} and {len(ran)}"
        return Diagnosis("guards", "missing", detail, _OTHER_TORCH)
    return Diagnosis("guards", "ok", "a test compile's guards were read, and its trace and runs counted")


if __name__ == "__main__":
    with Path(sys.argv[1]).open("w", buffering=1) as answers:
        for diagnosis in diagnoses():
            answers.write(json.dumps(encode(diagnosis)) + "\n")
