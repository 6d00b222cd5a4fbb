"""The changes to a config that may save graphs or remove an assumption, without touching the model's code."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from magicc.config.records import Config, Point
from magicc.dynamo.names import DUCK, OBLIVIOUS

DYNAMIC_SOURCES = "torch.compiler.config.dynamic_sources"
UNBACKED_SOURCES = "torch.compiler.config.unbacked_sources"


@dataclass(frozen=True)
class Candidate:
    name: str
    settings: dict[str, Any]
    first: Point | None = None

    def __add__(self, other: "Candidate") -> "Candidate":
        return Candidate(f"{self.name} + {other.name}", self.settings | other.settings, self.first or other.first)

    def applied(self, config: Config) -> Config:
        return replace(config, settings=config.settings | self.settings, first=self.first or config.first)

    @property
    def changes(self) -> dict[str, Any]:
        settings = {f"settings.{name}": value for name, value in self.settings.items()}
        return settings | ({"first": self.first} if self.first else {})


def candidates(config: Config, varying: Iterable[str], take_dims: bool, ordinary: Point) -> list[Candidate]:
    """Single remedies and then combinations. `varying` are the sources that depend on a size."""
    sources = _source_list(varying, take_dims)
    no_duck = Candidate("no duck sizing", {DUCK: False})
    oblivious = Candidate("backed_size_oblivious", {OBLIVIOUS: True})
    singles, mixed = [no_duck, oblivious], [oblivious + no_duck]
    if sources and not (config.compile or {}).get("dynamic"):
        dynamic = Candidate("dynamic sources", {DYNAMIC_SOURCES: sources})
        singles, mixed = [no_duck, dynamic, oblivious], [dynamic + oblivious, *mixed, dynamic + oblivious + no_duck]
    if sources:
        singles.append(Candidate("unbacked sources", {UNBACKED_SOURCES: sources}))
    if config.first != ordinary and (config.first is not None or config.guards == "dropped"):
        other_first = Candidate("another first request", {}, ordinary)
        singles, mixed = [other_first, *singles], [*mixed, *(other_first + each for each in singles[1:])]
    return [each for each in (*singles, *mixed) if _is_all_new(each, config)]


def _is_all_new(candidate: Candidate, config: Config) -> bool:
    return all(config.settings.get(name) != value for name, value in candidate.settings.items())


def _source_list(varying: Iterable[str], take_dims: bool) -> str:
    """As torch's `dynamic_sources` wants them. Where it takes no dimension, the whole tensor becomes dynamic."""
    sizes = (source for source in varying if ".stride()" not in source)
    return ",".join(dict.fromkeys(re.sub(r"\.size\(\)\[(\d+)\]$", r":\1" * take_dims, source) for source in sizes))
