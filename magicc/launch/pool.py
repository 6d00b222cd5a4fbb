"""Workers with one setup that take independent calls."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Self

from magicc.launch.launcher import Launcher
from magicc.launch.worker import Worker
from magicc.records.job import Call, Setup
from magicc.records.outcome import Outcome


class Pool:
    def __init__(self, launcher: Launcher, setup: Setup, size: int) -> None:
        self.size = size
        self._launcher = launcher
        self._setup = setup
        self._idle: list[Worker] = []
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._dismiss_idle()

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Outcome]]:
        """Each call's index and outcome, as it finishes."""
        futures = {self._threads.submit(self.call, call): index for index, call in enumerate(calls)}
        crowded = []
        for future in as_completed(futures):
            fault = future.result().fault
            if fault and (fault.kind == "out-of-memory" or fault.name == "SIGKILL") and self.size > 1:
                crowded.append(futures[future])
            else:
                yield futures[future], future.result()
        # Their neighbours may have taken the memory, so these get a turn alone.
        for index in sorted(crowded):
            self._dismiss_idle()
            yield index, self.call(calls[index])

    def outcomes(self, calls: Sequence[Call]) -> list[Outcome]:
        finished = dict(self.run(calls))
        return [finished[index] for index in range(len(calls))]

    def call(self, call: Call) -> Outcome:
        with self._lock:
            worker = self._idle.pop() if self._idle else None
        if worker is None:
            worker = self._launcher.fork()
            worker.set_up(self._setup)
        outcome = worker.call(call)
        if outcome.fault:
            worker.close()  # a fault may have broken its memory or its CUDA context
        else:
            with self._lock:
                self._idle.append(worker)
        return outcome

    def _dismiss_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        # Together, because each takes a while to give back its GPU memory.
        with ThreadPoolExecutor(max(1, len(idle))) as threads:
            threads.map(Worker.close, idle)
