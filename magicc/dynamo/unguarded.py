"""Read what a graph assumes where its guards are dropped, and see each request that then reaches it."""

import functools
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from magicc.dynamo.frames import CompiledFrame, watch_frames
from magicc.dynamo.guard_kinds import Reading, SourceGuard, Step
from magicc.dynamo.queries import has_bytecode_hooks
from magicc.dynamo.regions import untraced
from magicc.dynamo.symbols import symbolic_expression
from magicc.location import Location

# A model has thousands of these, and a request changes none.
_OF_THE_MODEL = re.compile(r"\._(modules|parameters|buffers)\b|_hooks|___|__import_|\.__\w+__")

Scope = dict[str, Any]
Check = Callable[[Scope], None]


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
            frame.wrap_graph(lambda graph: _checked(graph, check, safely))

    watch_frames(attach, safely=safely)


def guard_functions() -> dict[str, Any]:
    from torch._dynamo.guards import _get_closure_vars

    return dict(_get_closure_vars())


def _checked(graph: Callable[..., Any], check: Check, safely: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(graph)
    def run(*args: Any, **kwargs: Any) -> Any:
        # The caller is the rewritten frame, which runs its graph before it changes any local.
        safely(_check_frame, check, sys._getframe(1))
        return graph(*args, **kwargs)

    return untraced(run, with_callees=True)


def _check_frame(check: Check, frame: Any) -> None:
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
