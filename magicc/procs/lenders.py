"""Keep one worker on each GPU that holds the model's weights for the others."""

import threading
from dataclasses import replace
from pathlib import Path

from magicc.procs.job import Lend, Lent, Setup, VaryWeights
from magicc.procs.launcher import Launcher
from magicc.procs.worker import Worker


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
        """`setup` for a worker of `launcher`, with the weights that are on its GPU."""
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
