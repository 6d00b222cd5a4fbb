"""`magicc explain`: open whatever the path holds, and compare two."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from magicc.bundle.manifest import is_bundle
from magicc.codec import decode
from magicc.errors import InputError
from magicc.explain.compiles.diagnosis import Caller, Diagnosis
from magicc.explain.compiles.records import CompilesReport, CompileSummary, ExplainReport
from magicc.explain.logs.lookups import Earlier, hits_of, misses_of
from magicc.explain.logs.reader import LogReader, is_log
from magicc.file_kinds import REPORT, kind_of_file
from magicc.record.read import read_recording
from magicc.record.records import HEAD_FILE, RUN_REPORT
from magicc.report.records import Finding
from magicc.shapes.point import format_ranks, plural
from magicc.trace.call import arguments_of, format_call
from magicc.trace.outcome import Counts

_HINT = "name the folder of TORCH_TRACE=DIR or a log in it, a recording, or the --report of `magicc run`"
_NOT_IN_A_LOG = "hooks that compiled code skips, and how many kernels were built or tuned; `magicc run` sees these"
_MAX_LISTED = 20
# These differ between any two processes.
_INCIDENTAL = ("debug_dir_root", "base_dir", "compile_threads", "log_file_name", "_save_config_ignore")


@dataclass
class _Job:
    report: ExplainReport
    settings: dict[str, str] = field(default_factory=dict)
    is_log: bool = False


def explain(path: Path, later: Path | None, strict: bool) -> ExplainReport:
    """Explain `path`; or with `later`, explain that one, and how it differs from `path`."""
    if later is None:
        return replace(_open(path, None, None).report, strict=strict)
    earlier = Earlier()
    first = _open(path, None, keep=earlier)
    second = _open(later, earlier if first.is_log else None, None)
    damage = [finding for finding in first.report.findings if finding.severity == "error"]
    partial = [f"{path} is too large to compare whole: only its first graphs were"] if earlier.is_partial else []
    return replace(
        second.report,
        strict=strict,
        earlier=str(path),
        findings=(*second.report.findings, *(each for each in damage if first.is_log)),
        notes=(*second.report.notes, *partial),
        differences=tuple(_differences(first, second)),
    )


def _open(path: Path, earlier: Earlier | None, keep: Earlier | None) -> _Job:
    if not path.exists():
        raise InputError("file", f"{path} does not exist", hint=_HINT)
    if path.name == HEAD_FILE or (path / HEAD_FILE).is_file():
        return _Job(_from_recording(path))
    if (kind := kind_of_file(path)) is REPORT:
        return _Job(_from_report(path))
    if path.is_dir() and is_bundle(path):
        raise InputError("wrong-kind", f"{path} is a bundle", hint="`magicc cache show` reads it")
    files = sorted({*path.iterdir(), *path.rglob("*.log*")}) if path.is_dir() else [path]
    if logs := [file for file in files if is_log(file)]:
        job = _from_logs(path, logs, earlier, keep)
        if lost := [file for file in files if file not in logs and file.name.startswith("dedicated_log_torch_trace")]:
            message = f"{plural(len(lost), 'log')} in {path} cannot be read at all, such as {lost[0].name}"
            job.report = replace(job.report, findings=(*job.report.findings, Finding("damaged-log", message)))
        return job
    if path.is_dir():
        raise InputError("wrong-kind", f"{path} holds no TORCH_TRACE log and no recording", hint=_HINT)
    what = f"{kind.name}, not" if kind else "empty, not" if path.stat().st_size == 0 else "not"
    message = f"{path} is {what} a TORCH_TRACE log, a recording or a report"
    raise InputError("wrong-kind", message, hint=(kind and kind.use) or _HINT)


def _from_logs(path: Path, logs: Sequence[Path], earlier: Earlier | None, keep: Earlier | None) -> _Job:
    diagnosis, traces, hits = Diagnosis(), 0, 0
    callers: list[Caller] = []
    findings = []
    settings: dict[str, str] = {}
    headless = []
    for reader in map(LogReader, logs):
        for caller, unnamed in reader.compilations():
            compilation = diagnosis.named(caller, unnamed)
            traces, hits = traces + compilation.is_trace, hits + hits_of(compilation)
            diagnosis.take(caller, compilation, list(misses_of(caller, compilation, earlier)))
            if keep:
                keep.add(compilation)
        callers += reader.callers
        settings = settings or reader.settings
        if reader.lacks_start:
            headless.append(reader.file)
        if gaps := list(reader.gaps()):
            message = f"{reader.file} is incomplete, and only what it holds is explained"
            findings.append(Finding("damaged-log", message, because="; ".join(gaps)))
    if len(findings) > 1:  # a job that is killed cuts every rank's log
        findings = [replace(findings[0], seen=f"{plural(len(findings) - 1, 'other log')} of these are incomplete too")]
    if headless:
        message = f"{headless[0]} lacks the first compiles of its process"
        because = "its start is cut off, or it is of a forked process and they are in the parent's log"
        findings.append(Finding("damaged-log", message, "error" if headless == logs else "warning", because=because))
    if not diagnosis.compiles:
        findings.append(Finding("no-compiled-code", f"{path} holds no compile, so nothing was explained"))
    report = ExplainReport(
        command="explain",
        path=str(path),
        processes=len(callers),
        findings=(*diagnosis.new_findings(), *_uneven(diagnosis.compiles), *findings),
        counts=Counts(traces, sum(miss.counts.graph_compiles for miss in diagnosis.misses)),
        hits=hits,
        misses=tuple(diagnosis.misses),
        causes=diagnosis.causes(),
        compiles=tuple(diagnosis.compiles),
        unknown=(_NOT_IN_A_LOG,),
    )
    return _Job(report, settings, is_log=True)


def _uneven(compiles: Sequence[CompileSummary]) -> Iterator[Finding]:
    """A rank that traces more often than the others, or misses where they hit, keeps them waiting."""
    ranks = {each.rank for each in compiles if each.rank is not None}
    steps: defaultdict[tuple[str, str], dict[int, CompileSummary]] = defaultdict(dict)
    for each in compiles:
        if each.rank is not None and not each.backward and (each.retraced or each.served == "miss"):
            # One more frame on a rank renumbers its later ones, so only the count of this frame's traces is taken.
            steps[each.frame, each.id.rpartition("/")[2]][each.rank] = each
    if uneven := [step for step in steps.values() if step.keys() != ranks]:
        step = max(uneven, key=lambda step: max(each.seconds for each in step.values()))
        worst = max(step.values(), key=lambda each: each.seconds)
        spared = format_ranks(sorted(ranks - step.keys()))
        more = f"; {plural(len(uneven) - 1, 'other compile')} were uneven too" if uneven[1:] else ""
        yield Finding(
            "uneven-compile",
            f"{format_ranks(sorted(step))} compiled {worst.frame} while {spared} did not",
            "warning",
            because=worst.retraced or "its graph was not in that rank's cache",
            seen=f"the others wait in their next collective for {worst.seconds:.1f} s{more}",
            location=worst.location,
            fix="give every rank the same sizes and cache, or a long compile can pass the collective's timeout",
        )


def _from_report(file: Path) -> ExplainReport:
    try:
        document = json.loads(file.read_bytes())
        command = document["command"]
        if command not in ("run", "explain") or "error" in document:
            what = "holds only an error" if "error" in document else f"is a report of `magicc {command}`"
            raise InputError("wrong-kind", f"{file} {what}, and has no compiles to explain", hint=_HINT)
        run = decode(CompilesReport, document)
    except (ValueError, KeyError, RecursionError) as error:
        raise InputError("damaged-report", f"{file} is cut short or damaged: {error}", hint="run it again") from None
    shared = {each.name: getattr(run, each.name) for each in fields(CompilesReport)}
    processes = len({each.pid for each in run.compiles} | {each.pid for each in run.misses})
    report = replace(ExplainReport(**shared, path=str(file), processes=processes), command="explain")
    if status := document.get("status"):
        report = replace(report, notes=(*run.notes, f"the command ended with status {status}, maybe before a compile"))
    if "causes" in document:
        return report
    diagnosis = Diagnosis()
    for miss in run.misses:
        diagnosis.take(Caller(miss.pid, miss.pid, miss.rank), None, [miss])
    unknown = "recompiles that built no graph, and graph breaks: an earlier magicc wrote this report"
    return replace(report, misses=tuple(diagnosis.misses), causes=diagnosis.causes(), unknown=(unknown,))


def _from_recording(path: Path) -> ExplainReport:
    recording = read_recording(path)
    compiled = [call for log in recording.logs for call in log.notable if call.compiled]
    calls = dict.fromkeys(
        f"call {call.position + 1} of {call.region}: "
        + format_call(arguments_of(recording.forms[call.request.form]), call.request.numbers)
        for call in compiled
    )
    if (recording.folder / RUN_REPORT).is_file():
        report = _from_report(recording.folder / RUN_REPORT)
    else:
        unknown = "times, failed guards, misses and graph breaks: this recording has only the calls"
        report = ExplainReport(
            command="explain",
            path="",
            counts=Counts(len(compiled)),
            hits=0,
            misses=(),
            has_lookups=False,
            unknown=(unknown,),
        )
    notes = tuple(dict.fromkeys([*report.notes, *recording.gaps]))
    return replace(report, path=str(path), processes=len(recording.logs), calls=tuple(calls), notes=notes)


def _differences(first: _Job, second: _Job) -> Iterator[str]:
    names = [name for name, value in second.settings.items() if first.settings.get(name, value) != value]
    found = [
        f"{name} was {first.settings[name][:60]} and is now {second.settings[name][:60]}"
        for name in (["torch"] if "torch" in names else names)  # another torch has other defaults
        if name.rpartition(".")[2] not in _INCIDENTAL
    ]
    before, after = (_traces(job.report) for job in (first, second))
    for frame in before | after:
        old, new = before.get(frame, []), after.get(frame, [])
        if len(old) != len(new):
            found.append(f"{frame} had {plural(len(old), 'trace')} and now has {len(new)}")
        for then, now in zip(old, new, strict=False):
            lost, gained = ([line for line in a.guards if line not in b.guards] for a, b in ((then, now), (now, then)))
            if lost and gained:
                found.append(f"{frame} needed `{lost[0]}` and now needs `{gained[0]}`")
                break
    for job, other, side in ((first, second, "first"), (second, first, "second")):
        found += [
            f"only the {side} compiled in {call}"
            for call in job.report.calls
            if call not in other.report.calls and other.report.calls
        ]
    counts = [(job.report.hits, job.report.counts.graph_compiles) for job in (first, second)]
    if counts[0] != counts[1]:
        then_and_now = (f"{plural(hits, 'hit')} and {plural(compiles, 'graph compile')}" for hits, compiles in counts)
        found.insert(0, "it had {}, and now has {}".format(*then_and_now))
    yield from found[:_MAX_LISTED]
    if found[_MAX_LISTED:]:
        yield f"and {len(found) - _MAX_LISTED} more"


def _traces(report: ExplainReport) -> dict[str, list[CompileSummary]]:
    """Those of the process that has most, by frame."""
    traces = [each for each in report.compiles if not each.backward and each.served != "runtime"]
    frames = defaultdict(list)
    for busiest, _ in Counter((each.pid, each.rank) for each in traces).most_common(1):
        for each in traces:
            if (each.pid, each.rank) == busiest:
                frames[each.frame].append(each)
    return frames
