"""Who wants to know of frames that start without a trace, which the observer never sees."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from magicc.dynamo.naming import FrameName
from magicc.trace.tiers import FrameStart, Tier

Graph = Callable[..., Any]

_graphs: Counter[Tier] = Counter()
on_start: list[Callable[[FrameStart], object]] = []
around_graph: list[Callable[[FrameName, str, Graph], Graph]] = []  # gets the graph's name too, and returns its stand-in


def saved_graphs_started() -> int:
    """These pass through none of torch's caches, so torch's counters leave them out."""
    return _graphs["precompiled"] + _graphs["native"]


def tell(start: FrameStart) -> None:
    _graphs[start.tier] += start.has_graph
    for listener in on_start:
        listener(start)
