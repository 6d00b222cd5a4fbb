"""What torch says of each compile in its structured log, gathered into one record.

`TORCH_TRACE` writes these entries to a file, and `magicc run` hears them in the process. Both end here, so the two give
the same answers.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from magicc.location import Location

_CACHES = {"aotautograd_cache": "AOTAutograd", "fx_graph_cache": "Inductor"}
_STATES = {"hit": "hit", "miss": "miss", "bypass": "bypass", "pickle_failure": "bypass", "pickle_error": "bypass"}
_ARTIFACTS = ("recompile_reasons", "dynamo_graph_break_reason", *(f"{a}_{b}" for a in _CACHES for b in _STATES))
_METRICS = ("compilation_metrics", "bwd_compilation_metrics")
# An artifact goes by its own name.
WANTED = frozenset(("dynamo_output_graph", "dynamo_cpp_guards_str", "create_symbol", *_METRICS, *_ARTIFACTS))
MAX_SOURCE_LINES = 40
_MAX_OPEN = 32  # a damaged log may never end a compile
GRAPH_LINE = re.compile(r"# File: (.+?):(\d+) in .*?, code: (.*)")  # a printed graph has one before each line's nodes


@dataclass(frozen=True)
class CacheAnswer:
    cache: str  # AOTAutograd or Inductor
    state: str  # hit, miss or bypass
    key: str | None = None
    reason: str | None = None  # of a bypass
    failed_guards: str | None = None  # of an entry that has this key
    key_lines: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """One trace of a frame, or work on its graph that came later: a backward, or autotuning. Texts are torch's own."""

    id: str  # `3/1` is the second trace of the process's fourth frame
    is_trace: bool = True
    backward: bool = False
    frame: str | None = None
    location: Location | None = None
    code_file: str = ""  # of the code that Dynamo converts, which may be a wrapper's
    is_resumed: bool = False  # it starts after a graph break
    started: float = 0.0
    seconds: float = 0.0
    backend_seconds: float = 0.0  # these include Inductor's, and those the kernels'
    inductor_seconds: float = 0.0
    kernel_seconds: float = 0.0
    restart_seconds: float = 0.0  # of tracing that Dynamo threw away
    operations: int = 0
    failed_guards: tuple[str, ...] = ()  # one for each graph that the frame had
    guard_tree: str = ""
    symbols: dict[str, str] = field(default_factory=dict)  # the value of each source that was made dynamic
    graph_breaks: tuple[str, ...] = ()
    answers: tuple[CacheAnswer, ...] = ()
    graph: str = ""  # Dynamo's, and only if a cache refused it
    error: str | None = None
    in_thread: bool = False  # other than the main one
    files: tuple[str, ...] = ()  # that were traced
    source: tuple[Location, ...] = ()  # a log has only the lines that made a node
    # A log holds none of the following.
    values: dict[str, str] = field(default_factory=dict)  # of what the failed guards read
    objects: dict[str, str] = field(default_factory=dict)  # a name for each id that a guard has
    limit_elsewhere: int | None = None  # the highest recompile limit that any thread has set
    kind: Literal["compilation"] = "compilation"


@dataclass
class _Open:
    attempt: int = 0
    failed_guards: tuple[str, ...] = ()
    guard_tree: str = ""
    symbols: dict[str, str] = field(default_factory=dict)
    graph_breaks: list[str] = field(default_factory=list)
    answers: list[CacheAnswer] = field(default_factory=list)
    graph: Callable[[], str] = str
    refused_graph: str = ""


