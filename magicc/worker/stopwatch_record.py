"""`python -m magicc.worker.stopwatch_record TRIAL READING`, under `magicc run --record`: what that adds to a call.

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

from magicc.records.bench import RECORDED_CALLS, REFERENCE_SECONDS, Overhead, Trial
from magicc.records.codec import decode, encode
from magicc.worker.inputs import Arguments, Inputs
from magicc.worker.model import choose_device

_MATRIX = torch.ones(192, 192)


@torch.compiler.disable
def _work() -> float:
    started = time.perf_counter()
    while (spent := time.perf_counter() - started) < REFERENCE_SECONDS:
        _MATRIX @ _MATRIX
    return spent


def _region(*args: Any, **kwargs: Any) -> Any:
    return _work()


def _time(function: Callable[..., float], arguments: Arguments) -> tuple[float, float]:
    """The whole call, and the part of it that is not the region's own."""
    started = time.perf_counter()
    inside = function(*arguments.args, **arguments.kwargs)
    whole = time.perf_counter() - started
    return whole, whole - inside


def _measure(trial: Trial) -> Overhead:
    torch.set_num_threads(1)
    arguments = Inputs(trial.config, choose_device(trial.config)).make(trial.calls[0].shares, 0)
    plain, recorded = (each(_region, backend="eager") for each in (inspect.unwrap(torch.compile), torch.compile))
    with torch.no_grad():
        turns = [(_time(plain, arguments), _time(recorded, arguments)) for _ in range(RECORDED_CALLS)]
    seconds = statistics.median(without[0] for without, _ in turns)
    added = statistics.median(with_it[1] - without[1] for without, with_it in turns)
    return Overhead(seconds, added, added / seconds, RECORDED_CALLS)


if __name__ == "__main__":
    question, answer = map(Path, sys.argv[1:])
    answer.write_text(json.dumps(encode(_measure(decode(Trial, json.loads(question.read_text()))))))
