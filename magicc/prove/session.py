"""What every command that runs a model needs first: the range, the model's size, and its arguments' signature."""

import copy
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from magicc.bundle.environment import Environment, gpu_index
from magicc.codec import digest
from magicc.config.records import Config, Point, Reference
from magicc.errors import InputError
from magicc.procs.capacity import card_limit, host_limit, is_worth_sharing, take_turns, worker_count
from magicc.procs.gpus import Gpus, visible_gpus
from magicc.procs.job import Built, Describe, Described, Setup, Sign, Signed
from magicc.procs.launcher import Launcher
from magicc.procs.pool import Lenders, Pool
from magicc.procs.worker import Worker
from magicc.prove.signature import Signature, declared_signature, function_signature
from magicc.report.progress import Progress
from magicc.repro.write import check_destination
from magicc.shapes.point import Mode
from magicc.shapes.range import Range
from magicc.shapes.search import Search
from magicc.trace.outcome import Fault
from magicc.trace.records import Sample, Trace, survey_in


@dataclass(frozen=True)
class Options:
    """How to run, as opposed to what."""

    jobs: int | None = None
    progress: Progress = field(default_factory=Progress)
    launcher: Launcher | None = None  # lets several commands share one import of torch
    save_case: Path | None = None  # the folder for a case of each finding
    cores: int | None = None  # those granted by a scheduler that does not enforce it
    deadline: float = math.inf  # on the monotonic clock. After it, `warm` starts no further request.


@dataclass
class Survey:
    """What the requests that were sent only to watch a program have shown."""

    runs: list[list[Sample]] = field(default_factory=list)  # each process's, in order
    traces: list[Trace] = field(default_factory=list)  # the frames that they compiled
    keeps_guards: bool | None = None  # None until a request has shown it
    failed: list[tuple[Mode, Point, Fault]] = field(default_factory=list)

    @property
    def attempts(self) -> int:
        return max([-1, *(sample.number for run in self.runs for sample in run)]) + 1 + len(self.failed)

    def runs_of(self, mode: Mode) -> list[list[Sample]]:
        return [run for run in self.runs if run[0].mode == mode]

    def tried(self, mode: Mode) -> list[Point]:
        points = [sample.point for run in self.runs_of(mode) for sample in run]
        return points + [point for each, point, _ in self.failed if each == mode]

    def adopt(self, traces: Sequence[Trace]) -> None:
        """Go on from an earlier run's survey, unless this one has begun."""
        self.runs = self.runs or [list(run) for run in survey_in(traces)]

    def attached(self, traces: Sequence[Trace]) -> list[Trace]:
        """The traces with the survey in the first, so that it goes wherever they do."""
        survey = tuple(map(tuple, self.runs))
        return [replace(trace, survey=() if at else survey) for at, trace in enumerate(traces)]


@contextmanager
def open_session(config: Config, options: Options, *, share_weights: bool = False) -> Iterator["Session"]:
    """`share_weights` is for a command that judges no result of a model that may write to its parameters."""
    search = searchable(config)
    if options.save_case:
        check_destination(options.save_case)  # now, or the report would be lost to it
    # The launcher closes first, so that no worker is still writing when the folder goes.
    with (
        tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as scratch,
        ThreadPoolExecutor() as background,
        nullcontext(options.launcher) if options.launcher else Launcher(config.environ) as launcher,
    ):
        try:
            session = Session(config, options, search, launcher, Path(scratch), background, share_weights)
            yield session
            if session.lenders:
                session.lenders.close()
        except KeyboardInterrupt:
            launcher.close(patiently=True)
            raise
        except BaseException:
            launcher.kill_workers()
            raise


def searchable(config: Config) -> Search:
    """A search over the config's range, which must not be empty."""
    search = Search(Range(config))
    if config.where and search.any() is None:
        for count in range(1, len(config.where) + 1):
            if Search(Range(replace(config, where=config.where[:count]))).any() is None:
                raise InputError(
                    "empty-range",
                    f"the range is empty: no declared request meets `{config.where[count - 1]}`"
                    + (" and the conditions before it" if count > 1 else ""),
                    location=config.place(f"where.{count - 1}"),
                    hint="loosen the condition, or widen `sizes`",
                )
    return search


