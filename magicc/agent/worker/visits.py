"""Note each time that a request enters a compiled frame: from where, with which numbers, and which graph it ran."""

import re
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from magicc.agent.worker.state import torch_modes
from magicc.dynamo import places
from magicc.dynamo.frames import CompiledFrame
from magicc.dynamo.queries import base_of
from magicc.trace.records import Frame, GraphState, Stretch, Visit

_MAX_STRETCHES = 96
_OF_A_TENSOR = re.compile(r"(\._base)?\.(size\(\)\[\d+\]|stride\(\)\[\d+\]|storage_offset\(\))$")
_MODULE_CALLS = ("_call_impl", "_wrapped_call_impl")


@dataclass(frozen=True)
class _VisitedGraph:
    index: int
    frame: Frame
    varying: dict[str, CodeType]  # the tensors and ints that it reads
    scope: dict[str, Any]  # what they are read in, besides the frame's locals


class Visits:
    def __init__(self) -> None:
        self.is_watching = False
        self._graphs: dict[str, _VisitedGraph] = {}  # by the global that holds it
        self._count = 0
        self._states: dict[int, GraphState] = {}  # of the graphs that are new since `take_states`
        self._sites: dict[tuple[str, str], list[Stretch]] = {}
        self._modules: dict[str, dict[int, int]] = defaultdict(dict)  # for each stack, by first appearance

    def forget_graphs(self) -> None:
        self._graphs.clear()
        self._count = 0

    def learn(self, compiled: CompiledFrame, frame: Frame, state: dict[str, int]) -> None:
        if frame.is_entry:  # its calls are not watched, so its numbers are compared as state
            state = state | {each.source: each.value for each in frame.guard_inputs.values() if each.is_global_state}
        if frame.has_graph:
            self._states[self._count] = GraphState(self._count, frame.name, frame.is_entry, state)
        sources = {each.source for each in frame.guard_inputs.values() if each.trait != "form"}
        varying = {}
        for source in sorted({_OF_A_TENSOR.sub("", each) for each in sources | compiled.symbolic_sources()}):
            with suppress(SyntaxError):
                varying[source] = compile(source, "<source>", "eval")
        for name in () if frame.is_entry else compiled.graph_names:
            self._graphs[name] = _VisitedGraph(self._count, frame, varying, compiled.source_scope())
        self._count += 1

    def entered(self, name: str, caller: FrameType) -> None:
        """`caller` runs Dynamo's bytecode, which calls the graph before it changes any local."""
        if not self.is_watching or (graph := self._graphs.get(name)) is None:
            return
        if state := self._states.get(graph.index):
            state.values.update(torch_modes())
        values = {each.source: each.value for each in graph.frame.guard_inputs.values() if each.symbol is None}
        scope = {"L": dict(caller.f_locals)}
        for source, code in graph.varying.items():
            with suppress(Exception):  # then the number is missing from the sample, which the proof notices
                values |= _numbers(source, eval(code, graph.scope, scope))
        stretches = self._sites.setdefault((graph.frame.name, self._site(graph.frame, caller)), [])
        last = stretches[-1] if stretches else None
        if last and (last.graph, last.values) == (graph.index, values):
            stretches[-1] = replace(last, steps=last.steps + 1)
        else:
            stretches.append(Stretch(last.start + last.steps if last else 0, 1, values, graph.index))

    def take(self) -> tuple[Visit, ...]:
        """All entries since the last time."""
        visits: list[Visit] = []
        for (frame, site), stretches in self._sites.items():
            kept = _thinned(stretches)
            for at, visit in enumerate(visits):
                if (visit.frame, visit.stretches) == (frame, kept):
                    visits[at] = replace(visit, sites=(*visit.sites, site))
                    break
            else:
                visits.append(Visit(frame, (site,), kept))
        self._sites.clear()
        self._modules.clear()
        return tuple(visits)

    def take_states(self) -> tuple[GraphState, ...]:
        states, self._states = self._states, {}
        return tuple(states.values())

    def _site(self, frame: Frame, running: FrameType) -> str:
        """The same in every process."""
        lines, module, caller = [], None, running.f_back
        while caller:
            code = caller.f_code
            if module is None and code.co_name in _MODULE_CALLS:
                module = id(caller.f_locals.get("self"))
            if places.is_model_code(code.co_filename):
                lines.append((Path(code.co_filename).name, caller.f_lineno))
            caller = caller.f_back
        stack = f"{zlib.crc32(repr((frame.identity, lines)).encode()):08x}"
        modules = self._modules[stack]
        return f"{stack}.{modules.setdefault(module or 0, len(modules))}"


def _numbers(source: str, value: Any) -> dict[str, int]:
    """All that any graph may read of it, so that a sample does not depend on which graph took the call."""
    if not isinstance(value, torch.Tensor):
        return {source: int(value)}
    numbers = {f"{source}.size()[{dim}]": int(size) for dim, size in enumerate(value.shape)}
    numbers |= {f"{source}.stride()[{dim}]": int(stride) for dim, stride in enumerate(value.stride())}
    numbers[f"{source}.storage_offset()"] = int(value.storage_offset())
    base = base_of(value)
    return numbers if base is None else numbers | _numbers(f"{source}._base", base)


def _thinned(stretches: list[Stretch]) -> tuple[Stretch, ...]:
    """Both ends, every change of graph, and an even spread between."""
    if len(stretches) <= _MAX_STRETCHES:
        return tuple(stretches)
    ends = {0, 1, 2, len(stretches) - 2, len(stretches) - 1}
    stride = len(stretches) // 16 | 1
    return tuple(
        each
        for at, each in enumerate(stretches)
        if at in ends or at % stride == 0 or each.graph != stretches[at - 1].graph
    )
