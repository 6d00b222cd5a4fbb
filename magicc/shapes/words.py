"""Records in a few words, for messages."""

from collections.abc import Sequence

from magicc.shapes.point import Point


def format_point(point: Point) -> str:
    sizes = " ".join(f"{name}={value}" for name, value in point.items() if name not in ("cp", "rank"))
    placement = f" (cp={point['cp']}, rank {point['rank']})" if "cp" in point else ""
    return (sizes or "the only request") + placement


def format_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) != 1)} {', '.join(map(str, ranks))}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
