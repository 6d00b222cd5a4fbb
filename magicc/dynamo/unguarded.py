"""Where guards are dropped, read what a graph assumes, and check each live request against that."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import CodeType
from typing import Any

import torch

from magicc.dynamo.frames import CompiledFrame, caller_of_graph, watch_frames
from magicc.dynamo.guard_kinds import Reading, SourceGuard, Step
from magicc.dynamo.queries import has_bytecode_hooks
from magicc.dynamo.regions import untraced
from magicc.dynamo.symbols import symbolic_expression
from magicc.location import Location
from magicc.shapes.expr import FUNCTIONS, names_in
from magicc.trace.events import Broken
from magicc.trace.records import Frame, Trace
from magicc.trace.sources import format_source

# A model has thousands of these, and a request changes none.
_OF_THE_MODEL = re.compile(r"\._(modules|parameters|buffers)\b|_hooks|___|__import_|\.__\w+__")

Scope = dict[str, Any]
Check = Callable[[Scope], None]
MAX_REPORTED = 8  # different assumptions of one graph
_SOURCE = re.compile(r"len\([LG]\[[^()]*\)|\b[LG]\['\w+'\](?:\.\w+|\(\)|\[[^\[\]]*\])*")
_GUARD_INPUT = re.compile(r"\bq\d+\b")


@dataclass(frozen=True)
class GuardCode:
    code: str  # Python over L and G
    location: Location | None = None


def watch_unguarded(checker: Callable[[list[GuardCode]], Check | None], safely: Callable[..., Any]) -> None:
    """After each compile, `checker` gets what the graph assumes if a guard may be skipped, or else nothing.

    What it returns is called before each run of the graph. That also works for a backend that runs Dynamo's bytecode
    itself, and so never evaluates a guard.
    """

    def attach(frame: CompiledFrame) -> None:
        if not frame.has_graph:
            return
        may_skip_guards = not frame.keeps_every_guard or has_bytecode_hooks()
        if check := checker(list(_assumptions(frame)) if may_skip_guards else []):
            frame.wrap_graph(lambda name, graph: _checked(name, graph, check, safely))

    watch_frames(attach, safely=safely)


def guard_functions() -> dict[str, Any]:
    from torch._dynamo.guards import _get_closure_vars

    return dict(_get_closure_vars())


def _checked(name: str, graph: Callable[..., Any], check: Check, safely: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(graph)
    def run(*args: Any, **kwargs: Any) -> Any:
        safely(_check_caller, check, name)
        return graph(*args, **kwargs)

    return untraced(run, with_callees=True)


def _check_caller(check: Check, name: str) -> None:
    frame = caller_of_graph(name)  # it runs its graph before it changes any local
    with torch._C.DisableTorchFunction():
        check({"L": frame.f_locals, "G": frame.f_globals})


def _assumptions(frame: CompiledFrame) -> Iterator[GuardCode]:
    """Sizes first and strides last, since another size usually brings other strides."""
    guards = list(frame.source_guards())
    found = [
        GuardCode(code, guard.location)
        for guard in guards
        if guard.source.root.step is Step.LOCAL and not _OF_THE_MODEL.search(guard.source.name)
        for code in _fixed(guard)
    ]
    uses = {guard.source.name: guard.location for guard in guards if guard.location}
    for guard in frame.shape_guards():
        if not guard.is_assert:  # the graph checks those itself
            used = next((place for source, place in uses.items() if source in guard.code), None)
            found.append(GuardCode(guard.code, guard.location or used))
    yield from sorted(dict.fromkeys(found), key=lambda each: ".stride()" in each.code)


def _fixed(guard: SourceGuard) -> Iterator[str]:
    source, value = guard.source.name, guard.source.value
    if guard.reading is Reading.TENSOR and value.layout == torch.strided and not value.is_nested:
        yield from (f"{source}.dtype == {value.dtype}", f"{source}.ndim == {value.ndim}")
        yield f"{source}.device.type == {value.device.type!r}"
        for dim, (size, stride) in enumerate(zip(guard.sizes, guard.strides, strict=False)):
            if symbolic_expression(size) is None:
                yield f"{source}.size()[{dim}] == {value.size(dim)}"
            if symbolic_expression(stride) is None and value.size(dim) > 1:
                yield f"{source}.stride()[{dim}] == {value.stride(dim)}"
    elif guard.reading is Reading.LENGTH and isinstance(value, list | tuple):
        yield f"len({source}) == {len(value)}"
    elif guard.reading in (Reading.TYPE, Reading.VALUE, Reading.IDENTITY) and value is None:
        yield f"{source} is None"
    elif guard.reading in (Reading.VALUE, Reading.IDENTITY) and _is_literal(value):
        yield f"{source} == {value!r}"


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_literal, value))
    return value is None or (type(value) in (bool, int, float, str) and value == value)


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
