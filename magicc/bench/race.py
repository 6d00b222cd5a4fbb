"""`magicc bench`: time starting, warming, the command line and recording, beside the stock alternatives."""

import json
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bench.children import Children, package_folder, share_bytecode
from magicc.bench.processes import ProcessRace, Service, service_of
from magicc.bench.records import (
    CONTENDERS,
    PARTS,
    PROCESS_CONTENDERS,
    RECORDED_CALLS,
    SAVERS,
    BenchReport,
    Comparison,
    Contender,
    Measurement,
    Overhead,
    Timing,
    Trial,
)
from magicc.bundle.files import has_native
from magicc.bundle.manifest import read_manifest
from magicc.codec import decode, encode
from magicc.config.records import Config, Mode
from magicc.errors import CannotRunError, Exit, InputError
from magicc.procs.capacity import usable_cores
from magicc.procs.job import Call
from magicc.procs.process import PYTHON, new_log
from magicc.prove.session import Options, searchable
from magicc.record.read import read_recording
from magicc.report.progress import Progress
from magicc.report.records import Finding, WarmReport
from magicc.shapes.point import plural

_WARM, _LOOP, _IMPORT = "magicc warm", "one process", "import torch"
_NATIVE, _PRECOMPILE = "magicc-native", "precompile"
_COMMAND_SECONDS = 300.0
_NO_LIMIT = 86400.0
_UNCOMPARED = "the results of whole processes were not compared with eager's; `magicc validate` does that"


@dataclass(frozen=True)
class Race:
    """What to time."""

    config_file: Path
    overrides: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()  # none: those that suit the config
    contenders: tuple[str, ...] = (*CONTENDERS, "warm-cache")
    repeats: int = 3
    bundle: Path | None = None


def bench(config: Config, race: Race, options: Options) -> BenchReport:
    search, progress = searchable(config), options.progress
    race = replace(race, parts=_parts(config, race.parts))
    point = config.first or search.nearest(search.range.typical())
    assert point is not None
    mode: Mode = "inference" if "inference" in config.modes else "train"
    call = Call(search.range.local_sizes(point), mode)
    if race.bundle:
        # `load` sets the bundle's thread count, so the others must have it too.
        threads = read_manifest(race.bundle).serving.threads
        if config.threads not in (None, threads):
            message = f"the config has {plural(config.threads or 0, 'thread')} and {race.bundle} has {threads}"
            raise InputError("usage", message, hint="name a bundle that was warmed from this config")
        config = replace(config, threads=threads)
    start = warm = cli = record = process = None
    log = new_log()
    with tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as scratch:
        children = Children(config.environ, Path(scratch), log)
        progress.stage("Warming Python's bytecode")
        notes = share_bytecode(children)
        host = Measurement() if set(race.parts) <= {"cli", "record"} else _rehearse(children, config, call, progress)
        config = replace(config, threads=host.threads or None)
        bundle: Path | str = race.bundle or "no bundle was built"
        needs_bundle = {"start", "process"} & {*race.parts} and any(n.startswith("magicc") for n in race.contenders)
        if "warm" in race.parts or (needs_bundle and not race.bundle):
            progress.stage("Timing magicc warm" if "warm" in race.parts else "Building a bundle")
            timing, warmed = _time_warm(children, config, race, options.jobs)
            built = Path(warmed.bundle) if warmed and warmed.bundle else f"no bundle: {timing.problem}"
            bundle = race.bundle or built
            if "warm" in race.parts:
                warm = _compare([_time_loop(children, config, warmed, progress), timing], _WARM)
        if "start" in race.parts:
            contenders = tuple(name for name in race.contenders if name in CONTENDERS)
            if _NATIVE in contenders and (reason := _add_native(children, config, race, bundle, options)):
                contenders = tuple(name for name in contenders if name != _NATIVE)
                notes = (*notes, f"{_NATIVE} was not timed: {reason}")
            if _PRECOMPILE in contenders and not _has_precompile():
                contenders = tuple(name for name in contenders if name != _PRECOMPILE)
                notes = (*notes, f"{_PRECOMPILE} was not timed: torch.compiler.precompile does not exist in this torch")
            starts = Starts(children, config, call, bundle)
            start = _compare(starts.time(contenders, race.repeats, progress), "magicc") if contenders else None
        if "process" in race.parts:
            other = search.nearest(search.range.modest(), *(f"{name} != {point[name]}" for name in _varied(config)))
            requests = [search.range.local_sizes(each) for each in (point, other or point)]
            service = service_of(config, requests, mode, children.scratch)
            process = _time_processes(children, service, bundle, race.contenders, race.repeats, progress)
            notes = (*notes, _UNCOMPARED)
        if "cli" in race.parts:
            cli = _compare(_time_commands(children, race.repeats, progress), _IMPORT)
        if "record" in race.parts:
            progress.stage("Timing magicc run --record")
            record = time_recording(children, config, call)
    failed = (
        [Finding("contender-failed", f"magicc run --record: {record.problem}")] if record and record.problem else []
    )
    return BenchReport(
        command="bench",
        findings=(*_findings([start, warm, cli, process]), *failed),
        notes=notes,
        log=str(log),
        environment=host.environment,
        cores=usable_cores(),
        threads=config.threads,
        point=point,
        mode=mode,
        repeats=race.repeats,
        start=start,
        warm=warm,
        cli=cli,
        record=record,
        process=process,
    )