class Session:
    """Builds the model once in the background, so that the solver can work while torch is imported."""

    def __init__(
        self,
        config: Config,
        options: Options,
        search: Search,
        launcher: Launcher,
        scratch: Path,
        background: ThreadPoolExecutor,
        share_weights: bool,
    ) -> None:
        # A rank may hold other weights than its neighbours, and a model that compiles itself may keep their addresses.
        self._may_share = share_weights and config.compile is not None and not config.has_collectives
        self.config = config
        self.options = options
        self.progress = options.progress
        self.search = search
        self.range = search.range
        self.launcher = launcher
        self.scratch = scratch
        self._surveys: dict[str, Survey] = {}
        self.real_survey: Survey | None = None  # on the program's own backend, where the stand-in is unlike it
        self.progress.stage("Building the model")
        self._gpus = background.submit(
            lambda: Gpus() if config.device == "cpu" else visible_gpus(os.environ | config.environ)
        )
        self._scout = background.submit(launcher.fork)
        self._built = background.submit(lambda: self._scout.result().set_up(self.setup()))
        self._environment = background.submit(self._describe)
        self._lenders = background.submit(self._start_lending)

    def setup(self) -> Setup:
        return Setup(self.config, cache=str(self.scratch / "cache"))

    @property
    def survey(self) -> Survey:
        """Variants share the stand-in's, unless they edit the code."""
        return self.real_survey or self._surveys.setdefault(digest(self.config.edits), Survey())

    @property
    def built(self) -> Built:
        return self._built.result()

    @property
    def environment(self) -> Environment:
        return self._environment.result()

    @cached_property
    def shares_weights(self) -> bool:
        return self._may_share and is_worth_sharing(self.built) and self._jobs(borrowing=True) > 1

    @property
    def lenders(self) -> Lenders | None:
        return self._lenders.result() if self.shares_weights else None

    @cached_property
    def jobs(self) -> int:
        """The workers that the model's own device can hold."""
        return self._jobs(self.shares_weights)

    @cached_property
    def launchers(self) -> list[Launcher]:
        """A launcher for each worker, over all the GPUs that are like the model's own.

        The GPU's index is in torch's key, so each worker sees its card under the model's index.
        """
        built, gpus, trains = self.built, self._gpus.result(), "train" in self.config.modes
        views = []
        if built.device != "cpu" and len(gpus.cards) > 1:
            views = gpus.views(gpu_index(built.device), self.environment.gpu)
        limits = [card_limit(built, trains, card.free_bytes, self.shares_weights) for _, card in views]
        if len(views) < 2 or not any(limits):
            return [self.launcher] * self.jobs
        fitting = min(host_limit(built, trains, self.shares_weights), sum(limits))
        count = self.options.jobs or min(fitting, self.options.cores or fitting)
        orders = [views[at][0] for at in take_turns(limits, count)]
        return [self.launcher.seeing(order) if order else self.launcher for order in orders]

    @cached_property
    def typical(self) -> Point:
        point = self.search.nearest(self.range.typical())
        assert point is not None
        return point

    @cached_property
    def modest(self) -> Point:
        """A typical point whose cost does not grow with the range."""
        point = self.search.nearest(self.range.modest())
        assert point is not None
        return point

    @cached_property
    def signature(self) -> Signature:
        inputs = self.config.inputs
        if not isinstance(inputs, Reference):
            return declared_signature(inputs)
        assert self.built  # its errors come first
        # Two workers, because running on symbols may leave them in the function's own state.
        with self.launcher.fork() as measurer, self.launcher.fork() as tracer:
            for worker in (measurer, tracer):
                worker.set_up(replace(self.setup(), inputs_only=not self.built.takes_first_call))

            def sign(job: Sign) -> Signed:
                return (tracer if job.symbolic else measurer).ask(job, Signed)

            return function_signature(self.search, sign)

    def variant(self, config: Config) -> "Session":
        """The same model, inputs and range under other settings."""
        assert self.signature and self.jobs  # so that the copy shares them
        other = copy.copy(self)
        other.config, other.real_survey = config, None
        return other

    def pool(self, setup: Setup, at_most: int | None = None) -> Pool:
        return Pool(self.launcher, setup, min(self.jobs, at_most or self.jobs), lenders=self.lenders)

    def spread_pool(self, setup: Setup) -> Pool:
        return Pool(self.launcher, setup, len(self.launchers), self.launchers, self.lenders)

    @contextmanager
    def worker(self) -> Iterator[Worker]:
        """A new worker that has built the model."""
        with self.launcher.fork() as worker:
            worker.set_up(self.lenders.borrowing(self.launcher, self.setup()) if self.lenders else self.setup())
            yield worker

    def _jobs(self, borrowing: bool) -> int:
        free = [card.free_bytes for card in self._gpus.result().cards]
        fitting = worker_count(self.built, "train" in self.config.modes, free, borrowing)
        return self.options.jobs or min(fitting, self.options.cores or fitting)

    def _describe(self) -> Environment:
        with ExitStack() as dismissal:
            scout = dismissal.enter_context(self._scout.result())
            self._built.result()
            environment = scout.ask(Describe(), Described).environment
            if self.shares_weights:
                dismissal.pop_all()  # it stays, as the first lender
            return environment

    def _start_lending(self) -> Lenders:
        self._environment.result()  # a worker takes one job at a time
        return Lenders(self.setup(), self.scratch, self.launcher, self._scout.result())
