"""Save each frame that Dynamo traces: its guards, its bytecode and its graph, or why they cannot be saved."""

import contextlib
import contextvars
import copy
import dataclasses
import functools
import hashlib
import json
import logging
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch._dynamo import convert_frame
from torch._dynamo.exc import SkipFrame, Unsupported

from magicc.bundle.precompiled import NEEDS_AUTOGRAD, FrameFiles, SavedHeader, SavedPackage
from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.portable import optimizers
from magicc.dynamo.portable.bytecode import SavedBytecode, load_bytecode, save_bytecode
from magicc.dynamo.portable.frames import Entered, SavedFrame, optimizer_of
from magicc.dynamo.portable.graphs import CapturedGraph, capturing, inductor_of, load_graph, watch_graphs
from magicc.dynamo.portable.guards import Match, for_any_tensors
from magicc.dynamo.portable.objects import MismatchError, UnportableError
from magicc.dynamo.portable.overlooked import forget_overlooked
from magicc.dynamo.portable.recording import GuardRecording
from magicc.dynamo.portable.state import THREADS
from magicc.dynamo.portable.tracing import when_guarded

_log = logging.getLogger("magicc.precompiled")


_saving: contextvars.ContextVar["_Saving | None"] = contextvars.ContextVar("saving", default=None)


def trace_and_save(frame: Entered, trace: Callable[[], Any], files: FrameFiles, builds_packages: bool) -> Any:
    """Let Dynamo trace, and save the result, or why it cannot be. The program never sees a failure to save."""
    _watch_backend()
    saving = _Saving(frame, files, builds_packages)
    token = _saving.set(saving)
    try:
        with when_guarded(saving.guarded) if saving.is_possible() else contextlib.nullcontext():
            answer = trace()
    finally:
        _saving.reset(token)
    saving.add_package()
    return answer


class _Saving:
    def __init__(self, frame: Entered, files: FrameFiles, builds_packages: bool) -> None:
        self.builds_packages = builds_packages
        self.region: Any = None
        self._file: Path | None = None
        self.graph: CapturedGraph | None = None
        self._nodes: dict[int, int] = {}  # for the id of each guarded tensor, its index among the guards
        self.initializations: list[tuple[Any, list[Any], dict[str, Any]]] = []
        self._frame, self._files = frame, files
        name = frame.name
        self._header = SavedHeader(name.name, Path(name.file).name, name.line)
        self.has_obstacle = False
        self.is_whole = frame.is_whole

    def is_possible(self) -> bool:
        with self._reporting():
            inductor_of(self._frame.backend)
            if convert_frame._bytecode_hooks:
                raise UnportableError("a hook rewrites its bytecode")
            _ = self._frame.settings  # before the trace, which patches some
        return not self.has_obstacle

    def guarded(self, traced: Any, constants: Any) -> None:
        with self._reporting():
            output, graph = traced.tracer_output.output_graph, self.graph
            if output.shape_env.specializations or getattr(output, "torch_function_subclass_inlined", False):
                raise UnportableError("torch puts a wrapper around its graph")
            if graph and (graph.obstacle or graph.lookups != 1):
                raise UnportableError(graph.obstacle or "AOTAutograd's cache is off, or did not see its graph as one")
            recording = GuardRecording(self._frame.code, output, self._frame.state, constants)
            saved = self._describe(recording, save_bytecode(self._frame.code, traced.bytecode, recording))
            if graph and graph.content is None:
                if not graph.needs_grad:
                    raise UnportableError("AOTAutograd made no entry for its graph")
                self._write_later(graph, saved)
            else:
                self._write(saved)

    def skipped(self, output: Any) -> None:
        """Dynamo gave up on the frame. Running it in Python is right for any tensors."""
        with contextlib.suppress(Exception):  # only a saving, from a trace that ended anywhere
            self.graph, self.initializations = None, []
            forget_overlooked(output)
            saved = self._describe(GuardRecording(self._frame.code, output, self._frame.state, []), None)
            saved["guards"] = for_any_tensors(saved["guards"])
            self._write(saved)

    def add_package(self) -> None:
        """Once the trace is over, as an export is a trace too."""
        graph, region, self.region = self.graph, self.region, None
        if not (region and graph and graph.content and self._file):
            return
        content, inductor = graph.content, inductor_of(self._frame.backend)

        def build(file: Path) -> SavedPackage:
            if graph.held or graph.custom_ops:
                return SavedPackage(
                    "it calls a custom op" if graph.custom_ops else "it holds tensors by their addresses"
                )
            package: SavedPackage = region.build(
                file, inductor.config, pickle.loads(content)[0], load_graph(content, inductor, [])
            )
            return package

        FrameFiles.add_package(self._file, build)

    def _describe(self, recording: GuardRecording, bytecode: SavedBytecode | None) -> SavedFrame:
        frame, graph, writer = self._frame, self.graph, recording.writer
        if any(optimizer is not optimizer_of(frame) for optimizer, *_ in self.initializations):
            raise UnportableError("it steps an optimizer that is not among its variables")
        held = writer.encode(graph.held if graph else [])
        optimizer = [optimizers.save_initialization(*each, writer) for each in self.initializations]
        guards = recording.save(on_gpu=bool(graph and graph.on_gpu))
        recording.require_no_address(bytecode)
        if not graph or graph.on_gpu:
            del guards["state"][THREADS]
        saved = SavedFrame(
            settings=frame.settings,
            guards=guards,
            bytecode=bytecode,
            held=held,
            custom_ops=graph.custom_ops if graph else {},
            groups=graph.groups if graph else {},
            optimizer=optimizer,
        )
        try:  # whatever another process would not find, this one does not either
            match = Match(guards, frame.variables, frame.scope, frame.state)
            match.objects.decode(held)
            self._nodes = {id(each): at for at, each in enumerate(match.values) if isinstance(each, torch.Tensor)}
            if bytecode:
                load_bytecode(bytecode, match, frame.code, frame.scope, lambda: None)
        except MismatchError as error:
            raise UnportableError(f"it cannot be found again: {error}") from None
        return saved

    def _write_later(self, graph: CapturedGraph, saved: SavedFrame) -> None:
        def write() -> None:
            with self._reporting():
                note.unlink(missing_ok=True)
                if graph.obstacle:
                    raise UnportableError(graph.obstacle)
                self._write(saved)

        note = self._note("its backward did not run, so it was not compiled", unique=_digest(_text(saved)))
        graph.when_done, graph.held = write, []
        self._frame.variables = {}

    def _write(self, saved: SavedFrame) -> None:
        digest = _digest(_text(saved))  # as a note that waits for the backward has it
        if (graph := self.graph) and graph.changed:
            nodes = {at: self._nodes[each] for at, each in enumerate(graph.input_ids) if each in self._nodes}
            saved["writes"] = sorted(nodes[at] for at in graph.changed & nodes.keys()), sorted(nodes.values())
        body = _text(saved)
        is_compiled = self.graph is not None
        header = dataclasses.replace(self._header, has_graph=is_compiled)
        content = self.graph.content if self.graph else None
        self._file = self._files.write(self._frame.key, _generality(saved), digest, header, body, content)
        if self.builds_packages and self.graph and self.graph.needs_grad:
            FrameFiles.add_package(self._file, lambda _: SavedPackage(NEEDS_AUTOGRAD))

    def _note(self, why: str, unique: str = "") -> Path:
        header = dataclasses.replace(self._header, why=why, has_graph=self.graph is not None)
        return self._files.write_note(self._frame.key, unique or _digest(repr(header)), header)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.has_obstacle = True
            is_known = isinstance(error, UnportableError)
            _log.debug("%s is not saved", self._header.name, exc_info=True)
            with contextlib.suppress(OSError):
                self._note(str(error) if is_known else f"magicc could not save it: {type(error).__name__}: {error}")