def bench_command(
    argv: tuple[str, ...], contenders: Sequence[str], repeats: int, bundle: Path | None, progress: Progress
) -> BenchReport:
    log = new_log()
    with tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as scratch:
        children = Children({}, Path(scratch), log)
        notes = share_bytecode(children)
        served: Path | str = bundle or children.scratch / "bundle"
        if "magicc" in contenders and not bundle:
            progress.stage("Building a bundle")
            warmed = children.python(["-m", "magicc", "warm", "--quiet", "--out", served, "--", *argv], _NO_LIMIT)
            served = f"no bundle: {warmed.ending}" if warmed.status else served
        process = _time_processes(children, Service(argv, _NO_LIMIT), served, contenders, repeats, progress)
    return BenchReport(
        command="bench",
        findings=_findings([process]),
        notes=(*notes, _UNCOMPARED),
        log=str(log),
        environment=None,
        cores=usable_cores(),
        threads=None,
        point={},
        mode="inference",
        repeats=repeats,
        start=None,
        warm=None,
        cli=None,
        process=process,
    )


def _parts(config: Config, asked: tuple[str, ...]) -> tuple[str, ...]:
    if not config.is_program:
        return asked or tuple(part for part in PARTS if part != "process")
    if unfit := [part for part in asked if part in ("start", "record")]:
        raise InputError("usage", f"`{unfit[0]}` times a model, and this is a program", hint="use --only process")
    return asked or ("process",)


def _varied(config: Config) -> list[str]:
    return [size.name for size in config.sizes if size.low < size.high]


def _time_processes(
    children: Children, service: Service, bundle: Path | str, names: Sequence[str], repeats: int, progress: Progress
) -> Comparison:
    chosen = [name for name in PROCESS_CONTENDERS if name in names or name == "eager"]  # a delay needs eager's time
    return ProcessRace(children, service, bundle).time(chosen, repeats, progress)


def _rehearse(children: Children, config: Config, call: Call, progress: Progress) -> Measurement:
    """Run the model once before timing, so that a mistake in it ends the command and is blamed on no contender."""
    progress.stage("Building the model")
    reading, _ = children.trial(Trial("rehearse", config, (call,)))
    if refusal := reading.refusal:
        error = InputError if refusal.exit_code == Exit.BAD_INPUT else CannotRunError
        raise error(
            refusal.code, refusal.message, location=refusal.location, context=refusal.context, hint=refusal.hint
        )
    if reading.failure:
        raise CannotRunError(
            "worker-lost",
            f"the model could not be built: {reading.failure}",
            context=[f"log: {children.log}"],
            hint="run `magicc doctor`",
        )
    return reading


def _has_precompile() -> bool:
    folder = package_folder("torch")
    return folder is not None and (folder / "compiler" / "precompile.py").is_file()


def _add_native(children: Children, config: Config, race: Race, bundle: Path | str, options: Options) -> str | None:
    """Give the bundle native graphs, off the clock. Returns why it has none, if so."""
    if isinstance(bundle, str):
        return bundle
    if has_native(read_manifest(bundle)):
        return None
    if race.bundle:
        return f"{bundle} was not warmed with --native"
    options.progress.stage("Building native graphs")
    timing, warmed = _time_warm(children, config, race, options.jobs, "--native")
    if warmed is None or warmed.native is None:
        return timing.problem
    return None if warmed.native.packages else f"a lower tier serves {warmed.native.left[0]}"


