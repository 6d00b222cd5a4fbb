"""Inside a process that `magicc bench` times from its launch: play one contender, and note when results come.

A command gets this through `enter`. For a config, `python -m magicc.agent.stopwatch.process` is the service.
"""

import atexit
import json
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from magicc.bench.laps import VARIABLE
from magicc.dynamo.patches import Patch, when_imported
from magicc.dynamo.queries import cache_counters

_STEADY_CALLS = range(10, 400)
_STEADY_SECONDS = 1.0
_SETTLING_CALLS = 4  # CUDA graphs are recorded in the third


class _Lap:
    def __init__(self, order: dict[str, Any]) -> None:
        self._order = order
        self.first: float | None = None  # by the wall clock
        self.steady: Callable[[], float | None] = lambda: None
        self.traces: int | None = None
        self.replays = 0
        if order["contender"] == "eager":
            when_imported("torch._dynamo", lambda: torch.compiler.set_stance("force_eager"))
        replay = torch.cuda.CUDAGraph.replay

        def counted(graph: Any) -> None:
            self.replays += 1
            replay(graph)

        torch.cuda.CUDAGraph.replay = counted  # type: ignore[method-assign,assignment]

    def write(self) -> None:
        if self.first is None:
            return
        if self._order["saves"]:
            Patch.SAVE_PRECOMPILED.find()()
        traces, _, misses = cache_counters()
        lap = {
            "first": self.first,
            "steady_seconds": self.steady(),
            "traces": traces if self.traces is None else self.traces,
            "compiles": misses.get("Inductor", 0),
            "has_cuda_graphs": bool(self.replays),
        }
        Path(self._order["folder"], f"{os.getpid()}.json").write_text(json.dumps(lap))


def enter(_: str = "") -> None:
    """Time a command's compiled regions. Its first result is there once each has returned for the first time."""
    from magicc.dynamo.regions import watch_regions

    order = json.loads(os.environ[VARIABLE])
    if order["requests"]:  # `main` times it
        return
    lap, calls = _Lap(order), defaultdict[str, list[float]](list)

    def around(region: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        started = _settled_clock()
        result = call(*args, **kwargs)
        calls[region.name].append(_settled_clock() - started)
        if len(calls[region.name]) == 1:
            lap.first = time.time()
        return result

    def steady() -> float | None:
        later = [each[_SETTLING_CALLS:] for each in calls.values()]
        return sum(map(statistics.median, later)) if all(later) else None

    lap.steady = steady
    watch_regions(around)
    atexit.register(lap.write)


def main() -> None:
    from magicc.agent.compare.running import run_once
    from magicc.agent.worker.inputs import Inputs
    from magicc.agent.worker.model import build_model, choose_device
    from magicc.codec import decode
    from magicc.config.records import Config
    from magicc.dynamo.settings import apply_setting

    order = json.loads(os.environ[VARIABLE])
    lap, config = _Lap(order), decode(Config, json.loads(Path(sys.argv[1]).read_bytes()))
    device = choose_device(config)
    if config.threads:
        torch.set_num_threads(config.threads)
    for name, value in config.settings.items():
        apply_setting(name, value)
    model = build_model(config)
    if isinstance(model, torch.nn.Module):
        model.to(device)
    served = model if config.compile is None else torch.compile(model, **config.compile)
    inputs, mode = Inputs(config, device), order["mode"]

    def request(sizes: dict[str, int]) -> float:
        arguments = inputs.make(sizes, 0)
        with torch.set_grad_enabled(mode != "inference"):
            started = _settled_clock()
            if mode == "train":
                run_once(served, model, arguments, mode)
            else:
                served(*arguments.args, **arguments.kwargs)
            return _settled_clock() - started

    first, *others = order["requests"]
    request(first)
    lap.first, lap.traces = time.time(), cache_counters()[0]
    if order["is_steady"]:
        # A service sees many sizes, and only then does stock torch.compile make its graphs dynamic.
        for sizes in [*others, *[first] * _SETTLING_CALLS]:
            request(sizes)
        seconds: list[float] = []
        while len(seconds) < _STEADY_CALLS.start or (
            len(seconds) < _STEADY_CALLS.stop and sum(seconds) < _STEADY_SECONDS
        ):
            seconds.append(request(first))
        lap.steady = lambda: statistics.median(seconds)
    lap.write()


def _settled_clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


if __name__ == "__main__":
    main()
