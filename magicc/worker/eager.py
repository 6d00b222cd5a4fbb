"""The reference that a compiled model is compared with."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from magicc.records.config import Config, Mode
from magicc.runtime.stacks import stack_bypassed
from magicc.worker.changes import take_snapshot
from magicc.worker.compare import Result, random_state, run_once, settled_clock
from magicc.worker.inputs import Arguments
from magicc.worker.model import build_model, place_model
from magicc.worker.model_state import state_restored


class Eager:
    def __init__(self, model: Any, config: Config, device: str) -> None:
        self._model = self._twin = model
        self._config = config
        self._device = device
        self.needs_twin = False  # a model that runs its graphs without Dynamo has no way back to eager

    def run(self, arguments: Arguments, mode: Mode, is_compared: bool) -> tuple[Result, bool]:
        """The result, and whether it drew random numbers."""
        with self._uncompiled() as model, state_restored(model):
            before = random_state()
            result = run_once(model, model, arguments, mode, take_snapshot(arguments, with_memory=is_compared))
            # An output may be a view of a buffer that is about to be restored.
            values = {
                name: value.detach().clone() if isinstance(value, torch.Tensor) else value
                for name, value in result.values.items()
            }
        return replace(result, values=values), not all(map(torch.equal, before, random_state()))

    def seconds(self, arguments: Arguments, mode: Mode) -> float:
        with self._uncompiled() as model:
            started = settled_clock()
            run_once(model, model, arguments, mode)
            return time.perf_counter() - started

    @contextmanager
    def _uncompiled(self) -> Iterator[Any]:
        if self.needs_twin and self._twin is self._model:
            with torch.random.fork_rng(devices=[]):
                self._twin = build_model(self._config)
            place_model(self._twin, self._device)
        if self._twin is not self._model and isinstance(self._model, torch.nn.Module):
            self._twin.load_state_dict(self._model.state_dict())
        with torch.compiler.set_stance("force_eager"), stack_bypassed():
            yield self._twin
