"""Records in a few words, for messages."""

from collections.abc import Sequence

from magicc.shapes.point import Point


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
