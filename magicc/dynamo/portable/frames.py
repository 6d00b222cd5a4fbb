"""Answer for Dynamo when a saved frame fits.

That happens where Dynamo is about to trace. So a frame's guards are read at its first call and a graph at its first
use, what is loaded is an ordinary entry of Dynamo's cache, and a call that nothing fits is traced as usual.
"""

import functools
import json
import logging
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any, NotRequired, TypedDict

import torch
from torch._dynamo import convert_frame
from torch._dynamo.types import ConvertFrameReturn, GuardedCode, wrap_guarded_code

from magicc.bundle.precompiled import FrameFiles, SavedHeader, SavedPackage
from magicc.dynamo.extensions import describe_op
from magicc.dynamo.group_aliases import SavedGroups, other_group
from magicc.dynamo.naming import FrameName, name_frame
from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.portable import listeners, optimizers
from magicc.dynamo.portable.aliasing import overlapping
from magicc.dynamo.portable.bytecode import SavedBytecode, load_bytecode
from magicc.dynamo.portable.graphs import compiler_settings, inductor_of, load_graph
from magicc.dynamo.portable.guards import Match, SavedGuards, for_any_tensors, readable
from magicc.dynamo.portable.native_graph import native_graph
from magicc.dynamo.portable.objects import MismatchError, ObjectMatcher, UnportableError, code_digest
from magicc.dynamo.portable.state import ProcessState
from magicc.dynamo.portable.tree import build_tree
from magicc.trace.tiers import FrameStart, Tier

_log = logging.getLogger("magicc.precompiled")


class SavedFrame(TypedDict):
    settings: dict[str, str]
    guards: SavedGuards
    bytecode: SavedBytecode | None  # None: Dynamo leaves the frame to Python
    held: Any  # the tensors that the graph takes before its arguments
    custom_ops: dict[str, str | None]
    groups: SavedGroups
    optimizer: list[list[Any]]
    writes: NotRequired[tuple[list[int], list[int]]]  # the nodes of the inputs that the graph changes, and of them all


@dataclass
class Entered:
    """A call of a frame that no entry of Dynamo's cache takes."""

    code: CodeType
    scope: dict[str, Any]
    variables: dict[str, Any]
    backend: Any
    is_whole: bool  # fullgraph=True
    compile_id: Any
    state: ProcessState = field(default_factory=ProcessState)

    @functools.cached_property
    def name(self) -> FrameName:
        return name_frame(self.code, self.variables)

    @functools.cached_property
    def settings(self) -> dict[str, str]:
        return compiler_settings(inductor_of(self.backend), self.is_whole)

    @property
    def key(self) -> str:
        return code_digest(self.code)


def on_entry(around: Callable[[Entered, Callable[[], Any]], Any]) -> None:
    """From now on, Dynamo calls `around(frame, trace)` in place of each trace, before any observer sees one."""

    def trace(original: Around, code: CodeType, scope: Any, variables: Any, *args: Any, **kwargs: Any) -> Any:
        _, _, backend, is_whole, is_export, *_ = args
        go_on = functools.partial(original, code, scope, variables, *args, **kwargs)
        if is_export or kwargs.get("package") is not None:
            return go_on()
        return around(Entered(code, scope, variables, backend, is_whole, kwargs["compile_id"]), go_on)

    Patch.TRACE.listen(trace, is_outermost=True)


@dataclass(frozen=True)
class Loaded:
    answer: Any  # for Dynamo
    tier: Tier
    why: str | None  # it is no higher
    has_graph: bool


def load_frame(frame: Entered, files: FrameFiles, with_packages: bool) -> Loaded | str | None:
    """The first saved graph whose guards hold. Or else why none does, if the bundle knows the frame."""
    reasons: list[str] = []
    passed_over: list[SavedFrame] = []
    if frame.compile_id.frame_compile_id >= torch._dynamo.config.accumulated_recompile_limit:
        return "it has reached Dynamo's limit on graphs"  # as when each call brings an object of a new class
    for file in files.graphs_of(frame.key):
        try:
            header, saved = _read(file)
            if convert_frame._bytecode_hooks:
                return "a hook rewrites its bytecode"
            match = _match(frame, saved)
            # Dynamo would never look at the frame again, so no later call would get its graph.
            if saved["bytecode"] is None and any(_fits_other_tensors(frame, each) for each in passed_over):
                continue
            package = FrameFiles.package_of(file) if with_packages else SavedPackage("packages are switched off")
            answer = _load(frame, saved, match, file, package)
            return Loaded(answer, "precompiled" if package.why else "native", package.why, header.has_graph)
        except (MismatchError, UnportableError) as error:
            if header.name == frame.name.name:  # a decorator's code is also that of other frames
                reasons.append(str(error))
                passed_over += [saved] if header.has_graph else []
        except Exception as error:  # a trace gives the same result
            _log.debug("%s is not loaded", file, exc_info=True)
            return f"its saved graph could not be loaded: {type(error).__name__}: {error}"
    _log.debug("no saved graph of %s fits: %s", frame.name.name, reasons)
    return reasons[-1] if reasons else None


