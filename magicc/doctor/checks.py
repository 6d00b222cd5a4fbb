"""`magicc doctor`: can this machine warm and serve, and if not, what does it lack?"""

import json
import mmap
import os
import platform
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from magicc.bench.children import Children, package_folder, torch_has_bytecode
from magicc.bundle.files import INDEX, NATIVE
from magicc.bundle.manifest import read_manifest
from magicc.bundle.native import WARM_AGAIN, advice_on_native
from magicc.codec import decode
from magicc.doctor.records import DoctorCheck, DoctorReport
from magicc.errors import MagiccError
from magicc.procs.launcher import Launcher
from magicc.report.progress import Progress
from magicc.report.records import Finding

_LIBRARIES = ("z3", "yaml", "filelock")  # those that this command could start without
_NEEDED_BYTES = 256 << 20  # Inductor's precompiled header, and a few kernels
_ROOMY_BYTES = 2 << 30
_SECONDS = 600.0
_OTHER_FOLDER = "set TMPDIR to another folder"


def doctor(progress: Progress, bundles: Sequence[Path] = ()) -> DoctorReport:
    progress.stage("Checking this machine")
    checks, log = [_python(), *_bytecode(), _temporary_folder()], None
    try:
        with tempfile.TemporaryDirectory(prefix="magicc-") as scratch, Launcher({}) as launcher:
            log = str(launcher.log)
            checks += _with_torch(Children({}, Path(scratch), launcher.log))
    except OSError as error:
        checks.append(DoctorCheck("torch", "missing", f"it could not be checked: {error}", _OTHER_FOLDER))
    checks += _old_bundles(bundles)
    findings = (
        Finding("missing", f"{check.name}: {check.detail}", fix=check.fix)
        for check in checks
        if check.status == "missing"
    )
    return DoctorReport(command="doctor", findings=tuple(findings), log=log, checks=tuple(checks))


def _python() -> DoctorCheck:
    if absent := [name for name in _LIBRARIES if not find_spec(name)]:
        fix = "install magicc again from its wheel, git URL or checkout, without --no-deps"
        return DoctorCheck("Python", "missing", f"{sys.executable} has no {', '.join(absent)}", fix)
    return DoctorCheck("Python", "ok", f"{platform.python_version()} at {sys.executable}")


def _old_bundles(named: Sequence[Path]) -> Iterator[DoctorCheck]:
    nearby = (index.parents[1] for depth in range(3) for index in Path().glob(f"{'*/' * depth}{NATIVE}/{INDEX}"))
    for bundle in named or sorted(nearby):
        try:
            if advice := advice_on_native(bundle, read_manifest(bundle)):
                yield DoctorCheck(str(bundle), "warning", advice, WARM_AGAIN)
        except MagiccError as error:
            if named:
                yield DoctorCheck(str(bundle), "warning", error.message, error.hint)


def _bytecode() -> Iterator[DoctorCheck]:
    if torch_has_bytecode():
        yield DoctorCheck("bytecode", "ok", "torch has its .pyc files")
    elif folder := package_folder("torch"):
        command = shlex.join([sys.executable, "-m", "compileall", "-qq", "-j0", str(folder.parent)])
        detail = "torch has no .pyc files, which doubles the time of a warm start"
        yield DoctorCheck("bytecode", "warning", detail, f"when you build the image, run: {command}")


def _temporary_folder() -> DoctorCheck:
    folder = os.environ.get("TMPDIR") or "/tmp"
    try:
        free = shutil.disk_usage(folder).free
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
            try:
                # What loading a kernel does, so it also meets a `noexec` mount or a security policy.
                mmap.mmap(file.fileno(), 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC).close()
            except PermissionError:
                detail = f"{folder} does not let kernels be loaded from it"
                return DoctorCheck("TMPDIR", "missing", detail, f"mount it without noexec, or {_OTHER_FOLDER}")
    except OSError as error:
        return DoctorCheck("TMPDIR", "missing", f"{folder}: {error.strerror}", f"create it, or {_OTHER_FOLDER}")
    detail = f"{folder} has {free / 1e9:.1f} GB free"
    if free < _ROOMY_BYTES:
        fix = f"free some space, or {_OTHER_FOLDER}"
        return DoctorCheck("TMPDIR", "missing" if free < _NEEDED_BYTES else "warning", detail, fix)
    return DoctorCheck("TMPDIR", "ok", f"{detail} and allows execution")


def _with_torch(children: Children) -> list[DoctorCheck]:
    # Or the next run would find the bytecode that this one left, and stop warning of its absence.
    children.env["PYTHONDONTWRITEBYTECODE"] = "1"
    answers = children.scratch / "answers"
    answers.touch()
    finished = children.python(["-m", "magicc.agent.checkup", answers], _SECONDS)
    checks = [decode(DoctorCheck, json.loads(line)) for line in answers.read_text().split("\n")[:-1]]
    if finished.status:
        when = f"after the {checks[-1].name} check" if checks else "while importing it"
        fix = f"reinstall torch; the process's output is in {children.log}"
        checks.append(DoctorCheck("torch", "missing", f"a process ended {when} ({finished.ending})", fix))
    return checks
