"""`--save-case`: write each finding as a case that needs nothing from the user's project."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from magicc.bundle.environment import Environment
from magicc.bundle.fingerprint import source_root
from magicc.codec import has_digest
from magicc.config.records import Command, Config, Point, Reference
from magicc.errors import InputError
from magicc.prove.session import Session
from magicc.report.records import Finding, Report
from magicc.repro.case import Case, CaseCall, FailureSignature, breaks, host_of, seen_in, signature_of
from magicc.repro.sources import (
    UNSEEN_NEEDS,
    absolute_paths,
    carry_program,
    choose_data,
    import_path,
    named_files,
    python_path,
)
from magicc.repro.write import clear_destination, write_case
from magicc.shapes.range import Range
from magicc.trace.pins import Pins

R = TypeVar("R", bound=Report)


def keep_cases(session: Session, report: R, pins: Pins | None, later_sources: Mapping[str, str]) -> R:
    """`later_sources` are the user's files that only a call imported."""
    folder = session.options.save_case
    if folder is None or not report.findings:
        return report
    sources = {**session.built.code.sources, **later_sources}
    return with_cases(report, session.config, folder, sources=sources, environment=session.environment, pins=pins)


def with_cases(
    report: R,
    config: Config,
    folder: Path,
    *,
    sources: Mapping[str, str],
    environment: Environment,
    pins: Pins | None,
) -> R:
    """The report, with `case` set on each finding that has a witness. Cases saved there earlier are replaced."""
    chosen = [at for at, finding in enumerate(report.findings) if finding.witness is not None]
    if not chosen:
        return replace(report, notes=(*report.notes, "no case was saved, since no finding has a witness"))
    stored, contents, requires, data = _self_contained(config, sources)
    # Not `auto`: where the GPU is missing, a replay should say so instead of passing on the CPU.
    stored = replace(stored, first=None, device=environment.device.partition(":")[0])
    clear_destination(folder)
    findings, notes = list(report.findings), list(report.notes)
    notes += [f"a case carries the data files {', '.join(data)}"] if data else []
    notes += [f"a case needs {each}" for each in requires if each != UNSEEN_NEEDS]
    for number, at in enumerate(chosen, start=1):
        home = folder if len(chosen) == 1 else folder / f"{number}-{findings[at].code}"
        case = replace(_case(findings[at], stored), pins=pins, seen_in=seen_in(environment), requires=requires)
        if case.failure:
            case = replace(case, expect={host_of(environment): "reproduced"})
        else:
            notes.append(f"{home} has the requests but no failure to look for, since none was seen in a run")
        write_case(case, home, contents)
        findings[at] = replace(findings[at], case=str(home))
    return replace(report, findings=tuple(findings), notes=tuple(notes))


def _case(finding: Finding, config: Config) -> Case:
    assert finding.witness is not None
    witness, warmed, history, about = finding.witness, finding.warmed, finding.history, finding.message
    if finding.code == "uncacheable":
        warmed = warmed or (witness,)
    elif finding.code == "unstable-guards":
        history = (*history, witness)
    failure = None
    if finding.fault:
        failure = signature_of(finding.fault)
    elif finding.code == "eager-fallback" or (finding.code == "recompile-limit" and history):
        failure = FailureSignature("eager-fallback")
    elif finding.effect == "recompile" and warmed:
        failure = FailureSignature("cache-miss")
    elif finding.effect == "recompile" and history:
        failure = _recompile(finding, config, history)
    elif finding.effect == "unguarded" and history and config.guards == "dropped":
        # With guards dropped nothing goes wrong here, so nothing would tell a mended model from this one.
        config, failure = replace(config, guards="kept"), _recompile(finding, config, history)
        about += ". Guards are kept here, so that the unchecked assumption shows as a recompile."
    mode = finding.mode or config.modes[0]
    calls = [
        CaseCall(point, mode, restart=bool(warmed) and at == len(warmed))
        for at, point in enumerate([*warmed, *history, witness])
    ]
    return Case(config, tuple(calls), failure, about)


def _recompile(finding: Finding, config: Config, history: Sequence[Point]) -> FailureSignature:
    """The signature of a recompile, with the broken assumption that tells it from other recompiles."""
    assert finding.witness is not None
    local_sizes = Range(config).local_sizes
    # A constant is the first call's own size, and would keep that call from shrinking.
    assumes = None if finding.code == "constant" else finding.assumes
    known = assumes and breaks(assumes, [local_sizes(point) for point in history], local_sizes(finding.witness))
    return FailureSignature("recompile", assumes=assumes if known else None)


def _self_contained(
    config: Config, sources: Mapping[str, str]
) -> tuple[Config, dict[str, bytes], tuple[str, ...], tuple[str, ...]]:
    """The config with the paths of a case, the files to put there, what else it needs, and its data files."""
    root = source_root(config)
    named = {
        key: Path(config.folder, reference.target).resolve()
        for key, reference in (("model", config.model), ("inputs", config.inputs))
        if isinstance(reference, Reference) and reference.is_file
    }
    contents = {str(file.relative_to(root)): file.read_bytes() for file in named.values()}
    # The one folder of a case that a worker imports from.
    importable = named["model"].parent.relative_to(root) if "model" in named else Path()
    read = {Path(name).resolve(): _unchanged(name, sha256) for name, sha256 in sources.items()}
    for file, content in read.items():
        if file.is_relative_to(root):
            contents[str(file.relative_to(root))] = content
        if file not in named.values() and (imported_as := import_path(file, root, python_path(), Path.cwd())):
            contents[str(importable / imported_as)] = content
    moved = {key: replace(getattr(config, key), target=str(file.relative_to(root))) for key, file in named.items()}
    if not isinstance(config.model, Command):
        code = read | {file: file.read_bytes() for file in named.values()}
        data = choose_data(named_files(code, ()), root, absolute_paths(code))
        carried_data = {str(file.relative_to(root)): content for file, content in data.carried.items()}
        return replace(config, **moved), contents | carried_data, tuple(data.requires(root)), tuple(carried_data)
    cwd = Path(config.folder, config.model.cwd).resolve()
    entries = [(cwd / entry).resolve() for entry in config.env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    carried = carry_program(config.model, cwd, read, [*entries, *python_path()])
    env = {name: value for name, value in config.env.items() if name != "PYTHONPATH"}
    # An inputs function may import the same files from where they were.
    contents = (contents if named else {}) | carried.contents
    return replace(config, model=carried.program, env=env, **moved), contents, carried.requires, carried.data


def _unchanged(name: str, sha256: str) -> bytes:
    content = Path(name).read_bytes()
    if not has_digest(content, sha256):
        raise InputError("source-changed", f"{name} changed while it was being run", hint="run it again")
    return content