def _text(saved: SavedFrame) -> str:
    return json.dumps(saved, separators=(",", ":"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _generality(saved: SavedFrame) -> int:
    """The number of sizes that may vary. Of several graphs that fit, the most special is the fastest."""
    checks = (check for *_, checks in saved["guards"]["nodes"] for check in checks if check[0] == "tensor_match")
    return sum(check[2]["shape"].count(None) for check in checks) if saved["bytecode"] else 999


@functools.cache
def _watch_backend() -> None:
    def compile_graph(original: Around, output: Any, module: Any, examples: list[Any]) -> Any:
        if (saving := _saving.get()) is None or saving.has_obstacle:
            return original(output, module, examples)
        saving.graph = CapturedGraph(module, examples)
        if saving.builds_packages and not (saving.graph.obstacle or saving.graph.needs_grad):
            from magicc.dynamo.portable.packages import RegionGraph

            saving.region = RegionGraph(module, examples)
        token = capturing.set(saving.graph)
        try:
            return original(output, module, examples)
        finally:
            capturing.reset(token)

    def attempt(original: Around, *args: Any, **kwargs: Any) -> Any:
        if saving := _saving.get():
            saving.graph, saving.initializations = None, []
        try:
            return original(*args, **kwargs)
        except (SkipFrame, Unsupported) as error:
            failed = getattr(error, "_torch_dynamo_tracer_output", None)
            is_plain = failed and not (failed.error_on_graph_break or getattr(error, "frame_exec_strategy", None))
            if saving and failed and is_plain and not (saving.has_obstacle or saving.is_whole):
                saving.skipped(failed.output_graph_for_cleanup)
            raise

    def group_arguments(original: Around, variable: Any, *args: Any, **kwargs: Any) -> Any:
        positional, named = original(variable, *args, **kwargs)
        if saving := _saving.get():  # the lists are about to be filled
            saving.initializations.append(
                (variable.value, [*positional[:1], *copy.deepcopy(positional[1:])], copy.deepcopy(named))
            )
        return positional, named

    watch_graphs()
    Patch.CALL_BACKEND.listen(compile_graph)
    Patch.TRACE_ATTEMPT.listen(attempt)
    Patch.OPTIMIZER_ARGUMENTS.listen(group_arguments)
