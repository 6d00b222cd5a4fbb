"""Who wants to know of frames that start without a trace, which the observer never sees."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from magicc.dynamo.naming import FrameName
from magicc.trace.tiers import FrameStart, Tier

Graph = Callable[..., Any]

# The saved graphs that were started, by tier. They pass through none of torch's caches, so its counters lack them.
started: Counter[Tier] = Counter()
on_start: list[Callable[[FrameStart], object]] = []
around_graph: list[Callable[[FrameName, str, Graph], Graph]] = []  # gets the graph's name too, and returns its stand-in


def tell(start: FrameStart) -> None:
    for listener in on_start:
        listener(start)
