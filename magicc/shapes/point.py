"""A request, and requests and counts in words. A service's start-up imports this, but not the config's records."""

from collections.abc import Sequence
from typing import Literal

# A value for every size, plus `cp` and `rank` under context parallelism.
Point = dict[str, int]
# `grad-enabled` is a call outside `no_grad` that has nothing to differentiate. Grad mode is in the cache key.
Mode = Literal["inference", "train", "grad-enabled"]


def on_rank(size: str, rank: int) -> str:
    """The name of a size as another rank has it. Only a model with collectives can depend on one."""
    return f"{size}_on_rank{rank}"


def format_point(point: Point) -> str:
    sizes = " ".join(f"{name}={value}" for name, value in point.items() if name not in ("cp", "rank"))
    placement = f" (cp={point['cp']}, rank {point['rank']})" if "cp" in point else ""
    return (sizes or "the only request") + placement


def format_ranks(ranks: Sequence[int]) -> str:
    if len(ranks) <= 4:
        return f"rank{'s' * (len(ranks) != 1)} {', '.join(map(str, ranks))}"
    if ranks[-1] - ranks[0] == len(ranks) - 1:
        return f"ranks {ranks[0]} to {ranks[-1]}"
    return f"ranks {', '.join(map(str, ranks[:3]))} and {len(ranks) - 3:,} more"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
