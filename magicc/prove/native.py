"""Build as few AOTInductor packages as cover the range and match eager."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.native import write_index
from magicc.bundle.precompiled import FrameFiles
from magicc.config.records import Config, Point
from magicc.location import Location
from magicc.procs.job import Call, Export, Exported
from magicc.procs.worker import WorkerLostError
from magicc.prove.boundaries import boundary_points
from magicc.prove.cover import Cover, Served
from magicc.prove.schedule import points_in
from magicc.prove.session import Session
from magicc.prove.signature import Signature
from magicc.report.records import Finding, NativeSummary
from magicc.serve.native.records import Index, Package
from magicc.shapes.classes import class_of, value_classes, zero_one_classes
from magicc.shapes.expr import all_of, evaluate, fixed_value, negate
from magicc.shapes.point import format_point
from magicc.shapes.search import Search
from magicc.trace.pins import Pins
from magicc.trace.records import Condition, Frame, GuardInput, Trace
from magicc.trace.tiers import NOT_ASKED, FrameTier

MAX_CHECKED_CLASSES = 64
_MAX_FIXED_VALUES = 8
_MAX_EARLY_BUILDS = 4
_EVERYTHING = "everything: "
_LONE_BUILDS = 2  # one package often serves everything, so only then is each class given its own


@dataclass(frozen=True)
class _Attempt:
    point: Point
    package: Package | None
    obstacle: str | None = None
    is_final: bool = False  # no other point would fare better


def summarize(session: Session, packages: Sequence[Package], gaps: Sequence[str] = ()) -> NativeSummary:
    """How much of the range the packages cover, by their own conditions."""
    cover = native_cover(session.search, session.signature, packages)
    left = ["training, which needs autograd"] if "train" in session.config.modes else []
    left += ["calls outside `no_grad`"] if "grad-enabled" in session.config.modes else []
    if (hole := session.search.smallest(cover.outside("inference"))) is not None:
        left += gaps or [f"requests like {format_point(hole)}: no package covers them"]
    return NativeSummary(len(packages), cover.coverage(hole is not None), tuple(left))


def with_packages(frames: Sequence[FrameTier], summary: NativeSummary | None) -> tuple[FrameTier, ...]:
    """The tiers of a model's frames, given its own packages. A model that has any is one frame."""
    if summary is None or (summary.packages and not summary.coverage):  # then they are those of its regions
        return tuple(frames)
    if not summary.left:
        return tuple(replace(frame, tier="native", why=None) for frame in frames)
    left = summary.left[0].removeprefix(_EVERYTHING)
    return tuple(replace(frame, why=left) if frame.why == NOT_ASKED else frame for frame in frames)


def build_regions(session: Session, cache: Path, pins: Pins, traces: Sequence[Trace]) -> tuple[NativeSummary, bool]:
    """For a model or program that compiles itself. Also says whether there was anything left to try."""
    files = FrameFiles(cache)
    if has_work := files.count_unexported() > 0:
        repeats = 2 if session.config.is_program else 0  # its later requests may have graphs of their own
        calls = [Call(trace.local_sizes, trace.mode, first=True, repeats=repeats) for trace in traces]
        session.progress.stage("Building native packages", len(calls))
        setup = replace(session.setup(), cache=str(cache), pins=pins, builds_packages=True)
        with session.pool(setup) as pool:
            for index, outcome in pool.run(calls):
                session.progress.step(f"{format_point(traces[index].point)}: {outcome.fault or 'done'}")
    return summarize_regions(files), has_work


def summarize_regions(files: FrameFiles) -> NativeSummary:
    unbuilt = "no worker got as far as its package; the log may say why"
    left = [f"{each.name}: {unbuilt if each.why == NOT_ASKED else each.why}" for each in files.tiers() if each.why]
    packages = files.count_packages()
    return NativeSummary(packages, None, tuple(left) if left or packages else (f"{_EVERYTHING}it saved no graph",))


