"""See the Triton kernels that a model launches itself. Triton builds and tunes them by rules that no guard shows."""

from collections import defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from magicc.dynamo.hooks import Around, wrap
from magicc.trace.outcome import Counts

TRITON_LAUNCH = "triton.runtime.jit:KernelInterface.__getitem__"


class Launches:
    def __init__(self, counts: Callable[[], Counts]) -> None:
        self._counts = counts
        self._work: dict[str, Counts] = defaultdict(Counts)
        if find_spec("triton"):
            wrap(TRITON_LAUNCH, self._launcher)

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
