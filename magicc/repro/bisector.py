"""List the settings that a case changes, and find the fewest that its failure needs."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from magicc.repro.case import Case

Settings = tuple[str, ...]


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


def with_only(case: Case, kept: Collection[str]) -> Case:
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