class Gatherer:
    """Takes the entries of one process in order. A payload is a function, since most are costly and few are read."""

    def __init__(self, is_log: bool) -> None:
        self._is_log = is_log  # in a process, keys and source have cheaper sources
        self._open: dict[str, _Open] = {}

    def take(
        self, name: str, compile_id: str, attempt: int, fields: Mapping[str, Any], payload: Callable[[], str]
    ) -> Compilation | None:
        """The compilation that this entry ends, if it ends one."""
        if name in _METRICS:
            return self.end(compile_id, name, fields)
        held = self._open.setdefault(compile_id, _Open())
        if len(self._open) > _MAX_OPEN:
            del self._open[next(iter(self._open))]
        if attempt > held.attempt:  # Dynamo started again, so the graph that it asked the caches for is not used
            held.attempt, held.answers = attempt, []
        match name:
            case "recompile_reasons":
                text = payload()
                held.failed_guards = tuple(map(str, json.loads(text))) if text.startswith("[") else (text,)
            case "dynamo_graph_break_reason":
                held.graph_breaks.append(payload().partition("\nTraceback (most recent call last):")[0])
            case "dynamo_cpp_guards_str":
                held.guard_tree = payload()
            case "dynamo_output_graph":
                held.graph = payload
            case "create_symbol":
                held.symbols[str(fields["source"])] = str(fields["val"])
            case _:
                held.answers.append(answer := self._answer(name, payload))
                if answer.state == "bypass":
                    held.refused_graph = held.refused_graph or held.graph()
        return None

    def end(self, compile_id: str, name: str, metrics: Mapping[str, Any]) -> Compilation:
        held = self._open.pop(compile_id, _Open())
        compilation = _compilation(compile_id, name, metrics, held)
        if not self._is_log:
            return compilation
        lines = sorted({(file, int(line), code) for file, line, code in set(GRAPH_LINE.findall(held.graph()))})
        own = [Location(*line) for line in lines if line[0] == metrics.get("co_filename")]
        return replace(compilation, files=tuple({line[0] for line in lines}), source=tuple(own[:MAX_SOURCE_LINES]))

    def _answer(self, name: str, payload: Callable[[], str]) -> CacheAnswer:
        prefix, _, state = name.partition("_cache_")
        cache, state = _CACHES[f"{prefix}_cache"], _STATES[state]
        if state != "bypass" and not self._is_log:
            return CacheAnswer(cache, state)
        said = json.loads(payload())
        reason = said.get("cache_bypass_reason") or f"it cannot be pickled: {said.get('error')}"
        is_refused = said.get("cache_status_detailed") == "guard_miss"
        return CacheAnswer(
            cache,
            state,
            key=str(said["key"]) if said.get("key") else None,
            reason=str(reason) if state == "bypass" else None,
            failed_guards=str(said.get("cache_status_guard_expr") or "") if is_refused else None,
            key_lines=tuple(map(str, said.get("components") or ())) if cache == "Inductor" else (),
        )


def _compilation(compile_id: str, name: str, metrics: Mapping[str, Any], held: _Open) -> Compilation:
    def seconds(column: str) -> float:
        return float(metrics.get(f"{column}_us") or 0) / 1e6

    backward, code = name.startswith("bwd") or metrics.get("is_forward") is False, metrics.get("co_name")
    file, line = metrics.get("co_filename"), metrics.get("co_firstlineno")
    error = metrics.get("fail_type") and f"{metrics['fail_type']}: {metrics.get('fail_reason') or ''}"
    return Compilation(
        id=compile_id,
        is_trace=not (backward or metrics.get("is_runtime")),
        backward=backward,
        frame=str(code) if code else None,
        location=Location(str(file), int(line or 0)) if file else None,
        code_file=str(file or ""),
        is_resumed=str(code).startswith("torch_dynamo_resume_in_"),
        started=seconds("start_time"),
        seconds=seconds("duration"),
        backend_seconds=seconds("aot_autograd_cumulative_compile_time") or seconds("backward_cumulative_compile_time"),
        inductor_seconds=seconds("inductor_cumulative_compile_time"),
        kernel_seconds=seconds("triton_compile_time"),
        restart_seconds=0.0 if error else seconds("dynamo_compile_time_before_restart"),
        operations=int(metrics.get("graph_op_count") or 0),
        failed_guards=held.failed_guards,
        guard_tree=held.guard_tree,
        symbols=held.symbols,
        graph_breaks=tuple(held.graph_breaks),
        answers=tuple(held.answers),
        graph=held.refused_graph,
        error=error or None,
    )
