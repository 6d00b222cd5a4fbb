"""Watch one process of the command, and report to `magicc run`. Nothing that fails here reaches the program."""

import json
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from magicc.agent.startup import StartupClock
from magicc.bench.laps import VARIABLE as STOPWATCH
from magicc.codec import decode
from magicc.dynamo.observer import Compiling, Listener, Observer
from magicc.dynamo.portable import listeners
from magicc.dynamo.regions import Call, CompiledRegion, watch_regions
from magicc.dynamo.skipped_hooks import SkippedHooks
from magicc.dynamo.unguarded import (
    Check,
    GraphGuards,
    GuardCode,
    nearest_broken,
    reporting_once,
    warmed_assumptions,
    watch_unguarded,
)
from magicc.record.scrub import Scrubber
from magicc.serve.hook import Serving, apply_at_start
from magicc.trace.compilations import Compilation
from magicc.trace.events import (
    Event,
    Finished,
    FirstCall,
    Happening,
    Instructions,
    Lookup,
    Notice,
    SkippedHook,
    Startup,
    Violation,
    append_event,
)


def enter(argument: str) -> None:
    """Called in each process of the command, right after it has imported torch."""
    instructions = decode(Instructions, json.loads(argument))
    reporter = Reporter(instructions)
    try:
        reporter.start()
    except Exception as error:
        reporter.report_fault(error)
    if STOPWATCH in os.environ:  # `bench` is timing this command
        from magicc.agent.stopwatch.process import enter

        enter()


class _Calling(threading.local):
    is_in_region = False
    has_news = False