def _time_warm(
    children: Children, config: Config, race: Race, jobs: int | None, *more: str
) -> tuple[Timing, WarmReport | None]:
    overrides = [*race.overrides, *([f"threads={config.threads}"] if race.bundle else [])]
    flags = [*(f"--set={override}" for override in overrides), *([f"--jobs={jobs}"] if jobs else [])]
    out = children.scratch / "bundle"
    finished = children.python(
        ["-m", "magicc", "warm", race.config_file.absolute(), "--out", out, "--json", "--quiet", *flags, *more],
        config.timeout * (1 + config.max_graphs),
    )
    try:
        answer = json.loads(finished.stdout)
    except ValueError:
        return Timing(_WARM, problem=finished.ending), None
    if "error" in answer:
        return Timing(_WARM, problem=answer["error"]["message"]), None
    report = decode(WarmReport, answer)
    graphs = report.coverage.graphs if report.coverage else 0
    timing = Timing(
        _WARM,
        (finished.seconds,),
        finished.seconds,
        peak_bytes=finished.peak_bytes,
        detail=f"{plural(graphs, 'graph')} on {plural(report.jobs, 'worker')}",
        problem=next((finding.message for finding in report.findings if finding.severity == "error"), None),
    )
    return timing, report


def _time_loop(children: Children, config: Config, warmed: WarmReport | None, progress: Progress) -> Timing:
    if warmed is None or not warmed.cells:
        return Timing(_LOOP, problem="magicc warm gave no points to loop over")
    calls = tuple(Call(cell.local_sizes, cell.mode) for cell in warmed.cells)
    progress.stage(f"Timing one process on the same {plural(len(calls), 'point')}")
    reading, finished = children.trial(Trial("loop", config, calls))
    if reading.failure:
        return Timing(_LOOP, problem=reading.failure)
    return Timing(_LOOP, (finished.seconds,), finished.seconds, detail=plural(reading.graphs, "graph"))


def _time_commands(children: Children, repeats: int, progress: Progress) -> list[Timing]:
    mistaken = children.scratch / "mistaken.yaml"
    mistaken.write_text("modle: model.py:build\n")
    commands = {
        _IMPORT: (["-c", "import torch"], Exit.CLEAN),
        "magicc --help": (["-m", "magicc", "--help"], Exit.CLEAN),
        "magicc config error": (["-m", "magicc", "warm", str(mistaken)], Exit.BAD_INPUT),
    }
    progress.stage("Timing the command line", len(commands))
    timings = []
    for name, (arguments, status) in commands.items():
        # The first run only fills the bytecode cache.
        finished = [children.python(arguments, _COMMAND_SECONDS) for _ in range(1 + repeats)][1:]
        runs = tuple(each.seconds for each in finished)
        problem = next((each.ending for each in finished if each.status != status), None)
        timings.append(Timing(name, problem=problem) if problem else Timing(name, runs, statistics.median(runs)))
        progress.step(name)
    return timings


def _compare(timings: list[Timing], baseline: str) -> Comparison:
    """Add to each timing its ratio to `baseline`, or to the first contender that has a time if `baseline` has none."""
    times = {timing.name: timing.seconds for timing in timings if timing.seconds}
    baseline = baseline if baseline in times else next(iter(times), baseline)
    rated = (
        replace(timing, ratio=timing.seconds / times[baseline]) if timing.seconds else timing for timing in timings
    )
    return Comparison(baseline, tuple(rated))


def _findings(comparisons: Sequence[Comparison | None]) -> tuple[Finding, ...]:
    """Report magicc's own failures. A stock alternative that fails is a result, and is shown in its row."""
    return tuple(
        Finding("contender-failed", f"{timing.name}: {timing.problem}")
        for comparison in filter(None, comparisons)
        for timing in comparison.timings
        if timing.problem and timing.name.startswith("magicc")
    )


