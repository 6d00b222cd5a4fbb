"""`repro --export`: write a script that needs only torch, and run it to see that it fails in the same way."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from magicc.errors import InputError
from magicc.procs.worker import SETUP_SECONDS
from magicc.repro.case import Case, FailureSignature
from magicc.repro.player import Player
from magicc.repro.records import ExportedScript, ReproReport
from magicc.repro.script import is_script, require_exportable, script_of
from magicc.repro.signature import ILLEGAL_ACCESS, generalize

# What a script prints for the failures that are not an exception of the model's.
_LAST_WORDS = {
    "timeout": "Timeout (",
    "recompile": "RecompileError",
    "cache-miss": "cache miss in a new process",
    "eager-fallback": "FailOnRecompileLimitHit",
}
_COMPARED_LETTERS = 60


def check_script_path(file: Path, case: Case, shrunk: Path | None = None) -> None:
    if file.suffix != ".py" or file.is_dir():
        raise InputError("usage", f"{file} is not the name of a Python file", hint="write it like `--export bug.py`")
    require_exportable(case)
    folders = [Path(case.config.folder), *([shrunk.resolve()] if shrunk else [])]
    if file.resolve() in [folder / name for folder in folders for name in case.files]:
        raise InputError("usage", f"{file} is part of the case", hint="name another file")
    if file.exists() and not (file.is_file() and is_script(file)):
        raise InputError("usage", f"{file} exists and is not an earlier export", hint="name a new file")


def export(player: Player, case: Case, report: ReproReport, file: Path) -> ReproReport:
    """Write the script and run it. `case` must end with the call that fails."""
    assert report.failure is not None
    signature, notes = report.failure.signature, list(report.notes)
    if signature.kind == "too-slow":
        return replace(report, notes=(*notes, "no script was written: a timing check cannot be exported"))
    if case.pins and any(case.pins.dynamic.values()):
        notes.append("the script leaves out the pins on dynamic sizes, which no torch setting can express")
    check_script_path(file, case)  # again, as shrinking takes long
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(script_of(case, report.failure, report.environment.device, case.seen_in), encoding="utf-8")
    player.progress.stage("Running the script")
    status, output = _run(file, player.scratch, len(case.calls) * (case.config.timeout + SETUP_SECONDS))
    with player.launcher(case.config.env).log.open("a") as log:
        log.write(output)
    errors = [line for line in output.splitlines() if line.partition(":")[0].endswith(("Error", "Exception"))]
    last_words = (errors or output.strip().splitlines() or [""])[-1][:300]
    exported = ExportedScript(str(file), status != 0 and _shows(signature, output), last_words)
    return replace(report, exported=exported, notes=tuple(notes))


def _run(file: Path, scratch: Path, seconds: float) -> tuple[int, str]:
    with subprocess.Popen(
        [sys.executable, "-P", str(file.resolve())],
        env=os.environ | {"TMPDIR": str(scratch)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            return 1, f"no end within {seconds:g} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output


def _shows(signature: FailureSignature, output: str) -> bool:
    if signature.kind in _LAST_WORDS:
        return _LAST_WORDS[signature.kind] in output
    if signature.kind == "died":
        return f"the process ended with {signature.name}" in output
    if signature.kind == "wrong-result":
        return f"AssertionError: {signature.name}:" in output
    named = signature == ILLEGAL_ACCESS or signature.name in output
    return named and signature.message[:_COMPARED_LETTERS] in generalize(output)
