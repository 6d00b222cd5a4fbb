"""`magicc init`: write a starter config with its model, or draft a config from a recording."""

import itertools
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from magicc.errors import InputError
from magicc.report.records import Report
from magicc.starter import CONFIG, starter_files

MAX_REGIONS = 16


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
    drafted: Drafted | None = None  # the region of DIR/magicc.yaml; None for the starter or a stub
    regions: tuple[Drafted, ...] = ()  # all that were looked at
    stub: str | None = None  # a `program:` config that is yet to be filled in


def init(folder: Path) -> InitReport:
    return _write(folder, starter_files())


def init_from(folder: Path, recorded: Path, region: str | None = None) -> InitReport:
    """Draft each region, or the one named. The first is in `folder` itself, and each other in a folder within it."""
    from magicc.record.draft.calls import choose_region, gather, other_regions
    from magicc.record.draft.config import config_text, draft_config, summary_of
    from magicc.record.draft.program import program_stub, stateful_argument
    from magicc.record.read import read_calls

    recording = read_calls(recorded)
    first = choose_region(recording, region)
    others = other_regions(recording, first)
    names = [first] if region else [first, *others[: MAX_REGIONS - 1]]
    files: dict[str, str] = {}
    configs, summaries, places, notes, obstacles = [], [], [], [], []
    for name in names:
        calls, place = gather(recording, name), Path() if name == first else _place_of(name, files)
        try:
            draft = draft_config(calls, folder / place)
        except InputError as error:
            if name == first:
                raise
            obstacles.append(error.message)
            continue
        summary = summary_of(draft, calls)
        configs.append(draft.config)
        summaries.append(summary)
        if not region and (kind := stateful_argument(calls)):
            obstacles.append(f"{name} takes a {kind}, which only the program can build for each request")
            continue
        files |= {
            str(place / file): text for file, text in {CONFIG: config_text(draft, summary), **draft.files}.items()
        }
        places.append(place)
        notes += [note if name == first else f"{name}: {note}" for note in draft.notes if note not in notes]
    if left := [name for name in others if name not in names]:
        listed = ", ".join(left[:4]) + (f" and {len(left) - 4} more" if len(left) > 4 else "")
        notes.insert(0, f"the program also calls {listed}, which no draft warms; `--region NAME` drafts one")
    stub = None
    if obstacles or len(names) > 1:
        why = "; ".join(obstacles) or f"one `program` covers all {len(others) + 1} regions, from the sizes of a request"
        stub = _place_of("program", files) if CONFIG in files else Path()
        text, more = program_stub(configs[0], summaries, why)
        files |= {str(stub / file): text for file, text in {CONFIG: text, **more}.items()}
        notes.append(f"{folder / stub / CONFIG} is a stub to fill in: {why}")
    commands = [command for place in dict.fromkeys([Path(), *places]) for command in _next(folder / place)]
    if Path() in places:
        commands[1] += f" --traffic {shlex.quote(str(recorded))}"
    report = _write(folder, files)
    return replace(
        report,
        notes=tuple(notes),
        next=tuple(commands),
        drafted=summaries[0] if Path() in places else None,
        regions=tuple(summaries),
        stub=None if stub is None else str(folder / stub / CONFIG),
    )


def _place_of(name: str, files: Mapping[str, str]) -> Path:
    stem = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:80] or "region"
    stems = (f"{stem}-{number}" if number else stem for number in itertools.count())
    return Path(next(each for each in stems if f"{each}/{CONFIG}" not in files and each != "bundle"))


def _next(folder: Path) -> tuple[str, str]:
    config, bundle = (shlex.quote(str(folder / name)) for name in (CONFIG, "bundle"))
    return f"magicc warm {config} --out {bundle}", f"magicc validate {bundle}"


def _write(folder: Path, files: Mapping[str, str]) -> InitReport:
    contents = {folder / name: text for name, text in files.items()}
    if folder.exists() and not folder.is_dir():
        raise InputError("exists", f"{folder} is not a folder", hint="name a folder, new or not")
    # Checked together, so that a refusal leaves nothing half written.
    if taken := [str(file) for file in contents if file.exists() or file.is_symlink()]:
        raise InputError(
            "exists", f"init never overwrites, and found {' and '.join(taken)}", hint="name another folder"
        )
    for file, text in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    return InitReport(command="init", files=tuple(map(str, contents)), next=_next(folder))