def not_native_finding(summary: NativeSummary) -> Finding:
    return Finding(
        "not-native",
        "no native package could be built",
        because="; ".join(part.removeprefix(_EVERYTHING) for part in summary.left),
        fix="remove that obstacle, or warm without --native: the bundle's cache serves the range without packages",
    )


class NativeBuild:
    """Starts on the first packages at once, so that they are built beside the cached graphs."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._numbers = itertools.count(1)
        self._obstacle = _ruled_out(session.config)
        self._threads = ThreadPoolExecutor(session.jobs)
        self._early: dict[str, _Build] = {}  # exports without backed_size_oblivious, by their class
        self._first: _Build | None = None
        # A GPU with room for one worker has none for an export beside it.
        if not self._obstacle and (session.jobs > 1 or session.built.device == "cpu"):
            self._first = self._start_first()

    def finish(self, traces: list[Trace], folder: Path) -> NativeSummary:
        """Put the packages and their index in `folder`, given what the cached graphs turned out to be."""
        session = self._session
        frames = [frame for trace in traces if trace.mode == "inference" for frame in trace.frames]
        breaks = [f"its graph breaks at {frame.graph_break}" for frame in frames if frame.graph_break]
        try:
            if obstacle := self._obstacle or next(iter(breaks), None):
                return NativeSummary(0, None, (_EVERYTHING + obstacle,))
            packages, gaps = self._cover()
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)
        if not packages:
            return NativeSummary(0, None, tuple(_EVERYTHING + gap for gap in gaps[:1]))
        folder.mkdir(parents=True, exist_ok=True)
        for package in packages:
            shutil.move(self._home(package.file) / package.file, folder / package.file)
        write_index(folder, Index(tuple(packages)))
        return summarize(session, packages, gaps)

    def _cover(self) -> tuple[list[Package], list[str]]:
        session, search, signature = self._session, self._session.search, self._session.signature
        packages: list[Package] = []
        gaps: list[str] = []
        hopeless: list[str] = []
        builds, built = [self._first or self._start_first()], 0
        while builds:
            session.progress.stage("Building native packages", len(builds))
            built, retries = built + len(builds), []
            for build in builds:
                attempt = self._checked(build.result())
                session.progress.step(f"{format_point(attempt.point)}: {attempt.obstacle or 'matches eager'}")
                if attempt.is_final:
                    return packages, [str(attempt.obstacle)]
                if attempt.package and not attempt.obstacle:
                    packages.append(attempt.package)
                elif build.oblivious:
                    retries.append(attempt.point)
                elif not packages:
                    return [], [str(attempt.obstacle)]
                else:
                    gaps.append(f"requests like {format_point(attempt.point)}: {attempt.obstacle}")
                    hopeless.append(negate(class_of(session.range.local_sizes(attempt.point), signature.varying)))
            outside = all_of([native_cover(search, signature, packages).outside("inference"), *hopeless])
            retries = [point for point in retries if session.range.satisfies(point, outside)]
            spare = session.config.max_graphs - built
            limit = 0 if retries else max(0, min(spare, 1 if built < _LONE_BUILDS else spare))
            holes = points_in(search, zero_one_classes(search, signature.varying, outside), limit)
            builds = [*(self._next(point, False) for point in retries), *(self._next(point, True) for point in holes)]
        return fewest(search, signature, packages), gaps

    def _start_first(self) -> _Build:
        """Start the first exports. If one cannot keep 0 and 1 dynamic, each class starts on its own package."""
        session = self._session
        classes = zero_one_classes(session.search, session.signature.varying)
        points = [session.typical, *points_in(session.search, classes, min(session.jobs, _MAX_EARLY_BUILDS))]
        by_class = {self._class_of(point): point for point in points[::-1]}

        def export() -> _Attempt:
            attempt = self._export(session.typical, oblivious=True)
            if attempt.package is None and not attempt.is_final:
                for name, point in reversed(by_class.items()):
                    self._early[name] = self._start(point, oblivious=False)
            return attempt

        return _Build(self._threads.submit(export), oblivious=True)

    def _next(self, point: Point, oblivious: bool) -> _Build:
        return self._early.pop(self._class_of(point), None) or self._start(point, oblivious)

    def _class_of(self, point: Point) -> str:
        return class_of(self._session.range.local_sizes(point), self._session.signature.varying)

    def _start(self, point: Point, oblivious: bool) -> _Build:
        return _Build(self._threads.submit(self._export, point, oblivious), oblivious)

    def _export(self, point: Point, oblivious: bool) -> _Attempt:
        session, file = self._session, f"graph-{next(self._numbers)}.pt2"
        self._home(file).mkdir(parents=True)
        varying = _varying_arguments(session.signature)
        job = Export(session.range.local_sizes(point), varying, oblivious, str(self._home(file) / file))
        with session.worker() as worker:
            try:
                exported = worker.ask(job, Exported)
            except WorkerLostError as error:
                return _Attempt(point, None, str(error.fault))
        package = exported.package and replace(exported.package, point=point)
        return _Attempt(point, package, exported.obstacle, exported.is_final)

    def _checked(self, attempt: _Attempt) -> _Attempt:
        """Run the package with other weights at its boundaries and in each class, and keep from it what fails."""
        session, search, signature = self._session, self._session.search, self._session.signature
        if attempt.package is None:
            return attempt
        package = _within_range(_with_every_size(attempt.package, signature), search, signature)
        served = native_cover(search, signature, [package]).served[0]
        if not session.range.satisfies(attempt.point, served.condition):
            return replace(attempt, obstacle="its conditions exclude the very request that it was built at")
        if fixed := _fixed_size(search, served, _MAX_FIXED_VALUES):
            return replace(
                attempt,
                obstacle=f"its export needs {fixed}, so each size would take a package",
                is_final=not attempt.package.oblivious,
            )
        classes = zero_one_classes(search, signature.varying, served.condition)
        points = [attempt.point, *points_in(search, classes, MAX_CHECKED_CLASSES, session.modest)]
        points += [
            point for point, _ in boundary_points(search, [each.text for each in served.guards], signature.varying)
        ]
        write_index(self._home(package.file), Index((package,)))
        calls = [Call(session.range.local_sizes(point), run="both") for point in points]
        if session.lenders:
            session.lenders.vary_weights()
        with session.pool(replace(session.setup(), packages=str(self._home(package.file))), at_most=2) as pool:
            outcomes = pool.outcomes(calls)
        for call, outcome in zip(calls, outcomes, strict=True):
            if outcome.fault and not outcome.fault.is_lack_of_memory:
                package = _without_class(package, signature, call.local_sizes)
                region = native_cover(search, signature, [package]).served[0].condition
                if not session.range.satisfies(attempt.point, region):
                    return replace(attempt, obstacle=f"at {format_point(call.local_sizes)}: {outcome.fault}")
        return replace(attempt, package=replace(package, guards=tuple(dict.fromkeys(package.guards))))

    def _home(self, file: str) -> Path:
        return self._session.scratch / "native" / Path(file).stem


@dataclass(frozen=True)
class _Build:
    future: Future[_Attempt]
    oblivious: bool

    def result(self) -> _Attempt:
        return self.future.result()


def _ruled_out(config: Config) -> str | None:
    if "inference" not in config.modes:
        return "training needs autograd, which a package does not have"
    if config.has_collectives:
        return "a package cannot call a process group"
    if (backend := (config.compile or {}).get("backend", "inductor")) != "inductor":
        return f"the backend is {backend}, not inductor"
    return None


def native_cover(search: Search, signature: Signature, packages: Sequence[Package]) -> Cover:
    return Cover(search, signature, [_trace(signature, package) for package in packages])


def _varying_arguments(signature: Signature) -> tuple[str, ...]:
    """The names of the dimensions and ints that are not the same throughout the range."""
    names = dict.fromkeys(name for piece in signature.pieces for name in piece.values)
    expressions = {name: {piece.values[name] for piece in signature.pieces if name in piece.values} for name in names}
    return tuple(
        name
        for name, seen in expressions.items()
        if name.rpartition(".")[2].startswith(("size[", "value")) and (len(seen) > 1 or seen & set(signature.varying))
    )


def _within_range(package: Package, search: Search, signature: Signature) -> Package:
    """Keep the package to the sizes that were declared, as nothing beyond them gets checked."""
    guards = []
    for name, argument in _varying(package, signature).items():
        values = [
            evaluate(piece.values[argument], search.range.local_sizes(point))
            for piece in signature.pieces
            if argument in piece.values
            for point in search.extremes(piece.values[argument], piece.when)
        ]
        guards.append(f"{min(values)} <= {name} <= {max(values)}")
    return replace(package, guards=(*package.guards, *guards))


def _without_class(package: Package, signature: Signature, local_sizes: Point) -> Package:
    """Keep from the package every request that has its 0s and 1s where these local sizes do."""
    piece, names = signature.piece_at(local_sizes), _varying(package, signature)
    assert piece is not None
    values = {name: evaluate(piece.values[argument], local_sizes) for name, argument in names.items()}
    return replace(package, guards=(*package.guards, negate(class_of(values, list(names)))))


def _fixed_size(search: Search, served: Served, most: int) -> str | None:
    """A guard that fixes a size of which the range has more than `most` values."""
    for guard in served.guards:
        if (fixed := fixed_value(guard.text)) and fixed[1] > 1:
            values = itertools.islice(value_classes(search, fixed[0], "True"), most + 1)
            if len(list(values)) > most:
                return guard.text
    return None


def fewest(search: Search, signature: Signature, packages: Sequence[Package]) -> list[Package]:
    """Drop each package whose requests the others serve too, the latest first."""
    regions = [served.condition for served in native_cover(search, signature, packages).served]
    kept = list(range(len(packages)))
    for at in kept[::-1]:
        if search.any(regions[at], all_of(negate(regions[other]) for other in kept if other != at)) is None:
            kept.remove(at)
    return [packages[at] for at in kept]


def _with_every_size(package: Package, signature: Signature) -> Package:
    """The package with a name for each size that varies, even if no guard of torch's reads it."""
    piece = signature.piece_at(package.local_sizes) or signature.pieces[0]
    missing = [each for each in _varying_arguments(signature) if each in piece.values]
    missing = [each for each in missing if each not in package.guard_inputs.values()]
    names = {f"q{len(package.guard_inputs) + at}": argument for at, argument in enumerate(missing)}
    return replace(package, guard_inputs=package.guard_inputs | names)


def _varying(package: Package, signature: Signature) -> dict[str, str]:
    varying = _varying_arguments(signature)
    return {name: argument for name, argument in package.guard_inputs.items() if argument in varying}


def _trace(signature: Signature, package: Package) -> Trace:
    piece = signature.piece_at(package.local_sizes) or signature.pieces[0]
    # The runtime checks the arguments' whole structure, which here is their forms and lengths.
    structure = [name for name in piece.values if name.endswith((".form", ".length"))]
    fixed = {f"q{len(package.guard_inputs) + at}": argument for at, argument in enumerate(structure)}
    guard_inputs = {
        name: GuardInput(argument, "size", evaluate(piece.values.get(argument, "-1"), package.local_sizes), argument)
        for name, argument in (package.guard_inputs | fixed).items()
    }
    guards = [*package.guards, *(f"{name} == {guard_inputs[name].value}" for name in fixed)]
    conditions = tuple(Condition(guard, "guard") for guard in guards)
    frame = Frame("native", Location(package.file), guard_inputs, conditions, key=package.file)
    return Trace("inference", package.point, package.local_sizes, (frame,))
