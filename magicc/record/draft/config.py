"""Draft a config from a recording: what runs and where, and the file for people to edit."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import wrap

from magicc.bundle.environment import gpu_index
from magicc.config.dump import to_document
from magicc.config.edit import section
from magicc.config.records import Command, Config, ListInput, Reference
from magicc.config.running import KEYWORDS
from magicc.record.draft.calls import Calls
from magicc.record.draft.paths import way_from, without_host_paths
from magicc.record.draft.ranges import format_values
from magicc.record.draft.requests import Draft, draft_requests
from magicc.record.draft.variants import PROCESSES, VARIANT, Sent
from magicc.record.records import WITHHELD, Importable, RecordedState
from magicc.shapes.point import plural
from magicc.starter.init import Drafted
from magicc.trace.call import OF_THE_PROGRAM, arguments_of, of_kind

MODEL_FILE = "magicc_model.py"
_ALWAYS = ("device", "modes", "inputs")
_COMMENTS = {
    "command": "magicc starts this, stops it at the region's first call, and sends the region requests of its own.",
    "sizes": "From the least to the most that was recorded. Widen them to all that production may send.",
    "where": "These held in every recorded call. Remove those that held by chance.",
    "first": "The first recorded request.",
    "settings": "What the program had changed from torch's defaults.",
    "threads": "As recorded. A CPU graph is compiled for its thread count.",
    "max_graphs": "Sizes of 0 and 1, and static shapes, each take graphs of their own.",
}
_SIZES = {
    VARIANT: "`variant` picks a branch of the inputs function.",
    PROCESSES: "`processes` only gives the config its ranks: each of them may get any request.",
}


def draft_config(calls: Calls, folder: Path) -> Draft:
    draft = _draft(calls, folder, ())
    config, notes = without_host_paths(draft.config)
    if config.device != "cpu":
        config = replace(config, threads=None)
    return replace(draft, config=config, notes=(*_notes(calls, draft), *draft.notes, *notes))


def draft_for_case(calls: Calls, folder: Path, needed: Collection[Sent]) -> Draft:
    return _draft(calls, folder, needed)


def _draft(calls: Calls, folder: Path, needed: Collection[Sent]) -> Draft:
    subject = _draft_model(calls, folder.resolve(), portable=bool(needed))
    draft = draft_requests(subject.config, calls, needed)
    return replace(draft, files=subject.files | draft.files, notes=(*subject.notes, *draft.notes))


def _notes(calls: Calls, draft: Draft) -> Iterator[str]:
    recording = calls.recording
    yield from recording.gaps
    if calls.elsewhere:
        yield (
            f"left out {plural(calls.elsewhere, 'call')} that differed from the first in autocast, inference mode, "
            "the module's training flag or the world size"
        )
    if calls.failed:
        yield f"left out {plural(calls.failed, 'call')} that failed"
    if len({request for request, _ in calls.counts}) == 1 and not draft.config.context_parallel:
        yield "every call had the same shapes, so nothing shows which sizes may vary"
    if len(threads := {log.state.threads for log in calls.logs if log.state}) > 1:
        yield f"the processes had {' and '.join(map(str, sorted(threads)))} threads, and a bundle serves one count"
    if missing := calls.world_size - len({log.process.rank for log in calls.logs}):
        yield f"the recording lacks {missing} of the {calls.world_size} ranks"


@dataclass(frozen=True)
class DraftedModel:
    config: Config  # with no inputs yet
    files: dict[str, str]
    notes: tuple[str, ...]


def _draft_model(calls: Calls, folder: Path, *, portable: bool = False) -> DraftedModel:
    """Draft what runs and where. `portable` is for a case, which has its own copy of the user's files."""
    process, state = calls.logs[0].process, calls.logs[0].state or RecordedState(1)
    roots = [root for form in {request.form for request, _ in calls.counts} for root in arguments_of(calls.forms[form])]
    devices = {tensor.part.device for tensor in of_kind(roots, "tensor")}
    on_gpu = "cuda" in devices or (not devices and process.environment.device != "cpu")
    indices = sorted({gpu_index(log.process.environment.device) for log in calls.logs})
    config = Config(
        str(folder),
        _command(calls, folder),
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
        is_far = found.root and not portable and way_from(folder, str(Path(found.root).resolve())) is None
        notes = [f"`{found.module}` was imported from far from this folder; put it on PYTHONPATH"] if is_far else []
        return DraftedModel(config, {MODEL_FILE: _model_source(found, None if portable else folder)}, tuple(notes))
    # The program applies its own settings, but it must find its own modules.
    needed = [entry for entry in process.python_path if _is_needed(Path(entry), state)]
    if needed and not portable:
        config = replace(config, env=config.env | {"PYTHONPATH": os.pathsep.join(dict.fromkeys(needed))})
    return DraftedModel(config, {}, tuple(_model_notes(config, calls)))


def _is_needed(entry: Path, state: RecordedState) -> bool:
    """Whether a folder of PYTHONPATH has the user's files, or installed libraries."""
    return any(Path(file).is_relative_to(entry) for file in state.sources) or any(entry.glob("*.dist-info"))


def _command(calls: Calls, folder: Path) -> Command:
    head, process = calls.recording.head, calls.logs[0].process
    # A launcher would start every rank, and a worker stands in for one.
    argv, cwd = (process.argv, process.cwd) if calls.has_ranks and not _is_spawned(calls) else (head.command, head.cwd)
    is_near = Path(cwd).is_relative_to(folder) or folder.is_relative_to(cwd)
    return Command(argv, os.path.relpath(cwd, folder) if is_near else cwd, calls.region.name)


def _is_spawned(calls: Calls) -> bool:
    return "--multiprocessing-fork" in calls.logs[0].process.argv


def _can_name(found: Importable, calls: Calls) -> bool:
    is_dotted = all(word.isidentifier() for word in [*found.module.split("."), found.name])
    return is_dotted and (found.compiled or calls.region.options.keys() <= KEYWORDS.keys())


def _model_source(found: Importable, folder: Path | None) -> str:
    way = way_from(folder, str(Path(found.root).resolve())) if found.root and folder else None
    path = f"import sys\nfrom pathlib import Path\n\nsys.path.append(str((Path(__file__).parent / {way!r}).resolve()))"
    head = f"{path}\n\n\n" if way and way != "." else ""
    return f"{head}def build():\n    from {found.module} import {found.name}\n\n    return {found.name}\n"


def _model_notes(config: Config, calls: Calls) -> Iterator[str]:
    assert isinstance(config.model, Command)
    if hidden := sum(WITHHELD in word for word in config.model.argv):
        yield f"{plural(hidden, 'word')} of the command looked secret and became {WITHHELD}; fill in what it needs"
    if calls.has_ranks and _is_spawned(calls):
        yield "the program starts its ranks itself; to warm it, `command` must be one that runs a single rank"


def summary_of(draft: Draft, calls: Calls) -> Drafted:
    config, found, parallel = draft.config, calls.region.importable, draft.config.context_parallel
    ranks = None
    if parallel:
        shared = f"sharing {' + '.join(parallel.over)} ({parallel.split})"
        ranks = f"{parallel.sizes[0]}, {'each with any request' if parallel.over == (PROCESSES,) else shared}"
    return Drafted(
        region=calls.region.name,
        subject=f"`{config.model}`" if isinstance(config.model, Command) or not found else found.module,
        calls=draft.calls,
        recorded=calls.recording.calls[calls.region.name],
        sizes={size.name: format_values(size) for size in config.sizes if size.name != PROCESSES},
        relations=draft.relations,
        ranks=ranks,
    )


def config_text(draft: Draft, summary: Drafted) -> str:
    config, notes = draft.config, draft.notes
    heading = f"Drafted from {plural(summary.calls, 'recorded call')} of {summary.region}."
    document = to_document(config)
    compile = None if isinstance(config.model, Command) else dict[str, bool]()
    defaults = to_document(Config(config.folder, config.model, config.inputs, compile=compile))
    blocks = ["".join(comment([heading, *(f"Note: {note}." for note in notes)]))]
    for key, value in document.items():
        if key in ("model", "command", *_ALWAYS) or value != defaults.get(key):
            remarks = [text for name, text in _SIZES.items() if key == "sizes" and name in value]
            remark = "".join(comment([*filter(None, [_COMMENTS.get(key)]), *remarks]))
            blocks.append(remark + section(key, value, inline=key in ("modes", "first", "compile", "gpu_indices")))
    return "\n".join(blocks)


def comment(paragraphs: Sequence[str]) -> Iterator[str]:
    for paragraph in paragraphs:
        printable = "".join(character if character.isprintable() else "?" for character in paragraph)
        yield from (f"# {line}\n" for line in wrap(printable, 118))
