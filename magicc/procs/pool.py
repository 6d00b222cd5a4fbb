"""Workers with one setup that take independent calls."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import Self

from magicc.procs.job import Call, Lend, Lent, Setup, VaryWeights
from magicc.procs.launcher import Launcher
from magicc.procs.worker import Worker
from magicc.trace.outcome import Outcome


class Pool:
    def __init__(
        self,
        launcher: Launcher,
        setup: Setup,
        size: int,
        launchers: Sequence[Launcher] = (),
        lenders: Lenders | None = None,
    ) -> None:
        """`launchers` has a launcher for each worker, where they are not all `launcher`'s."""
        self.size = size
        self._launcher = launcher
        self._launchers = list(launchers)
        self._lenders = lenders
        self._slots: dict[int, Worker | None] = {}  # None: it is starting
        self._setup = setup
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._idle:
            worker.dismiss()

    def run(self, calls: Sequence[Call], deadline: float = math.inf) -> Iterator[tuple[int, Outcome]]:
        """Each call's index and outcome, as it finishes. After the deadline, none starts but the first."""

        def in_time(index: int) -> Outcome | None:
            return self.call(calls[index]) if not index or time.monotonic() < deadline else None

        # No more workers than finish in the same number of rounds: each costs a CUDA context and a first compile.
        rounds = max(1, math.ceil(len(calls) / self.size))
        threads = ThreadPoolExecutor(max(1, len(self._idle), math.ceil(len(calls) / rounds)))
        futures = {threads.submit(in_time, index): index for index in range(len(calls))}
        crowded = []
        try:
            for future in as_completed(futures):
                if (outcome := future.result()) is None:
                    continue
                if outcome.fault and outcome.fault.is_lack_of_memory and self.size > 1:
                    crowded.append(futures[future])
                else:
                    yield futures[future], outcome
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        # Their neighbours may have taken the memory, so these get a turn alone.
        for index in sorted(crowded):
            while self._idle:
                self._idle.pop().close()
            yield index, self.call(calls[index])

    def outcomes(self, calls: Sequence[Call]) -> list[Outcome]:
        finished = dict(self.run(calls))
        return [finished[index] for index in range(len(calls))]

    def call(self, call: Call) -> Outcome:
        with self._lock:
            worker = self._idle.pop() if self._idle else None
        if worker is None:
            worker = self._start_worker()
        outcome = worker.call(call)
        if outcome.fault:
            worker.close()  # a fault may have broken its memory or its CUDA context
        else:
            with self._lock:
                self._idle.append(worker)
        return outcome

    def _start_worker(self) -> Worker:
        with self._lock:
            taken = {at for at, worker in self._slots.items() if worker is None or worker.alive}
            slot = next(at for at in itertools.count() if at not in taken)
            self._slots[slot] = None
        launcher = self._launchers[slot] if slot < len(self._launchers) else self._launcher
        worker = launcher.fork()
        with self._lock:
            self._slots[slot] = worker
        worker.set_up(self._lenders.borrowing(launcher, self._setup) if self._lenders else self._setup)
        return worker


class Lenders:
    def __init__(self, setup: Setup, folder: Path, launcher: Launcher, first: Worker) -> None:
        """`first` is a worker of `launcher` that has built the model with `setup`."""
        self.obstacle: str | None = None  # why workers had to keep weights of their own
        self._setup = setup
        self._folder = folder
        self._workers = {(launcher, setup.config.device): first}
        self._files: dict[Worker, str | None] = {}
        self._lock = threading.Lock()

    def borrowing(self, launcher: Launcher, setup: Setup) -> Setup:
        """Change `setup` so that a worker of `launcher` borrows the weights that are already on its GPU."""
        with self._lock:
            gpu = (launcher, setup.config.device)
            if gpu not in self._workers:
                self._workers[gpu] = launcher.fork()
                self._workers[gpu].set_up(replace(self._setup, config=setup.config))
            lender = self._workers[gpu]
            if lender not in self._files:
                file = str(self._folder / f"weights-{len(self._files)}")
                obstacle = lender.ask(Lend(file), Lent).obstacle
                self._files[lender] = None if obstacle else file
                self.obstacle = self.obstacle or obstacle
            return replace(setup, weights=self._files[lender])

    def vary_weights(self) -> None:
        """Change the lent weights in place. No borrower may be comparing results meanwhile."""
        with self._lock:
            for lender in self._files:
                lender.ask(VaryWeights(), Lent)

    def close(self) -> None:
        for lender in self._workers.values():
            lender.dismiss()