class Reporter(Listener):
    explains = True

    def __init__(self, instructions: Instructions) -> None:
        self._instructions = instructions
        self._folder = Path(instructions.folder)
        self._serving = Serving(instructions, self.tell) if instructions.bundles or instructions.updates else None
        self._compiles = Observer(self)
        self._hooks = SkippedHooks(lambda *hook: self.tell(SkippedHook(*hook)), self.harmlessly)
        self._starter = os.getppid()
        self._thread = _Calling()
        self._calls: Counter[str] = Counter()
        self._region: str | None = None
        self._faults: set[str] = set()
        self._clock = StartupClock()

    def start(self) -> None:
        apply_at_start(self._instructions, self.harmlessly)
        self._compiles.start()
        self._hooks.start()
        listeners.on_start.append(partial(self.harmlessly, self.tell))
        watch_unguarded(self._checker, self.harmlessly)
        watch_regions(self._around)
        os.register_at_fork(after_in_child=self._calls.clear)
        if self._serving:
            self._serving.prepare(self.harmlessly)
        if self._instructions.record:
            from magicc.agent.recorder.calls import Recorder

            recorder = Recorder(Path(self._instructions.record), self._instructions.record_values, self.report_fault)
            watch_regions(recorder.around)

    def tell(self, what: Happening) -> None:
        if isinstance(what, Compilation):
            what = _without_secrets(what)
        self._clock.note(what)
        has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if has_group else _number(os.environ.get("RANK"))
        world_size = torch.distributed.get_world_size() if has_group else None
        call = self._calls[self._region] if self._region else None
        parents = (os.getppid(), self._starter)
        append_event(self._folder, Event(what, os.getpid(), parents, rank, world_size, self._region, call))
        self._thread.has_news |= not isinstance(what, Startup)
        if isinstance(what, Finished) and not self._thread.is_in_region and self._compiles.current is None:
            self._settle()

    def harmlessly(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return action(*args)
        except Exception as error:
            self.report_fault(error)
            return None

    def report_fault(self, error: Exception) -> None:
        text = f"{type(error).__name__}: {error}"[:300]
        if text not in self._faults and len(self._faults) < 8:
            self._faults.add(text)
            try:
                self.tell(Notice("hook-fault", text))
            except Exception:
                with suppress(Exception):
                    print(f"magicc: process {os.getpid()} cannot report: {text}", file=sys.stderr)

    def before_trace(self) -> None:
        if self._serving and not self._serving.has_begun:
            self._serving.begin()
        self._clock.begin_trace()

    def missed(self, lookup: Lookup, compiling: Compiling) -> None:
        self.tell(self.harmlessly(self._with_bundle, lookup, compiling) or lookup)

    def _around(self, region: CompiledRegion, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._region = region.name
        self._compiles.compiled_at = region.location
        self._calls[region.name] += 1
        if self._calls[region.name] > 1:
            return self._call(region, call, args, kwargs)
        self.harmlessly(self._first_call, region)
        try:
            with self._clock.first_call():
                return self._call(region, call, args, kwargs)
        finally:
            self.harmlessly(self.tell, self._clock.report())

    def _call(self, region: CompiledRegion, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._serving and not self._serving.has_begun:
            with self._clock.phase("bundle"):
                self.harmlessly(self._serving.begin)
        self._thread.is_in_region = True
        try:
            if self._hooks.is_due(region.name):
                with self._hooks.checking(region.name):
                    return call(*args, **kwargs)
            return call(*args, **kwargs)
        finally:
            self._thread.is_in_region = False
            if self._thread.has_news:
                self.harmlessly(self._settle)

    def _first_call(self, region: CompiledRegion) -> None:
        if self._serving:
            self._serving.repeat_refusal()
        backend = region.options.get("backend") or "inductor"
        self.tell(FirstCall(region.location, backend if isinstance(backend, str) else "custom"))

    def _settle(self) -> None:
        """All that belongs to the misses so far has been told."""
        self.tell(Notice("settled"))
        self._thread.has_news = False

    def _with_bundle(self, lookup: Lookup, compiling: Compiling) -> Lookup:
        if not (self._serving and self._serving.served):
            return lookup
        from magicc.bundle.torch_cache.entries import read_tag

        tag, autograd_tag = (read_tag(Path(lookup.folder), key or "") for key in (lookup.key, lookup.autograd_key))
        broken = self.harmlessly(lambda: nearest_broken(self._warmed_graphs(compiling), compiling.scope))
        # A miss is explained from the graphs of the same name, in the first bundle that has any.
        for bundle, manifest in self._serving.served.items():
            if name := compiling.frame and compiling.frame.key_in({region.name for region in manifest.regions}):
                lookup = replace(lookup, frame=name, bundle=str(bundle))
                break
        return replace(lookup, copy=str(self._serving.copy), tag=tag, autograd_tag=autograd_tag, broken=broken)

    def _checker(self, assumptions: list[GuardCode]) -> Check | None:
        compiling, serving = self._compiles.current, self._serving
        if compiling is None or (frame := compiling.frame) is None:
            return None
        name, place = frame.name, frame.location
        groups = [[GraphGuards(assumptions, compiling.scope)]] if assumptions else []
        if serving and serving.served:
            if (file := serving.new_backend_file()) and not compiling.has_compiled:
                self.tell(Lookup(compiling.traced, "", backend_file=file, frame=name, location=place))
            # Such a backend may have loaded its graph from the bundle, whatever was traced just now.
            drops_guards = any(manifest.config.get("guards") == "dropped" for manifest in serving.served.values())
            is_unguarded = drops_guards or (assumptions and serving.backend_roots)
            if is_unguarded and not (compiling.has_compiled or file):
                groups += filter(None, [self._warmed_graphs(compiling)])
        if not groups:
            return None
        self.tell(Notice("checking", name))
        return reporting_once(groups, lambda broken: self.tell(Violation(name, place, broken)))

    def _warmed_graphs(self, compiling: Compiling) -> list[GraphGuards]:
        if (frame := compiling.frame) is None:
            return []
        graphs = self._warmed.get((frame.name, frame.code_name)) or self._warmed.get((frame.code_name, None), [])
        return [GraphGuards(assumptions, compiling.scope) for assumptions in graphs]

    @cached_property
    def _warmed(self) -> dict[tuple[str, str | None], list[tuple[GuardCode, ...]]]:
        from magicc.bundle.staging import read_traces

        assert self._serving
        return warmed_assumptions([trace for each in self._serving.served.items() for trace in read_traces(*each)])


def _without_secrets(compilation: Compilation) -> Compilation:
    """Guards and errors quote the strings that the code read, and a report is passed around."""
    scrub = Scrubber().text
    return replace(
        compilation,
        guard_tree=scrub(compilation.guard_tree),
        failed_guards=tuple(map(scrub, compilation.failed_guards)),
        graph_breaks=tuple(map(scrub, compilation.graph_breaks)),
        error=compilation.error and scrub(compilation.error),
        values={source: scrub(value) for source, value in compilation.values.items()},
        source=tuple(replace(line, text=scrub(line.text)) for line in compilation.source),
    )


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None