def _fits_other_tensors(frame: Entered, saved: SavedFrame) -> bool:
    guards = for_any_tensors(saved["guards"])
    guards["expressions"] = []
    try:
        Match(guards, frame.variables, frame.scope, frame.state)
    except MismatchError:
        return False
    return True


@functools.cache
def _read(file: Path) -> tuple[SavedHeader, SavedFrame]:
    header, body = FrameFiles.read(file)
    return header, json.loads(body)


def _load(frame: Entered, saved: SavedFrame, match: Match, file: Path, package: SavedPackage) -> Any:
    if saved["bytecode"] is None:
        return ConvertFrameReturn()
    tree = build_tree(match, frame.scope)

    def graph() -> Any:
        loaded = _graph(file, package, frame.name, inductor_of(frame.backend), match.objects.decode(saved["held"]))
        loaded = torch._dynamo.disable(loaded, reason="do not trace a saved graph")
        for around in listeners.around_graph:
            loaded = around(frame.name, file.stem, loaded)
        return loaded

    code, added = load_bytecode(saved["bytecode"], match, frame.code, frame.scope, graph)
    frame.scope.update(added)
    # As after a trace: the globals go when the code does.
    private = [name for name in added if "_magicc" in name]
    weakref.finalize(code, _forget, frame.scope, private).atexit = False
    convert_frame.orig_code_map[code] = frame.code
    convert_frame.output_codes.add(code)
    return wrap_guarded_code(GuardedCode(code, tree, frame.compile_id, f"Torch-Compiled Region: {frame.compile_id}"))


def _graph(file: Path, package: SavedPackage, name: FrameName, inductor: Any, held: list[Any]) -> Callable[..., Any]:
    @functools.cache
    def compiled() -> Callable[..., Any]:
        return load_graph(FrameFiles.graph_file(file).read_bytes(), inductor, held)

    @functools.cache
    def fall_back(why: str) -> Callable[..., Any]:
        listeners.tell(FrameStart(name.name, name.location, "precompiled", why, has_graph=True, seconds=0.0))
        with convert_frame.compile_lock:  # a load patches settings that another thread's may read
            return compiled()

    return compiled() if package.why else native_graph(package, FrameFiles.package_file(file), fall_back)


def _forget(scope: dict[str, Any], names: list[str]) -> None:
    for name in names:
        scope.pop(name, None)


def _match(frame: Entered, saved: SavedFrame) -> Match:
    if other := [
        name for name in frame.settings | saved["settings"] if frame.settings.get(name) != saved["settings"].get(name)
    ]:
        raise MismatchError(f"{other[0]} is not as in the bundle")
    if saved["optimizer"] and (optimizer := optimizer_of(frame)):
        optimizers.initialize(optimizer, saved["optimizer"], ObjectMatcher(saved["guards"]["objects"]))
    match = Match(saved["guards"], frame.variables, frame.scope, frame.state)
    changed, inputs = saved.get("writes", ([], []))
    if shared := overlapping({at: match.values[at] for at in inputs}, set(changed)):
        first, second = (readable(saved["guards"]["nodes"][at][3]) for at in shared[:2])
        raise MismatchError(f"{first} and {second} share memory here and not in the bundle, and its graph writes to it")
    for name, digest in saved["custom_ops"].items():
        if describe_op(name, frame.state.facts["grad mode"]) != digest:
            raise MismatchError(f"the code of the custom op {name} has changed")
    if why := other_group(saved["groups"]):
        raise MismatchError(why)
    return match


def optimizer_of(frame: Entered) -> Any:
    found = [each for each in frame.variables.values() if isinstance(each, torch.optim.Optimizer)]
    return found[0] if len(found) == 1 else None
