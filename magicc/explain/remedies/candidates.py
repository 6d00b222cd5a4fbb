"""The changes that may save graphs or remove an assumption."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from magicc.config.records import Config, Point
from magicc.dynamo.names import DUCK, OBLIVIOUS
from magicc.explain.remedies.carrier import carried_sources, carrier_edits
from magicc.trace.records import Frame

DYNAMIC_SOURCES = "torch.compiler.config.dynamic_sources"
UNBACKED_SOURCES = "torch.compiler.config.unbacked_sources"


@dataclass(frozen=True)
class Candidate:
    name: str
    settings: dict[str, Any]
    first: Point | None = None
    edits: dict[str, str] = field(default_factory=dict)  # the new text of the user's files

    def __add__(self, other: "Candidate") -> "Candidate":
        name, settings = f"{self.name} + {other.name}", self.settings | other.settings
        return Candidate(name, settings, self.first or other.first, self.edits | other.edits)

    def applied(self, config: Config) -> Config:
        return replace(
            config, settings=config.settings | self.settings, first=self.first or config.first, edits=self.edits
        )

    @property
    def changes(self) -> dict[str, Any]:
        settings = {f"settings.{name}": value for name, value in self.settings.items()}
        return settings | ({"first": self.first} if self.first else {})


def candidates(config: Config, varying: Iterable[str], take_dims: bool, typical: Point) -> list[Candidate]:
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
    if config.first != typical and (config.first is not None or config.guards == "dropped"):
        other_first = Candidate("another first request", {}, typical)
        singles, mixed = [other_first, *singles], [*mixed, *(other_first + each for each in singles[1:])]
    return [each for each in (*singles, *mixed) if _is_all_new(each, config)]


def frame_candidates(
    config: Config, frame: Frame, varying: Collection[str], take_dims: bool, own_files: Collection[str]
) -> list[Candidate]:
    """Remedies that leave a program's other frames alone."""
    found = []
    if edits := carrier_edits(frame, carried_sources(frame, varying), own_files):
        carrier = Candidate(f"size carrier for {frame.name}", {}, edits=edits)
        found += [carrier, carrier + Candidate("backed_size_oblivious", {OBLIVIOUS: True})]
    if sources := _source_list(varying, take_dims):
        found.append(Candidate(f"unbacked sources in {frame.name}", {UNBACKED_SOURCES: sources}))
    return [each for each in found if _is_all_new(each, config)]


def _is_all_new(candidate: Candidate, config: Config) -> bool:
    return all(config.settings.get(name) != value for name, value in candidate.settings.items())


def _source_list(varying: Iterable[str], take_dims: bool) -> str:
    """As torch's `dynamic_sources` wants them. Where it takes no dimension, the whole tensor becomes dynamic."""
    sizes = (source for source in varying if ".stride()" not in source)
    return ",".join(
        dict.fromkeys(re.sub(r"\.size\(\)\[(\d+)\]$", r":\1" if take_dims else "", source) for source in sizes)
    )
