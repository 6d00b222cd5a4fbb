"""`magicc init`: write a starter config with its model, or draft a config from a recording."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from magicc.errors import InputError
from magicc.report.records import Report
from magicc.starter import CONFIG, starter_files


@dataclass(frozen=True)
class Drafted:
    region: str
    subject: str  # the function or the command
    calls: int  # the recorded calls that the config declares
    recorded: int  # all those of the region
    sizes: dict[str, str] = field(default_factory=dict)
    relations: tuple[str, ...] = ()  # such as `x.shape[0] == counts_0 + counts_1`
    ranks: str | None = None


@dataclass(frozen=True, kw_only=True)
class InitReport(Report):
    files: tuple[str, ...]
    next: tuple[str, ...]  # commands to run
    drafted: Drafted | None = None  # None for the starter


def init(folder: Path) -> InitReport:
    return _write(folder, starter_files())


def init_from(folder: Path, recorded: Path, region: str | None = None) -> InitReport:
    from magicc.record.draft.calls import choose_region, gather
    from magicc.record.draft.config import config_text, draft_config, summary_of
    from magicc.record.read import read_calls

    recording = read_calls(recorded)
    calls = gather(recording, choose_region(recording, region))
    draft = draft_config(calls, folder)
    summary = summary_of(draft, calls)
    report = _write(folder, {CONFIG: config_text(draft, summary), **draft.files})
    validate = f"{report.next[-1]} --traffic {shlex.quote(str(recorded))}"
    return replace(report, notes=draft.notes, next=(*report.next[:-1], validate), drafted=summary)


def _write(folder: Path, files: Mapping[str, str]) -> InitReport:
    contents = {folder / name: text for name, text in files.items()}
    if folder.exists() and not folder.is_dir():
        raise InputError("exists", f"{folder} is not a folder", hint="name a folder, new or not")
    # Checked together, so that a refusal leaves nothing half written.
    if taken := [str(file) for file in contents if file.exists() or file.is_symlink()]:
        raise InputError(
            "exists", f"init never overwrites, and found {' and '.join(taken)}", hint="name another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in contents.items():
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    config, bundle = (shlex.quote(str(folder / name)) for name in (CONFIG, "bundle"))
    return InitReport(
        command="init",
        files=tuple(map(str, contents)),
        next=(f"magicc warm {config} --out {bundle}", f"magicc validate {bundle}"),
    )
