"""Build as few AOTInductor packages as cover the range and match eager."""

import itertools
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.native import write_index
from magicc.config.records import Config, Point
from magicc.procs.job import Call, Export, Exported
from magicc.procs.worker import WorkerLostError
from magicc.prove import packages as reasoning
from magicc.prove.boundaries import boundary_points
from magicc.prove.schedule import points_in
from magicc.prove.session import Session
from magicc.report.records import Finding, NativeSummary
from magicc.serve.native.records import Index, Package
from magicc.shapes.classes import class_of, zero_one_classes
from magicc.shapes.expr import all_of, negate
from magicc.shapes.words import format_point
from magicc.trace.records import Trace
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
    cover = reasoning.native_cover(session.search, session.signature, packages)
    left = ["training, which needs autograd"] if "train" in session.config.modes else []
    left += ["calls outside `no_grad`"] if "grad-enabled" in session.config.modes else []
    if (hole := session.search.smallest(cover.outside("inference"))) is not None:
        left += gaps or [f"requests like {format_point(hole)}: no package covers them"]
    return NativeSummary(len(packages), cover.coverage(hole is not None), tuple(left))


def with_packages(frames: Sequence[FrameTier], summary: NativeSummary | None) -> tuple[FrameTier, ...]:
    """The tiers of a model's frames, given its own packages. A model that has any is one frame."""
    if summary is None:
        return tuple(frames)
    if not summary.left:
        return tuple(replace(frame, tier="native", why=None) for frame in frames)
    left = summary.left[0].removeprefix(_EVERYTHING)
    return tuple(replace(frame, why=left) if frame.why == NOT_ASKED else frame for frame in frames)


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
            outside = all_of([reasoning.native_cover(search, signature, packages).outside("inference"), *hopeless])
            retries = [point for point in retries if session.range.satisfies(point, outside)]
            spare = session.config.max_graphs - built
            limit = 0 if retries else max(0, min(spare, 1 if built < _LONE_BUILDS else spare))
            holes = points_in(search, zero_one_classes(search, signature.varying, outside), limit)
            builds = [*(self._next(point, False) for point in retries), *(self._next(point, True) for point in holes)]
        return reasoning.fewest(search, signature, packages), gaps

    def _start_first(self) -> "_Build":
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

    def _next(self, point: Point, oblivious: bool) -> "_Build":
        return self._early.pop(self._class_of(point), None) or self._start(point, oblivious)

    def _class_of(self, point: Point) -> str:
        return class_of(self._session.range.local_sizes(point), self._session.signature.varying)

    def _start(self, point: Point, oblivious: bool) -> "_Build":
        return _Build(self._threads.submit(self._export, point, oblivious), oblivious)

    def _export(self, point: Point, oblivious: bool) -> _Attempt:
        session, file = self._session, f"graph-{next(self._numbers)}.pt2"
        self._home(file).mkdir(parents=True)
        varying = reasoning.varying_arguments(session.signature)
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
        package = reasoning.within_range(reasoning.with_every_size(attempt.package, signature), search, signature)
        served = reasoning.native_cover(search, signature, [package]).served[0]
        if not session.range.satisfies(attempt.point, served.condition):
            return replace(attempt, obstacle="its conditions exclude the very request that it was built at")
        if fixed := reasoning.fixed_size(search, served, _MAX_FIXED_VALUES):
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
                package = reasoning.without_class(package, signature, call.local_sizes)
                region = reasoning.native_cover(search, signature, [package]).served[0].condition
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
    if config.compile is None:
        return "the model compiles itself"
    if (backend := config.compile.get("backend", "inductor")) != "inductor":
        return f"the backend is {backend}, not inductor"
    return None
