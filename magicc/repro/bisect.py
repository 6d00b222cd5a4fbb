"""`repro --bisect`: the first stage of the compiler that fails, and the settings that the failure needs."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from magicc.errors import MagiccError
from magicc.repro.case import Case
from magicc.repro.player import UNCOMPILED, Player, fails_alike
from magicc.repro.records import Bisected, Run

# Each adds a part of the compiler to the one before: Dynamo, AOTAutograd, and then the case's own backend.
_STAGES = (UNCOMPILED, "eager", "aot_eager")
Settings = tuple[str, ...]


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
            run = player.play(_with_only(case, kept), "trial", player.new_cache(kernels_of))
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


def settings_of(case: Case) -> Settings:
    """The case's settings, as `--set` takes them. The backend is left out, since it is bisected by stage."""
    config, keywords = case.config, dict(case.config.compile or {})
    keywords.pop("backend", None)
    options = keywords.pop("options", {})
    return (
        *_spelt("settings.", config.settings),
        *_spelt("compile.", keywords),
        *_spelt("compile.options.", options),
        *_spelt("env.", config.env),
        *(["guards=dropped"] if config.guards == "dropped" else []),
        *([f"threads={config.threads}"] if config.threads else []),
        *(["pins"] if case.pins else []),
    )


def _with_only(case: Case, kept: Collection[str]) -> Case:
    """The case with every other setting at its default."""

    def only(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name, spelt in zip(values, _spelt(prefix, values), strict=True) if spelt in kept}

    config, keywords = case.config, None
    if config.compile is not None:
        keywords = only("compile.", config.compile)
        if "backend" in config.compile:
            keywords["backend"] = config.compile["backend"]
        if options := only("compile.options.", config.compile.get("options", {})):
            keywords["options"] = options
    config = replace(
        config,
        settings=only("settings.", config.settings),
        compile=keywords,
        env=only("env.", config.env),
        guards="dropped" if "guards=dropped" in kept else "kept",
        threads=config.threads if f"threads={config.threads}" in kept else None,
    )
    return replace(case, config=config, pins=case.pins if "pins" in kept else None)


def smallest_needed(settings: Settings, fail: Callable[[Sequence[Settings]], Sequence[bool]]) -> Settings:
    """A subset that fails, and passes without any one of its members. `fail` may try its subsets at once.

    Usually two rounds are enough: one leaves out each setting, and the next keeps only those that were missed.
    """
    known = {settings: True}

    def ask(subsets: list[Settings]) -> list[bool]:
        if new := [subset for subset in dict.fromkeys(subsets) if subset not in known]:
            known.update(zip(new, fail(new), strict=True))
        return [known[subset] for subset in subsets]

    while True:
        fewer = [tuple(other for other in settings if other != each) for each in settings]
        spare = [each for each, fails in zip(settings, ask(fewer), strict=True) if fails]
        if not spare:
            return settings
        missed = tuple(each for each in settings if each not in spare)
        # With its own subsets, which the next round would ask for.
        if ask([missed, *(tuple(other for other in missed if other != each) for each in missed)])[0]:
            settings = missed
        else:
            # Some of the spare settings stand in for each other, so they cannot all go.
            settings = fewer[settings.index(spare[-1])]


def _spelt(prefix: str, values: Mapping[str, Any]) -> list[str]:
    return [f"{prefix}{name}={json.dumps(value)}" for name, value in values.items()]
