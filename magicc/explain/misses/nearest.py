"""Find the stored graph that is nearest to one that missed, and say how the two differ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from magicc.explain.compiles.records import Cause
from magicc.explain.misses.inputs import device_cause, input_causes
from magicc.explain.misses.key_fields import Keyed, first_difference
from magicc.explain.misses.state import contrast, state_cause, state_causes
from magicc.trace.events import Input

RELATED = 0.5  # graphs that are less alike are taken for those of other code
_COMPARED = 64  # of the graphs that are most alike
_NUMBERED = re.compile(r"\b(arg\d+_\d+|[a-z_]+?(_\d+)+)\b(?![.(])")


@dataclass(frozen=True)
class Nearest:
    graph: Keyed
    likeness: float
    state: tuple[Cause, ...]  # each would be a miss by itself
    shape: Cause | None  # the one difference in the graph and its inputs that the others follow from


def find_nearest(live: Keyed, inputs: Sequence[Input], graphs: Sequence[Keyed], place: str) -> Nearest:
    def distance(found: Nearest) -> tuple[float, ...]:
        # A graph that would have fitted the request says more than one that would not.
        shape = 0 if found.shape is None else 0.5 if found.shape.reason == "request-order" else 1
        return -round(found.likeness, 1), len(found.state) + shape, len(live.differing(found.graph))

    alike = sorted(graphs, key=lambda graph: (-live.likeness(graph), len(live.differing(graph))))[:_COMPARED]
    compared = (
        Nearest(
            graph,
            live.likeness(graph),
            tuple(dict.fromkeys(state_causes(live, graph, place))),
            next(_shape_causes(live, inputs, graph, place), None),
        )
        for graph in alike
    )
    return min(compared, key=distance)


def first_change(here: str, there: str, place: str, exact: bool = False) -> str | None:
    """The first line that differs between two graphs. Unless `exact`, the names of values do not count."""
    parts = first_difference(_statements(here, exact), _statements(there, exact))
    if not any(parts):
        return None
    new, old = (f"`{part[0][:70]}`" if part else "nothing" for part in parts)
    return f"the graph has {new} where the one {place} has {old}"


def _shape_causes(live: Keyed, inputs: Sequence[Input], stored: Keyed, place: str) -> Iterator[Cause]:
    if device := device_cause(live, stored, place):
        yield device
    here, there = _purpose(live), _purpose(stored)
    if here != there:
        yield Cause("grad-mode", f"this is {here} graph, and the nearest {place} is {there} graph")
    for mine, theirs in zip(live.collectives, stored.collectives, strict=False):
        if mine.name == theirs.name and mine.ranks != theirs.ranks:
            yield Cause("world-size", contrast(f"the number of ranks in {mine.name}", mine.ranks, theirs.ranks, place))
        if mine.name == theirs.name and mine.group != theirs.group:
            yield Cause("process-group", contrast(f"the process group of {mine.name}", mine.group, theirs.group, place))
    yield from input_causes(live, inputs, stored, place)
    names = live.differing(stored)
    if "gm" in names or len(live.tensors) != len(stored.tensors):
        texts = live.text("gm") or "", stored.text("gm") or ""
        change = first_change(*texts, place) or first_change(*texts, place, exact=True)
        yield Cause("graph", change or f"the graph's constants or inputs differ from those {place}")
    if not any(state_causes(live, stored, place)):  # settings also reach the graph's arguments
        for name in names:
            cause = state_cause(name, live.text(name), stored.text(name), place)
            yield Cause("graph", cause.because) if "inputs" in name or "static_input" in name else cause


def _purpose(graph: Keyed) -> str:
    if graph.is_backward:
        return "a backward"
    return "an inference" if graph.text("fx_kwargs[is_inference]") == "True" else "a training"


def _statements(code: str, exact: bool) -> list[str]:
    lines = [line.split(";")[0].strip() for line in code[max(code.find("def forward"), 0) :].splitlines()]
    lines = [line.replace("torch.ops.", "") for line in lines if line and not line.startswith("#")]
    if exact:
        return [line for line in lines[1:] if "return" not in line] + lines[:1] + lines[-1:]
    return [_NUMBERED.sub("_", line.partition(" = ")[2]) for line in lines if " = " in line]
