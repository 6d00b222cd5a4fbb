"""Find out whether the hooks still do their job. One that is never called would make any model look clean."""

import os
import re
from importlib import import_module

from magicc.doctor.records import DoctorCheck
from magicc.errors import CannotRunError

TESTED_TORCH = ("2.11", "2.13", "2.16")
INSTALL_TORCH = "pip install torch==2.13.0"
OTHER_TORCH = f"use a torch release that magicc is tested with: {INSTALL_TORCH}"


def is_tested(version: str) -> bool:
    return ".".join(version.split(".")[:2]) in TESTED_TORCH and "dev" not in version


def require_working_hooks(version: str) -> None:
    """On an untested torch, refuse to go on unless a test compile in a child shows that the patches work."""
    if is_tested(version):
        return
    import_module("torch._dynamo")
    answer, answering = os.pipe()
    if (child := os.fork()) == 0:
        try:
            found = try_hooks()
            os.write(answering, b"ok" if found.status == "ok" else found.detail.encode())
        except BaseException as error:
            os.write(answering, f"{error}".partition("\n")[0][:300].encode())
        finally:
            os._exit(0)
    os.close(answering)
    with os.fdopen(answer, errors="replace") as pipe:
        problem = pipe.read()
    os.waitpid(child, 0)
    if problem != "ok":
        message = f"magicc cannot watch torch {version}: {problem or 'a test compile ended its process'}"
        raise CannotRunError("missing-hook", message, hint=OTHER_TORCH)


def try_hooks() -> DoctorCheck:
    """Compile a function whose guards are known, since a patched function can keep its name and lose its meaning."""
    import torch

    from magicc.dynamo.frames import watch_frames, watch_graph_runs
    from magicc.dynamo.meter import Meter

    def branching(x: torch.Tensor) -> torch.Tensor:
        return x + 1 if x.shape[0] > 7 else x - 1

    meter = Meter()
    read: list[str] = []
    ran: list[str] = []
    watch_frames(lambda frame: read.extend(guard.code for guard in frame.shape_guards()))
    watch_graph_runs(ran.append)
    compiled = torch.compile(branching, backend="eager", dynamic=True)
    for length in (9, 12):
        compiled(torch.ones(length))
    traces = meter.counts().traces
    if not traces and not ran:
        detail = "torch.compile did not compile anything"
        return DoctorCheck("guards", "missing", detail, "unset TORCH_COMPILE_DISABLE and TORCHDYNAMO_DISABLE")
    if not any(re.search(r"\b[78]\b", code) for code in read):
        return DoctorCheck("guards", "missing", f"a test compile's `size > 7` is not among {read}", OTHER_TORCH)
    if (traces, len(ran)) != (1, 2):
        detail = f"1 trace and 2 runs were counted as {traces} and {len(ran)}"
        return DoctorCheck("guards", "missing", detail, OTHER_TORCH)
    return DoctorCheck("guards", "ok", "a test compile's guards were read, and its trace and runs counted")
