"""Add up what a worker compiles. torch's own counters say "hit" while g++ runs, so the work itself is counted."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from magicc.dynamo.faults import require_disk_space
from magicc.dynamo.observer import Listener, Observer
from magicc.dynamo.patches import Around, Patch
from magicc.trace.events import Happening, Lookup, Work
from magicc.trace.outcome import Counts


class Meter(Listener):
    """Counts from its creation on. Compiles must run in this process (`compile_threads = 1`)."""

    def __init__(self) -> None:
        self.ignored_backward_guards = 0
        self._counts = Counts()
        self._unsaved = 0
        self._bypass: str | None = None
        self._write_error: OSError | None = None
        self._observer = Observer(self)
        for patch in self._observer.patches:
            if patch.applies:
                patch.find()  # a missing one must stop the command now, and not pass for the model's failure
        self._observer.start()
        Patch.FX_SAVE.listen(self._save)
        Patch.IGNORED_GUARD.listen(self._guard_added)

    def counts(self) -> Counts:
        return self._counts

    @property
    def key(self) -> str | None:
        """The cache key of the frame that is being compiled."""
        return self._observer.current.key if self._observer.current else None

    def take_unsaved(self) -> str | None:
        """Why a graph compiled since the last question is not on disk, if one is not."""
        from torch._functorch import config

        error, self._write_error = self._write_error, None
        if error:
            require_disk_space(error)
            self._bypass = f"it could not be written: {error}"
        unsaved = self._unsaved > 0 and not config.bundled_autograd_cache
        reason, self._unsaved, self._bypass = self._bypass, 0, None
        return (reason or "torch's caches are switched off, or the graph cannot be pickled") if unsaved else None

    def tell(self, what: Happening) -> None:
        if isinstance(what, Work | Lookup):
            self._counts += what.counts
        if isinstance(what, Lookup) and what.runs_inductor:
            self._unsaved += 1
            self._bypass = what.bypass or self._bypass

    def _save(self, original: Around, *args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        except OSError as error:  # torch only logs it
            self._write_error = error
            raise
        self._unsaved -= 1

    def _guard_added(self, original: Around, shape_env: Any, *args: Any, **kwargs: Any) -> Any:
        self.ignored_backward_guards += shape_env.frozen
        return original(shape_env, *args, **kwargs)


class Launches:
    """The Triton kernels that a model launches itself, which are built and tuned by rules that no guard shows."""

    def __init__(self, counts: Callable[[], Counts]) -> None:
        self._counts = counts
        self._work: dict[str, Counts] = defaultdict(Counts)
        if Patch.TRITON_LAUNCH.applies:
            Patch.TRITON_LAUNCH.listen(self._launcher)

    def take(self) -> dict[str, Counts]:
        """The kernels launched since the last question, each with what its launches built."""
        work, self._work = self._work, defaultdict(Counts)
        return dict(work)

    def _launcher(self, original: Around, kernel: Any, grid: Any) -> Any:
        launch = original(kernel, grid)
        while not hasattr(kernel, "__name__"):  # autotuners and heuristics
            kernel = kernel.fn

        def counted(*args: Any, **kwargs: Any) -> Any:
            before = self._counts()
            result = launch(*args, **kwargs)
            self._work[kernel.__name__] += self._counts() - before
            return result

        return counted
