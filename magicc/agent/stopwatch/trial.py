"""`python -m magicc.agent.stopwatch.trial TRIAL READING`: one timed process of `magicc bench`.

It stands in for a user's service, so it has no hooks or pins, and importing it must not import the compiler.
"""

import json
import os
import statistics
import sys
import timeit
from pathlib import Path
from typing import Any

import torch

from magicc.agent.compare.eager import Eager
from magicc.agent.compare.judge import Verdict
from magicc.agent.compare.running import Result, run_once, settled_clock
from magicc.agent.stopwatch import starts
from magicc.agent.stopwatch.starts import Function, Ready
from magicc.agent.worker.faults import fault_of
from magicc.agent.worker.inputs import Arguments, Inputs
from magicc.agent.worker.model import build_model, choose_device
from magicc.bench.records import SAVERS, Measurement, Trial
from magicc.codec import decode, encode
from magicc.config.records import Config
from magicc.dynamo.pins import lift_recompile_limit
from magicc.dynamo.preload import preload
from magicc.dynamo.queries import cache_counters, compiler_imports
from magicc.dynamo.settings import apply_setting, is_compiler_setting
from magicc.errors import InputError, MagiccError
from magicc.procs.job import Call, Refusal

_STEADY_CALLS = range(5, 200)
_STEADY_SECONDS = 0.5
_NO_LIMIT = 1 << 20


class _Service:
    """The state in which every clock starts: the model is built and on its device."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.config = config = trial.config
        self.device = choose_device(config)
        if config.threads:
            torch.set_num_threads(config.threads)
        _apply_settings(config, of_compiler=False)
        self.model = build_model(config)
        if self.device != "cpu":
            torch.cuda.set_device(self.device)
        if isinstance(self.model, torch.nn.Module):
            self.model.to(self.device)
        self.inputs = Inputs(config, self.device)

    def rehearse(self) -> Measurement:
        """Read every file that a timed process will, so that the first of them is at no disadvantage."""
        from magicc.serve.environment import describe_environment

        preload()
        _apply_settings(self.config, of_compiler=True)
        self._ready(self.trial.calls[0])
        return Measurement(environment=describe_environment(self.device), threads=torch.get_num_threads())

    def start(self) -> Measurement:
        contender, call = self.trial.contender, self.trial.calls[0]
        assert contender is not None
        ready, preloaded = self._ready(call), compiler_imports()
        if contender.needs == "bundle":
            _forget_magicc()
        started = settled_clock()
        if contender.takes_settings:
            _apply_settings(self.config, of_compiler=True)
        with torch.set_grad_enabled(call.mode != "inference"):
            function = getattr(starts, contender.start)(ready)
        result = run_once(function, self.model, ready.arguments, call.mode)
        seconds = settled_clock() - started
        imported = tuple(name for name in compiler_imports() if name not in preloaded)
        graphs, hits, misses = cache_counters()
        libraries = _new_libraries(ready.artifact)
        unsaved = _save_mega_cache(ready.artifact) if contender == SAVERS["mega-cache"] else None
        verdict = self._judge(result, call)
        return Measurement(
            seconds=seconds,
            graphs=graphs,
            hits=hits + _saved_graphs_started(),
            misses=misses,
            preloaded=preloaded,
            imported=imported,
            libraries=libraries,
            unsaved=unsaved,
            wrong=verdict.fault.message if verdict.fault else None,
            uncompared=verdict.uncompared or next(iter(verdict.unjudged), None),
            steady_seconds=self._steady_seconds(function, call),
            dispatch_seconds=_dispatch_seconds(function, ready.arguments) if contender.is_native else None,
        )

    def loop(self) -> Measurement:
        _apply_settings(self.config, of_compiler=True)
        lift_recompile_limit(_NO_LIMIT)
        function = starts.cold(self._ready(self.trial.calls[0]))
        for call in self.trial.calls:
            run_once(function, self.model, self.inputs.make(call.local_sizes, call.seed), call.mode)
        return Measurement(graphs=cache_counters()[0])

    def _ready(self, call: Call) -> Ready:
        arguments = self.inputs.make(call.local_sizes, call.seed)
        return Ready(self.model, arguments, self.config.compile, Path(self.trial.artifact or ""))

    def _judge(self, result: Result, call: Call) -> Verdict:
        eager = Eager(self.model, self.config, self.device)
        expected = eager.run(lambda: self.inputs.make(call.local_sizes, call.seed), call.mode, is_compared=False)
        return eager.judge(result, expected)

    def _steady_seconds(self, function: Function, call: Call) -> float:
        seconds: list[float] = []
        while len(seconds) < _STEADY_CALLS.start or (
            len(seconds) < _STEADY_CALLS.stop and sum(seconds) < _STEADY_SECONDS
        ):
            arguments = self.inputs.make(call.local_sizes, call.seed)
            with torch.set_grad_enabled(call.mode != "inference"):
                started = settled_clock()
                if call.mode == "train":
                    run_once(function, self.model, arguments, call.mode)
                else:
                    function(*arguments.args, **arguments.kwargs)
                seconds.append(settled_clock() - started)
        return statistics.median(seconds)


def _saved_graphs_started() -> int:
    from magicc.dynamo.portable.listeners import started  # the copy that the timed start imported

    return started.total()


def _forget_magicc() -> None:
    """Unload magicc's modules, so that the timing includes the import that a service pays for."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "magicc"]:
        del sys.modules[name]


def _dispatch_seconds(native: Any, arguments: Arguments) -> float:
    """What a native call costs before its graph runs."""
    with torch.no_grad():
        return statistics.median(
            timeit.repeat(
                lambda: getattr(native, "_magicc_serve", native).choose(arguments.args, arguments.kwargs),
                number=1,
                repeat=200,
            )
        )


def _apply_settings(config: Config, of_compiler: bool) -> None:
    for name, value in config.settings.items():
        if is_compiler_setting(name) == of_compiler:
            try:
                apply_setting(name, value)
            except InputError as error:
                error.location = config.place(f"settings.{name}")
                raise


def _new_libraries(artifact: Path) -> int:
    """Count the libraries that were built here: those in the cache folder that the artifact does not hold."""
    shipped = {file.name for file in artifact.rglob("*.so")} if artifact.is_dir() else set()
    folders = [Path(os.environ[name]) for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_HOME")]
    return len({file for folder in folders for file in folder.rglob("*.so") if file.name not in shipped})


def _save_mega_cache(file: Path) -> str | None:
    """Returns why nothing was saved, if so."""
    try:
        saved = torch.compiler.save_cache_artifacts()
    except Exception as error:
        return str(fault_of(error, compiled=True))
    if saved is None:
        return "torch had no cache artifacts to save"
    file.write_bytes(saved[0])
    return None


def _read(trial: Trial) -> Measurement:
    try:
        reading: Measurement = getattr(_Service(trial), trial.task)()
    except MagiccError as error:
        refusal = Refusal(error.exit_code, error.code, error.message, error.location, error.context, error.hint)
        return Measurement(failure=error.message, refusal=refusal)
    except Exception as error:
        return Measurement(failure=str(fault_of(error, compiled=True)))
    return reading


if __name__ == "__main__":
    question, answer = map(Path, sys.argv[1:])
    answer.write_text(json.dumps(encode(_read(decode(Trial, json.loads(question.read_text()))))))
