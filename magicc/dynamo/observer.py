"""The one observer of compiles. `run`, `warm` and `validate` all count what it tells their listeners.

It imports nothing before the program does, and it works in Inductor's compile processes too.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from magicc.codec import file_digest
from magicc.dynamo import places
from magicc.dynamo.keys import describe_key_fields, input_names
from magicc.dynamo.naming import FrameName, name_frame
from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.structured_log import StructuredLog, compile_id_now
from magicc.location import Location
from magicc.trace.compilations import Compilation
from magicc.trace.events import Finished, Happening, Input, Lookup, Work
from magicc.trace.outcome import Counts

_SOURCE = re.compile(r"\.(c|cc|cpp|cu|h|ptx)$")
# A compiler counts if one of these is on the stack, so the program's own builds count only in a compiled call.
_BUILDERS = ("/torch/_dynamo/", "/torch/_inductor/", "/triton/")
_HOST_SETUP = ("check_build", "_precompile_header")


@dataclass
class Compiling:
    """A frame that Dynamo is tracing, or with no code, a graph that is compiled later, such as a backward."""

    code: CodeType | None = None
    frame: FrameName | None = None
    scope: dict[str, Any] = field(default_factory=dict)  # L and G, as guards read them
    traced: float = field(default_factory=time.time)  # since when
    began: float | None = None  # when the first cache was asked
    hits: int = 0
    has_compiled: bool = False
    is_interrupted: bool = False
    key: str | None = None  # the first that a cache was asked for
    autograd_key: str | None = None
    autograd: Lookup | None = None  # AOTAutograd's part of the graph in progress
    autograd_missed: bool = False
    attempt: int = 0  # of the trace that last asked AOTAutograd
    names: list[str | None] = field(default_factory=list)
    graph: Lookup | None = None  # Inductor's part


class Listener:
    """What the observer reports to. Override only what you need: every event also arrives at `tell`."""

    explains = False  # whether it needs each miss's inputs, files, key fields, and torch's account of each compile

    def tell(self, what: Happening) -> None: ...

    def before_trace(self) -> None: ...

    def missed(self, lookup: Lookup, compiling: Compiling) -> None:
        self.tell(lookup)

    def harmlessly(self, action: Callable[..., Any], *args: Any) -> Any:
        """All of the observer's own work goes through here, so that a listener can keep its errors from the program."""
        return action(*args)


