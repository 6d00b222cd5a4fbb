"""Time whole processes, from their launch to their first result, so that work which is only moved earlier counts."""

import json
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bench.children import Children
from magicc.bench.laps import VARIABLE
from magicc.bench.records import Comparison, Timing
from magicc.codec import decode, encode
from magicc.config.records import Config, Mode, Point
from magicc.procs.program import attaching
from magicc.report.progress import Progress
from magicc.shapes.point import plural

_STOPWATCH = "magicc.agent.stopwatch.process"
_EXEC = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"  # costs every contender the same few milliseconds
_CACHES = {"cold": "stock", "warm-cache": "stock", "precompile": "precompile"}


@dataclass(frozen=True)
class Lap:
    first: float  # the first result, in seconds from the launch
    steady_seconds: float | None
    traces: int  # before the first result; of a command, in all
    compiles: int
    has_cuda_graphs: bool


@dataclass(frozen=True)
class Service:
    """A command, and for a config's own service the requests that it is to send."""

    argv: tuple[str, ...]
    timeout: float
    requests: tuple[Point, ...] = ()
    mode: Mode = "inference"


def service_of(config: Config, requests: Sequence[Point], mode: Mode, scratch: Path) -> Service:
    (file := scratch / "config.json").write_text(json.dumps(encode(config)))
    argv = (sys.executable, "-P", "-m", _STOPWATCH, str(file))
    return Service(argv, config.timeout * (2 + len(requests)), tuple(requests), mode)


class ProcessRace:
    def __init__(self, children: Children, service: Service, bundle: Path | str) -> None:
        """In place of a bundle, `bundle` may say why there is none."""
        self._children, self._service, self._bundle = children, service, bundle

    def time(self, names: Sequence[str], repeats: int, progress: Progress) -> Comparison:
        laps: dict[str, list[Lap | str]] = {name: [] for name in names}
        # A first warm start still builds what a cold one leaves out, and torch's precompile must first save.
        rehearsals = ["eager", *(["cold"] if {"cold", "warm-cache"} & {*names} else [])]
        rehearsals += [name for name in ("warm-cache", "precompile") if name in names]
        # Round by round, so that a machine that speeds up or slows down treats all alike.
        turns = [name for _ in range(repeats) for name in names if name != "cold"]
        progress.stage("Timing whole processes", len(rehearsals) + len(turns))
        for at, name in enumerate([*rehearsals, *turns]):
            is_rehearsal = at < len(rehearsals)
            if not any(isinstance(each, str) for each in laps.get(name, ())):
                lap = self._lap(name, saves=is_rehearsal and name == "precompile", is_steady=at > 0)
                if name in laps and (name == "cold" or isinstance(lap, str) or not is_rehearsal):
                    laps[name].append(lap)
            progress.step(f"{name}: {'failed' if isinstance(lap, str) else f'{lap.first:.2f} s'}")
        timings = [_summary(name, each) for name, each in laps.items()]
        eager = next((each for each in timings if each.name == "eager" and each.seconds), None)
        return Comparison("eager", tuple(_against(each, eager) if eager else each for each in timings))

    def _lap(self, name: str, saves: bool, is_steady: bool) -> Lap | str:
        service, argv, env = self._service, self._service.argv, {}
        if name == "magicc":
            if isinstance(self._bundle, str):
                return self._bundle
            argv = (sys.executable, "-P", "-m", "magicc", "run", "--quiet", "--bundle", str(self._bundle), "--", *argv)
        elif not service.requests:
            env = attaching({"PYTHONPATH": self._children.env.get("PYTHONPATH", "")}, f"{_STOPWATCH}:enter", "")
        if name in _CACHES:
            cache = self._children.scratch / _CACHES[name]
            env |= {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache / "triton")}
            env |= {"TMPDIR": str(cache / "tmp"), **({"TORCH_CACHING_PRECOMPILE": "1"} if name == "precompile" else {})}
            (cache / "tmp").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._children.scratch) as folder:
            order = {"contender": name, "folder": folder, "saves": saves, "is_steady": is_steady}
            env[VARIABLE] = json.dumps(order | {"requests": service.requests, "mode": service.mode})
            launched = time.time()
            finished = self._children.python(["-S", "-c", _EXEC, *argv], service.timeout, env)
            laps = [decode(Lap, json.loads(file.read_bytes())) for file in Path(folder).iterdir()]
        if finished.status or not laps:
            return finished.ending if finished.status else "it called nothing that it had given to torch.compile"
        last = max(laps, key=lambda lap: lap.first)
        return replace(last, first=last.first - launched)


def _summary(name: str, results: list[Lap | str]) -> Timing:
    laps = [each for each in results if isinstance(each, Lap)]
    if failure := next((each for each in results if isinstance(each, str)), None):
        return Timing(name, problem=failure)
    runs, last = tuple(lap.first for lap in laps), laps[-1]
    steady = [lap.steady_seconds for lap in laps if lap.steady_seconds]
    details = [] if name == "eager" else [plural(last.traces, "trace")]
    details += ["CUDA graphs"] if last.has_cuda_graphs else []
    compiles = max(lap.compiles for lap in laps) if name in ("warm-cache", "magicc") else 0
    return Timing(
        name,
        runs,
        statistics.median(runs),
        steady_seconds=statistics.median(steady) if steady else None,
        detail="; ".join(details) or None,
        problem=f"it compiled {plural(compiles, 'graph')}" if compiles else None,
    )


def _against(timing: Timing, eager: Timing) -> Timing:
    if not (timing.seconds and eager.seconds):
        return timing
    delay = timing.seconds - eager.seconds
    saved = eager.steady_seconds - timing.steady_seconds if eager.steady_seconds and timing.steady_seconds else 0.0
    payback = max(0, math.ceil(delay / saved)) if saved > 0 else None
    return replace(timing, ratio=timing.seconds / eager.seconds, delay_seconds=delay, payback_requests=payback)
