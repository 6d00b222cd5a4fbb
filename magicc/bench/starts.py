"""Time to first output, for each contender."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from magicc.bench.records import CONTENDERS, SAVERS, Contender, Measurement, Timing, Trial
from magicc.config.records import Config
from magicc.procs.children import Children
from magicc.procs.job import Call
from magicc.report.progress import Progress
from magicc.shapes.words import plural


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