class Observer(threading.local):
    """Turns calls of torch's private functions into events for a listener. Each thread has its own state."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._safely = listener.harmlessly
        self.current: Compiling | None = None
        self.compiled_at: Location | None = None  # where the region in progress was given to torch.compile
        self._log = StructuredLog()
        self._tuning: tuple[object, int] | None = None
        self.patches: dict[Patch, Around] = {
            Patch.TRACE: self._trace,
            Patch.AUTOGRAD_LOAD: self._autograd_load,
            Patch.AUTOGRAD_LOOKUP: self._autograd_lookup,
            Patch.COMPILE_GRAPH: self._compile_graph,
            Patch.FX_KEY: self._graph_key,
            Patch.FX_LOOKUP: self._graph_lookup,
            Patch.CODEGEN: self._codegen,
            Patch.AUTOTUNE: self._autotune,
            Patch.TRITON_AUTOTUNE: self._autotune,
            Patch.START_PROCESS: self._start_process,
        }
        if listener.explains:
            self.patches |= {Patch.STRUCTURED_LOG: self._structured, Patch.FINISH_GUARDS: self._guards_built}

    def start(self) -> None:
        for patch, around in self.patches.items():
            patch.listen(around, self._safely)

    @contextmanager
    def _within(self, compiling: Compiling) -> Iterator[None]:
        outer, self.current = self.current, compiling
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            compiling.is_interrupted = True
            raise
        finally:
            self.current = outer
            self._safely(self._finish, compiling)

    def _finish(self, compiling: Compiling) -> None:
        self._end_autograd(compiling)
        frame, now = compiling.frame, time.time()
        name, place = (frame.name, frame.location) if frame else (None, None)
        seconds = now - (compiling.began or now)
        self._listener.tell(Finished(name, place, now, seconds, compiling.hits, compiling.is_interrupted))

    def _trace(self, original: Around, code: CodeType, globals: Any, locals: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self._listener.before_trace)
        self._safely(self._listener.tell, Work(Counts(traces=1)))
        with self._within(Compiling(code, self._safely(self._name, code, locals), {"L": locals, "G": globals})):
            return original(code, globals, locals, *args, **kwargs)

    def _name(self, code: CodeType, scope: dict[str, Any]) -> FrameName:
        """The user wrote no line of a module of torch's own, such as a Sequential, but the one that compiles it."""
        frame, place = name_frame(code, scope), self.compiled_at
        if place and place.line and not places.is_model_code(frame.file):
            return replace(frame, file=place.file, line=place.line)
        return frame

    def _compile_graph(self, original: Around, *args: Any, **kwargs: Any) -> Any:
        if self.current is None:
            with self._within(Compiling()):
                return self._compile_graph(original, *args, **kwargs)
        self.current.began = self.current.began or time.time()
        self.current.graph = self._safely(_lookup_now)
        return original(*args, **kwargs)

    def _structured(self, original: Around, *args: Any, **kwargs: Any) -> Any:
        self._safely(lambda: self._tell_compilation(self._log.take(*args, **kwargs)))
        return original(*args, **kwargs)

    def _guards_built(self, original: Around, manager: Any, *args: Any, **kwargs: Any) -> None:
        original(manager, *args, **kwargs)
        self._safely(self._log.note_guards, manager)

    def _tell_compilation(self, compilation: Compilation | None) -> None:
        if compilation and compilation.is_trace and self.current and (frame := self.current.frame):
            named = replace(compilation, frame=frame.name.rpartition("<locals>.")[2], location=frame.location)
            compilation = self._log.completed(named, self.current.scope)
        if compilation:
            self._listener.tell(compilation)

    def _autograd_lookup(self, original: Around, key: str, *args: Any, **kwargs: Any) -> Any:
        if self.current:
            self.current.autograd_key, self.current.key = key, self.current.key or key
        return original(key, *args, **kwargs)

    def _autograd_load(self, original: Around, module: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if (compiling := self.current) is None:
            with self._within(Compiling()):
                return self._autograd_load(original, module, inputs, *args, **kwargs)
        self._safely(self._begin_autograd, compiling)
        compiling.began = compiling.began or time.time()
        lookup, before, hits = self._safely(_lookup_now), self._safely(_autograd_outcomes), compiling.hits
        result = original(module, inputs, *args, **kwargs)
        if self._safely(self._note_autograd, compiling, lookup, before, module, inputs):
            compiling.hits = max(compiling.hits, hits + 1)  # an entry may hold its graph itself
        return result

    def _note_autograd(
        self, compiling: Compiling, lookup: Lookup, before: tuple[int, int], module: Any, inputs: Sequence[Any]
    ) -> bool:
        """Whether it was a hit."""
        hits, misses = _autograd_outcomes()
        if hits == before[0]:
            compiling.autograd_missed = misses > before[1]
            compiling.autograd = replace(lookup, autograd_key=compiling.autograd_key)
            if self._listener.explains:
                compiling.names = input_names(module)
                compiling.autograd = replace(compiling.autograd, key_fields=describe_key_fields(module, inputs))
        return hits > before[0]

    def _begin_autograd(self, compiling: Compiling) -> None:
        """To make a float a constant, Dynamo starts again, and drops the graph that it had asked the cache for."""
        earlier, compiling.attempt = compiling.attempt, compile_id_now()[1]
        compiling.autograd_missed &= compiling.attempt == earlier
        self._end_autograd(compiling)

    def _end_autograd(self, compiling: Compiling) -> None:
        """An AOTAutograd miss that finds its Inductor graph still redoes most of a compile."""
        if compiling.autograd and compiling.autograd_missed:
            self._report(replace(compiling.autograd, runs_inductor=False), compiling)
        compiling.autograd, compiling.autograd_key, compiling.autograd_missed = None, None, False

    def _graph_key(self, original: Around, module: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(module, inputs, *args, **kwargs)
        if self.current and self.current.graph:
            self._safely(self._note_key, self.current, self.current.graph, result)
        return result

    def _note_key(self, compiling: Compiling, lookup: Lookup, result: tuple[Any, dict[str, Any]]) -> None:
        (key, lines), bypass = result[0] or (None, ()), result[1].get("cache_bypass_reason")
        compiling.graph = replace(lookup, key=key, lines=tuple(lines), bypass=bypass)
        compiling.key = compiling.key or key

    def _graph_lookup(self, original: Around, *args: Any, **kwargs: Any) -> Any:
        if self.current is None:  # a backend that loads its own artifacts, without a trace
            with self._within(Compiling(began=time.time())):
                return self._graph_lookup(original, *args, **kwargs)
        result = original(*args, **kwargs)
        if not self.current.autograd_missed:
            self.current.hits += self._safely(lambda: result[0] is not None) or 0
        return result

    def _codegen(self, original: Around, module: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._safely(self._note_codegen, self.current or Compiling(), inputs, bool(kwargs.get("is_backward")))
        return original(module, inputs, *args, **kwargs)

    def _note_codegen(self, compiling: Compiling, inputs: Sequence[Any], backward: bool) -> None:
        lookup, earlier = compiling.graph or _lookup_now(), compiling.autograd
        compiling.graph, compiling.autograd_missed, compiling.has_compiled = None, False, True
        if earlier and not backward:
            lookup = replace(lookup, autograd_key=earlier.autograd_key, key_fields=earlier.key_fields)
            lookup = replace(lookup, started=earlier.started)
        names = compiling.names if earlier and not backward and len(compiling.names) == len(inputs) else []
        self._report(replace(lookup, backward=backward), compiling, inputs, names)

    def _report(
        self, lookup: Lookup, compiling: Compiling, inputs: Sequence[Any] = (), names: Sequence[str | None] = ()
    ) -> None:
        if self._listener.explains:  # whatever fails in describing the miss, it is still counted
            lookup = self._safely(_described, lookup, compiling.code, inputs, names) or lookup
        if frame := compiling.frame:
            lookup = replace(lookup, frame=frame.name, location=frame.location)
        self._listener.missed(lookup, compiling)

    def _autotune(self, original: Around, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        # This is called for each candidate. Triton tunes a kernel again for each new key, and its `cache` then grows.
        tuning = tuner, len(getattr(tuner, "cache", ()))
        started, is_new, self._tuning = time.time(), tuning != self._tuning, tuning
        try:
            return original(tuner, *args, **kwargs)
        finally:
            name = getattr(getattr(tuner, "fn", None), "__name__", "a kernel")
            self._safely(self._listener.tell, Work(Counts(autotunes=int(is_new)), name, seconds=time.time() - started))

    def _start_process(self, original: Around, process: Any, command: object, *args: Any, **kwargs: Any) -> Any:
        # Not an audit hook: Python would call that for each `id()` of the program's, and for each read of a frame.
        self._safely(self._note_build, command)
        return original(process, command, *args, **kwargs)

    def _note_build(self, command: object) -> None:
        if source := _source_built(command):
            codes = [frame.f_code for frame in _stack(sys._getframe())]
            if any(folder in code.co_filename for code in codes for folder in _BUILDERS):  # not the program's own g++
                is_setup = any(code.co_name in _HOST_SETUP for code in codes)
                self._listener.tell(Work(Counts(kernel_builds=1), Path(source).name, is_setup))


def _source_built(command: object) -> str | None:
    """The source file, if this is a compiler's command. Compilers have many names, but all take a source and -o."""
    words = [os.fsdecode(word) for word in command] if isinstance(command, list | tuple) else []
    return next(filter(_SOURCE.search, words), None) if "-o" in words and "-E" not in words else None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _lookup_now() -> Lookup:
    return Lookup(time.time(), Patch.CACHE_FOLDER.find()(), compile_id=compile_id_now()[0])


def _autograd_outcomes() -> tuple[int, int]:
    from torch._dynamo.utils import counters

    return counters["aot_autograd"]["autograd_cache_hit"], counters["aot_autograd"]["autograd_cache_miss"]


def _described(lookup: Lookup, code: CodeType | None, inputs: Sequence[Any], names: Sequence[str | None]) -> Lookup:
    """With the frame, the files that were traced, and the numbers of the request."""
    traced = [*filter(None, [code]), *(Patch.TRACED_CODE.find()() or ())]
    files = filter(places.is_model_code, dict.fromkeys(each.co_filename for each in traced))
    return replace(
        lookup,
        frame=code.co_qualname if code else None,
        location=places.place(code.co_filename, code.co_firstlineno) if code else None,
        sources={file: sha256 for file in files if (sha256 := file_digest(file))},
        inputs=tuple(_input(names[at] if names else None, each) for at, each in enumerate(inputs)),
    )


def _input(name: str | None, value: Any) -> Input:
    if isinstance(value, torch.SymInt):
        return Input(name, symbol=str(value), value=_hint(value))
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        return Input(name, tuple(map(_hint, value.shape)), tuple(map(_hint, value.stride())))
    return Input(name)


def _hint(number: int | torch.SymInt) -> int | None:
    """Its value in the request. Unlike `int()`, this adds no guard."""
    hint = number.node.hint if isinstance(number, torch.SymInt) else number
    return None if hint is None else int(hint)
