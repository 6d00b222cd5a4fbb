"""Hear what torch would write under TORCH_TRACE, without the cost of all that is not wanted.

A handler on torch's logger would make it print every graph at every stage, so the logging function is wrapped instead.
"""

import contextvars
import enum
import gc
import inspect
import json
import linecache
import re
import threading
import tokenize
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch

from magicc.dynamo.patches import Patch
from magicc.location import Location
from magicc.trace.compilations import MAX_SOURCE_LINES, WANTED, Compilation, Gatherer

_DOCSTRING = re.compile(r':\n *(r?""".*?""")', re.DOTALL)
_COMPARISON = re.compile(r"\S+: ([\w.\[\]']+) == ")


def compile_id_now() -> tuple[str | None, int]:
    """With the number of times that Dynamo has started this trace again."""
    trace = Patch.CURRENT_TRACE.find()()
    return (str(trace.compile_id), trace.attempt) if trace else (None, 0)


class StructuredLog:
    def __init__(self) -> None:
        self._gatherer = Gatherer(is_log=False)
        self._objects: dict[str, str] = {}
        self._files: tuple[str, ...] = ()

    def take(
        self,
        name: str,
        metadata_fn: Callable[[], Any] = dict,
        *,
        payload_fn: Callable[[], Any] = str,
        compile_id: object = None,
        **_: Any,
    ) -> Compilation | None:
        """Takes the arguments of `trace_structured`, and returns the compilation that they end."""

        def payload() -> str:
            value = payload_fn()
            return value if isinstance(value, str) else json.dumps(value)

        if (name := metadata_fn().get("name") if name == "artifact" else name) not in WANTED:
            return None
        current, attempt = compile_id_now()
        fields = metadata_fn() if name == "create_symbol" or name.endswith("_metrics") else {}
        return self._gatherer.take(name, current or str(compile_id), attempt, fields, payload)

    def note_guards(self, manager: Any) -> None:
        """A guard's text has only the id of a function or an enum member, and the end of a file's path."""
        named = ((number, _name_of(reference())) for number, reference in manager._weakrefs.items())
        self._objects = {str(number): name for number, name in named if name}
        self._files = tuple(
            dict.fromkeys(code.co_filename for code in getattr(manager.output_graph, "traced_code", ()))
        )

    def completed(self, compilation: Compilation, scope: dict[str, Any]) -> Compilation:
        """With what only the process knows. `scope` has the frame's L and G."""
        objects, files, self._objects, self._files = self._objects, self._files, {}, ()
        is_first = not (compilation.failed_guards or compilation.is_resumed)
        return replace(
            compilation,
            objects=objects,
            files=files,
            values=dict(_values_read(compilation.failed_guards, scope)),
            source=tuple(_source_at(compilation.location)) if is_first and compilation.location else (),
            in_thread=threading.current_thread() is not threading.main_thread(),
            limit_elsewhere=_highest_limit() if "limit" in (compilation.error or "").lower() else None,
        )


def _name_of(value: object) -> str | None:
    if issubclass(type(value), enum.Enum):
        return enum.Enum.__str__(value)
    code = value.__code__ if type(value) is FunctionType else value
    if type(code) is CodeType and "/torch/" not in code.co_filename:
        return f"{code.co_name} at {Path(code.co_filename).name}:{code.co_firstlineno}"
    return None


def _values_read(failed_guards: tuple[str, ...], scope: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The new graph may not read the value at all, and at the recompile limit there is no new graph."""
    for source in {found[1] for found in map(_COMPARISON.match, failed_guards) if found}:
        with suppress(Exception), torch._C.DisableTorchFunction():
            value = eval(source, {"G": scope["G"]}, scope["L"])
            if value is None or type(value) in (bool, int, float, str):
                yield source, repr(value)[:200]


def _source_at(place: Location) -> Iterator[Location]:
    """The start of the function, without its docstring."""
    lines = linecache.getlines(place.file)[(place.line or 1) - 1 :][: 4 * MAX_SOURCE_LINES]
    with suppress(SyntaxError, tokenize.TokenError):
        lines = inspect.getblock(lines) if re.match(r"\s*(def |@)", "".join(lines[:1])) else lines[:1]
    docstring = _DOCSTRING.search(text := "".join(lines))
    left_out = (
        range(text.count("\n", 0, docstring.start(1)), text.count("\n", 0, docstring.end()) + 1) if docstring else ()
    )
    kept = [
        Location(place.file, (place.line or 1) + at, line.rstrip())
        for at, line in enumerate(lines)
        if at not in left_out
    ]
    return iter(kept[:MAX_SOURCE_LINES])


def _highest_limit() -> int:
    """From torch 2.13 a setting is a context variable, so a new thread does not see what another has set."""
    variable = torch._dynamo.config._config["recompile_limit"].user_override
    if not isinstance(variable, contextvars.ContextVar):
        return 0
    limits = (each.get(variable) for each in gc.get_objects() if type(each) is contextvars.Context)
    return max((limit for limit in limits if isinstance(limit, int)), default=0)
