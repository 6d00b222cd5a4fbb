"""`repro --bisect`: the first stage of the compiler that fails, and the settings that the failure needs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from magicc.errors import MagiccError
from magicc.repro.bisector import Settings, settings_of, smallest_needed, with_only
from magicc.repro.case import Case
from magicc.repro.player import UNCOMPILED, Player
from magicc.repro.records import Bisected, Run
from magicc.repro.verdict import fails_alike

# Each adds a part of the compiler to the one before: Dynamo, AOTAutograd, and then the case's own backend.
_STAGES = (UNCOMPILED, "eager", "aot_eager")


def bisect(player: Player, case: Case, kernels_of: Path) -> Bisected:
    """Find the first failing stage and the needed settings. `case` must end with the call that fails."""
    settings = settings_of(case)
    own = "its own backend" if case.config.compile is None else case.config.compile.get("backend", "inductor")
    earlier = _STAGES[: _STAGES.index(own)] if own in _STAGES else _STAGES
    # Only the case's own backend has a cache to miss, or a speed to keep.
    staged = replace(
        case, timing=None, failure=None if case.failure and case.failure.kind == "cache-miss" else case.failure
    )
    unrunnable: set[Settings] = set()

    def stage(name: str) -> Run:
        try:
            trial, backend = (case, None) if name == own else (staged, name)
            return player.play(trial, name, player.new_cache(kernels_of), backend=backend)
        except MagiccError as error:
            return Run(name, skipped=error.message)

    def fails(kept: Settings) -> bool:
        try:
            run = player.play(with_only(case, kept), "trial", player.new_cache(kernels_of))
        except MagiccError:
            unrunnable.add(kept)
            return False
        finally:
            player.progress.step(f"with {len(kept)} of {len(settings)} settings")
        return fails_alike(case, run)

    def fail(subsets: Sequence[Settings]) -> list[bool]:
        player.progress.stage("Leaving out settings", len(subsets))
        return list(player.threads.map(fails, subsets) if not case.timing else map(fails, subsets))

    player.progress.stage("Trying each stage")
    pending = player.threads.map(stage, [*earlier, own]) if not case.timing else map(stage, [*earlier, own])
    needed = smallest_needed(settings, fail)
    stages = tuple(pending)
    undecided = tuple(each for each in needed if tuple(other for other in needed if other != each) in unrunnable)
    return Bisected(
        stage=next((run.name for run in stages if run.failure), None),
        stages=stages,
        needed=tuple(each for each in needed if each not in undecided),
        irrelevant=tuple(each for each in settings if each not in needed),
        undecided=undecided,
    )
