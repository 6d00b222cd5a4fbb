"""The part of a draft that says what runs, and where: the model or command, its device, settings and variables."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.environment import gpu_index
from magicc.config.compiling import KEYWORDS
from magicc.config.records import Config, ListInput, Program, Reference
from magicc.record.arguments import OF_THE_PROGRAM, arguments_of, of_kind
from magicc.record.draft.calls import Calls
from magicc.record.records import WITHHELD, Importable, ProcessState
from magicc.shapes.words import plural

MODEL_FILE = "magicc_model.py"


@dataclass(frozen=True)
class DraftedModel:
    config: Config  # with no inputs yet
    files: dict[str, str]
    notes: tuple[str, ...]


def draft_model(calls: Calls, folder: Path, *, portable: bool = False) -> DraftedModel:
    """A `portable` one is for a case, which has its own copy of the user's files."""
    process, state = calls.logs[0].process, calls.logs[0].state or ProcessState(1)
    roots = [root for form in {request.form for request, _ in calls.counts} for root in arguments_of(calls.forms[form])]
    devices = {tensor.part.device for tensor in of_kind(roots, "tensor")}
    on_gpu = "cuda" in devices or (not devices and process.environment.device != "cpu")
    indices = sorted({gpu_index(log.process.environment.device) for log in calls.logs})
    config = Config(
        str(folder),
        _program(calls, folder),
        ListInput(()),
        device="cuda" if on_gpu else "cpu",
        compile=None,
        threads=state.threads,
        env=dict(process.env),
        gpu_indices=tuple(indices) if on_gpu and indices != [0] and not portable else (),
    )
    found, context = calls.region.importable, calls.context
    is_plain = not (context.autocast or context.inference or calls.has_ranks or state.unwritten)
    if found and is_plain and not of_kind(roots, *OF_THE_PROGRAM) and _can_name(found, calls):
        options = None if found.compiled else calls.region.options
        config = replace(config, model=Reference(MODEL_FILE, "build"), compile=options, settings=state.settings)
        return DraftedModel(config, {MODEL_FILE: _model_source(found, None if portable else folder)}, ())
    # The program applies its own settings, but it must find its own modules.
    needed = [entry for entry in process.python_path if _is_needed(Path(entry), state)]
    if needed and not portable:
        config = replace(config, env=config.env | {"PYTHONPATH": os.pathsep.join(dict.fromkeys(needed))})
    return DraftedModel(config, {}, tuple(_notes(config, calls)))


def _is_needed(entry: Path, state: ProcessState) -> bool:
    """Whether a folder of PYTHONPATH has the user's files, or installed libraries."""
    return any(Path(file).is_relative_to(entry) for file in state.sources) or any(entry.glob("*.dist-info"))


def _program(calls: Calls, folder: Path) -> Program:
    head, process = calls.recording.head, calls.logs[0].process
    # A launcher would start every rank, and a worker stands in for one.
    argv, cwd = (process.argv, process.cwd) if calls.has_ranks and not _is_spawned(calls) else (head.command, head.cwd)
    is_near = Path(cwd).is_relative_to(folder) or folder.is_relative_to(cwd)
    return Program(argv, os.path.relpath(cwd, folder) if is_near else cwd, calls.region.name)


def _is_spawned(calls: Calls) -> bool:
    return "--multiprocessing-fork" in calls.logs[0].process.argv


def _can_name(found: Importable, calls: Calls) -> bool:
    is_dotted = all(word.isidentifier() for word in [*found.module.split("."), found.name])
    return is_dotted and (found.compiled or calls.region.options.keys() <= KEYWORDS.keys())


def _model_source(found: Importable, folder: Path | None) -> str:
    is_elsewhere = found.root and folder and Path(found.root).resolve() != folder
    head = f"import sys\n\nsys.path.append({found.root!r})\n\n\n" if is_elsewhere else ""
    return f"{head}def build():\n    from {found.module} import {found.name}\n\n    return {found.name}\n"


def _notes(config: Config, calls: Calls) -> Iterator[str]:
    assert isinstance(config.model, Program)
    if hidden := sum(WITHHELD in word for word in config.model.argv):
        yield f"{plural(hidden, 'word')} of the command looked secret and became {WITHHELD}; fill in what it needs"
    if calls.has_ranks and _is_spawned(calls):
        yield "the program starts its ranks itself; to warm it, `command` must be one that runs a single rank"
