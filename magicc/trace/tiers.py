"""How much of a start each frame is spared. docs/reference/serving.md describes the tiers."""

from dataclasses import dataclass
from typing import Literal

from magicc.location import Location

Tier = Literal["native", "precompiled", "cached"]
TIERS: tuple[Tier, ...] = ("cached", "precompiled", "native")  # from the lowest
NOT_ASKED = "it was warmed without --native"


@dataclass(frozen=True)
class FrameTier:
    name: str
    location: Location | None
    graphs: int
    tier: Tier  # the lowest of its graphs'
    why: str | None = None  # it is no higher


@dataclass(frozen=True)
class FrameStart:
    """What served a call of a frame for which the process had no graph yet."""

    frame: str
    location: Location | None
    tier: Tier
    why: str | None
    has_graph: bool  # a saved frame may be only bytecode
    seconds: float  # spent on the saved graphs, whether or not one fitted
    kind: Literal["frame-start"] = "frame-start"


def is_lower(tier: Tier, other: Tier) -> bool:
    return TIERS.index(tier) < TIERS.index(other)