class Starts:
    def __init__(self, children: Children, config: Config, call: Call, bundle: Path | str) -> None:
        """In place of a bundle, `bundle` may say why there is none."""
        self._children = children
        self._config = config
        self._call = call
        self._bundle = bundle
        self._saves: dict[str, Measurement] = {}

    def time(self, names: Sequence[str], repeats: int, progress: Progress) -> list[Timing]:
        readings: dict[str, list[Measurement]] = {name: [] for name in names}
        # Round by round, so that a machine that speeds up or slows down treats all alike.
        turns = [name for turn in range(repeats) for name in names if not (turn and CONTENDERS[name].once)]
        progress.stage("Timing starts", len(turns))
        for name in turns:
            if not any(reading.failure for reading in readings[name]):
                readings[name].append(self._run(CONTENDERS[name]))
            last = readings[name][-1]
            progress.step(f"{name}: {'failed' if last.failure else f'{last.seconds:.2f} s'}")
        return [_summary(name, readings[name]) for name in names]

    def _run(self, contender: Contender) -> Measurement:
        for artifact, saver in SAVERS.items():
            if contender == saver:
                return self._save(artifact)
        if contender.needs is None:
            return self._trial(contender, None)
        if contender.needs == "bundle":
            bundle = self._bundle
            return self._trial(contender, bundle) if isinstance(bundle, Path) else Measurement(failure=bundle)
        saved = self._save(contender.needs)
        if reason := saved.failure or saved.unsaved:
            return Measurement(failure=f"nothing to start from: {reason}")
        return self._trial(contender, self._children.scratch / contender.needs)

    def _save(self, artifact: str) -> Measurement:
        if artifact not in self._saves:
            self._saves[artifact] = self._trial(SAVERS[artifact], self._children.scratch / artifact)
        return self._saves[artifact]

    def _trial(self, contender: Contender, artifact: Path | None) -> Measurement:
        place = str(artifact or self._children.scratch / "nothing")
        return self._children.trial(Trial("start", self._config, (self._call,), contender, place))[0]


def _summary(name: str, readings: list[Measurement]) -> Timing:
    last = readings[-1]
    if last.failure:
        return Timing(name, problem=last.failure)
    runs = tuple(reading.seconds for reading in readings)
    # precompile's cache holds libraries, which cannot be told from those that it builds.
    verb = "built or unpacked" if name == "precompile" else "built"
    details = [f"{verb} {last.libraries} .so"] if last.libraries else []
    details += [f"the model had imported {', '.join(last.preloaded)}"] if last.preloaded else []
    details += [f"not compared with eager: {last.uncompared}"] if last.uncompared else []
    steady = statistics.median(reading.steady_seconds or 0.0 for reading in readings)
    if last.dispatch_seconds:
        details.append(f"dispatch is {last.dispatch_seconds / steady:.1%} of a call")
    return Timing(
        name,
        runs,
        statistics.median(runs),
        steady_seconds=steady,
        dispatch_seconds=last.dispatch_seconds,
        detail="; ".join(details) or None,
        problem=next(filter(None, (_problem(CONTENDERS[name], reading) for reading in readings)), None),
    )


def _problem(contender: Contender, reading: Measurement) -> str | None:
    if reading.wrong:
        return f"its output is wrong: {reading.wrong}"
    if contender.is_native and reading.imported:
        return f"it imported {', '.join(reading.imported)}"
    if contender.must_hit and reading.misses:
        missed = (f"{name}'s cache for {plural(count, 'graph')}" for name, count in reading.misses.items())
        return f"it missed {' and '.join(missed)}"
    if contender.must_hit and not reading.hits:
        return "no graph came from a cache"
    if contender.needs == "bundle" and reading.libraries:
        return f"it built {plural(reading.libraries, '.so file')} that the bundle should hold"
    return None


def time_recording(children: Children, config: Config, call: Call) -> Overhead:
    question, answer, folder = (children.scratch / name for name in ("record.json", "overhead.json", "recording"))
    question.write_text(json.dumps(encode(Trial("loop", config, (call,)))))
    program = [*PYTHON, "-m", "magicc.agent.stopwatch.recording", str(question), str(answer)]
    finished = children.python(["-m", "magicc", "run", "--record", folder, "--", *program], config.timeout)
    if not answer.is_file():
        return Overhead(problem=finished.ending)
    overhead = decode(Overhead, json.loads(answer.read_text()))
    # A recorder that had stopped would be very cheap.
    if (calls := read_recording(folder).calls.total()) != RECORDED_CALLS:
        return replace(overhead, problem=f"the recording has {calls} of the {RECORDED_CALLS} calls")
    return overhead
