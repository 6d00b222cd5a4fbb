"""Check a live request against what a graph assumed: the graph in this process, or those of the bundle."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType
from typing import Any

import torch

from magicc.dynamo.unguarded import GuardCode, Scope, guard_functions
from magicc.shapes.expr import FUNCTIONS, names_in
from magicc.trace.events import Broken
from magicc.trace.records import Frame, Trace
from magicc.trace.sources import format_source

MAX_REPORTED = 8  # different assumptions of one graph
_SOURCE = re.compile(r"len\([LG]\[[^()]*\)|\b[LG]\['\w+'\](?:\.\w+|\(\)|\[[^\[\]]*\])*")
_GUARD_INPUT = re.compile(r"\bq\d+\b")


class GraphGuards:
    """The assumptions of one graph, as far as they can be evaluated in the frame that `scope` is from."""

    def __init__(self, assumptions: Sequence[GuardCode], scope: Scope) -> None:
        self._assumptions = [each for each in assumptions if _value(each.code, scope) is not None]
        self._all = " and ".join(f"({each.code})" for each in self._assumptions) or "True"

    def fits(self, scope: Scope) -> bool:
        return bool(_value(self._all, scope))

    def broken(self, scope: Scope) -> list[GuardCode]:
        return [each for each in self._assumptions if not _value(each.code, scope)]


def nearest_broken(graphs: Sequence[GraphGuards], scope: Scope) -> Broken | None:
    """If no graph fits, the first assumption that fails in the one where the fewest do."""
    if not graphs or any(graph.fits(scope) for graph in graphs):
        return None
    first = min((graph.broken(scope) for graph in graphs), key=len)[0]
    values = [f"{source} is {_shown(source, scope)}" for source in dict.fromkeys(_SOURCE.findall(first.code))]
    return Broken(format_source(first.code), format_source(", ".join(values)), first.location)


def reporting_once(
    groups: Sequence[Sequence[GraphGuards]], report: Callable[[Broken], None]
) -> Callable[[Scope], None]:
    """A check that a request fits some graph of each group."""
    reported: set[str] = set()

    def check(scope: Scope) -> None:
        if len(reported) < MAX_REPORTED:
            broken = next(filter(None, (nearest_broken(graphs, scope) for graphs in groups)), None)
            if broken and broken.assumes not in reported:
                reported.add(broken.assumes)
                report(broken)

    return check


def warmed_assumptions(traces: Sequence[Trace]) -> dict[tuple[str, str | None], list[tuple[GuardCode, ...]]]:
    """For each frame's name and code, the assumptions of each of its graphs."""
    graphs: dict[tuple[str, str | None], dict[tuple[GuardCode, ...], None]] = {}
    for frame in (frame for trace in traces for frame in trace.frames if frame.has_graph):
        graphs.setdefault((frame.name, frame.code), {})[_of_frame(frame)] = None
    return {name: list(found) for name, found in graphs.items()}


def _of_frame(frame: Frame) -> tuple[GuardCode, ...]:
    sources = {
        name: guard_input.source
        for name, guard_input in frame.guard_inputs.items()
        if guard_input.trait != "form" and not guard_input.is_global_state and _SOURCE.fullmatch(guard_input.source)
    }
    found = [
        GuardCode(_GUARD_INPUT.sub(lambda name: sources[name[0]], condition.text), condition.location)
        for condition in frame.conditions
        if condition.kind != "assert" and names_in(condition.text) <= sources.keys()
    ]
    return tuple(sorted(found, key=lambda each: ".stride()" in each.code))


def _shown(source: str, scope: Scope) -> str:
    with suppress(Exception):
        value = eval(_compiled(source), _functions(), scope)
        # Never a tensor: printing one would wait for the GPU, and show the user's data.
        return "a tensor" if isinstance(value, torch.Tensor) else repr(value)[:40]
    return "absent"


def _value(code: str, scope: Scope) -> bool | None:
    """None if the request lacks what the code reads."""
    try:
        return bool(eval(_compiled(code), _functions(), scope))
    except Exception:
        return None


@cache
def _compiled(code: str) -> CodeType:
    return compile(code, "<assumption>", "eval")


@cache
def _functions() -> dict[str, Any]:
    return FUNCTIONS | guard_functions()
