"""`python -m magicc.agent.stopwatch.recording TRIAL READING`, under `magicc run --record`: what that adds to a call.

A region that multiplies matrices for 5 ms gets the config's arguments, in turns with and without the hook. Its own
time is taken off each call's, since on a busy machine that varies by more than the hook costs.
"""

import inspect
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from magicc.agent.worker.inputs import Arguments, Inputs
from magicc.agent.worker.model import choose_device
from magicc.bench.records import RECORDED_CALLS, REFERENCE_SECONDS, Overhead, Trial
from magicc.codec import decode, encode

_TURN = 20  # calls in a row
_MATRIX = torch.ones(192, 192)


def _multiply() -> float:
    started = time.perf_counter()
    while (spent := time.perf_counter() - started) < REFERENCE_SECONDS:
        _MATRIX @ _MATRIX
    return spent


_work = torch.compiler.disable(_multiply)


def _region(*args: Any, **kwargs: Any) -> Any:
    return _work()


def _time_outside(function: Callable[..., float], arguments: Arguments) -> float:
    started = time.perf_counter()
    inside = function(*arguments.args, **arguments.kwargs)
    return time.perf_counter() - started - inside


def _measure(trial: Trial) -> Overhead:
    torch.set_num_threads(1)
    arguments = Inputs(trial.config, choose_device(trial.config)).make(trial.calls[0].local_sizes, 0)
    plain, recorded = (each(_region, backend="eager") for each in (inspect.unwrap(torch.compile), torch.compile))
    outside: dict[Callable[..., float], list[float]] = {plain: [], recorded: []}
    with torch.no_grad():
        for _ in range(RECORDED_CALLS // _TURN):
            for function, seconds in outside.items():
                seconds += [_time_outside(function, arguments) for _ in range(_TURN)]
    without, with_it = map(statistics.median, outside.values())
    # Not the time that the calls took, which a busy machine stretches, to the hook's advantage.
    call, added = REFERENCE_SECONDS + without, with_it - without
    return Overhead(call, added, added / call, RECORDED_CALLS)


if __name__ == "__main__":
    question, answer = map(Path, sys.argv[1:])
    answer.write_text(json.dumps(encode(_measure(decode(Trial, json.loads(question.read_text()))))))
