"""What makes a cache reusable in another process, folder or host, where no setting of torch's can."""

import dataclasses
import hashlib
import json
import os
import shlex
import sys
import sysconfig
import traceback
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch

from magicc.codec import digest
from magicc.dynamo.naming import FrameName, name_frame
from magicc.dynamo.patches import Around, Patch, directly
from magicc.dynamo.settings import apply_setting, read_setting
from magicc.dynamo.sources import loaded_digest

EVERY_FRAME = "*"
_QUESTIONS = {"amx_tile": Patch.HAS_AMX, "avx512_bf16": Patch.HAS_BF16, "avx512_vnni": Patch.HAS_VNNI}
_NO_GPU = {"hash": hashlib.sha256(b"{}").hexdigest()}  # how torch describes a host without one
_VECTOR_WIDTH = "torch._inductor.config.cpp.simdlen"


@dataclasses.dataclass
class _Pinned:
    """One bundle's dynamic sources by frame, with what tells its frames from another bundle's of the same name."""

    dynamic: Mapping[str, Sequence[str]]
    files: Collection[str]  # digests
    models: WeakSet[Any] = dataclasses.field(default_factory=WeakSet)


_pinned: list[_Pinned] = []
_room: list[tuple[int, Collection[str]]] = []


def lift_recompile_limit(graphs: int, frames: Collection[str] = ()) -> None:
    """Give every frame room for so many graphs, even where the frames of several models share their code."""
    shared = sum(room for room, others in _room if not set(frames).isdisjoint(others))
    _room.append((graphs, frames))
    total = sum(room for room, _ in _room)
    for name, least in (("recompile_limit", graphs + shared), ("accumulated_recompile_limit", total)):
        setting = f"torch._dynamo.config.{name}"
        apply_setting(setting, max(least, read_setting(setting)))
    _count_graphs_by_name()


@cache
def _count_graphs_by_name() -> None:
    """Dynamo counts by code object, so the models behind one decorator would use up each other's room."""
    compiles: WeakKeyDictionary[CodeType, Counter[str]] = WeakKeyDictionary()

    def count(original: Around, frame: Any, *args: Any, **kwargs: Any) -> Any:
        size = original(frame, *args, **kwargs)
        if not size.num_cache_entries:
            compiles.pop(frame.f_code, None)  # Dynamo was reset
        by_name, name = compiles.setdefault(frame.f_code, Counter()), name_frame(frame.f_code, frame.f_locals).name
        if by_name.total() > by_name[name]:
            own = min(size.num_cache_entries_with_same_id_matched_objs, by_name[name])
            size = dataclasses.replace(size, num_cache_entries_with_same_id_matched_objs=own)
        by_name[name] += 1
        return size

    Patch.CACHE_SIZE.listen(count)


def pin_dynamic_sources(sources: Mapping[str, Sequence[str]], files: Collection[str] = ()) -> None:
    """In these frames, make exactly these sources dynamic, whatever calls came before.

    `torch.compiler.config.dynamic_sources` cannot do this: it names no frame, 2.11 takes only whole tensors, and
    earlier calls still make other sizes and strides dynamic.
    """
    _pinned.append(_Pinned(sources, files))
    _forget_history()


def pin_to_model(sources: Mapping[str, Sequence[str]], model: Any) -> None:
    """Calls of this module take these pins, even if another bundle has some for its class."""
    if isinstance(model, torch.nn.Module):
        for each in _pinned:
            if each.dynamic == sources:
                each.models.add(model)
            else:
                each.models.discard(model)


def _dynamic_sources(frame: FrameName) -> set[str] | None:
    """A bundle that knows the frame by its own name comes before an old one that pinned a shared wrapper."""
    for name in (frame.name, frame.code_name, EVERY_FRAME):
        if bundles := [each for each in _pinned if name in each.dynamic]:
            owners = [each.dynamic for each in (_owners(bundles, frame) if len(bundles) > 1 else bundles)]
            return {source for each in owners for source in each[frame.key_in(each) or EVERY_FRAME]}
    return None


def _owners(bundles: list[_Pinned], frame: FrameName) -> list[_Pinned]:
    """Of the bundles that know a frame's name: that of the model being called, or else those that have its file."""
    for caller, _ in traceback.walk_stack(sys._getframe()):
        if caller.f_code.co_name == "_call_impl":
            module = caller.f_locals.get("self")
            called = vars(module).get("_modules", {}).get("_orig_mod", module)
            if owners := [each for each in bundles if any(called is model for model in each.models)]:
                return owners
    return [each for each in bundles if loaded_digest(frame.file) in each.files] or bundles


@cache
def _forget_history() -> None:
    from torch._dynamo.pgo import auto_dynamic

    def decide(original: Around, tx: Any, name: str, entry: Any, **options: Any) -> Any:
        pinned = _dynamic_sources(name_frame(tx.output.traced_code[0], tx.output.local_scope))
        if pinned is None:
            return original(tx, name, entry, **options)
        if not isinstance(entry.size, tuple):
            return dataclasses.replace(entry, scalar=auto_dynamic) if name in pinned else entry

        def mark(method: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(
                auto_dynamic if isinstance(value, int) and f"{name}.{method}()[{dim}]" in pinned else value
                for dim, value in enumerate(values)
            )

        return dataclasses.replace(entry, size=mark("size", entry.size), stride=mark("stride", entry.stride))

    Patch.AUTOMATIC_DYNAMIC.listen(decide)


@cache
def name_kernels_portably() -> None:
    """A C++ kernel's name hashes its compiler command, with the folders of torch and Python. Leave those out."""
    root = Path(torch.__file__).parent
    folders = {
        str(root): "<torch>",
        str(root.resolve()): "<torch>",
        sysconfig.get_path("include"): "<python headers>",
        sysconfig.get_path("include", scheme="posix_prefix"): "<python headers>",
        sysconfig.get_config_var("LIBDIR") or "<python libraries>": "<python libraries>",
    }
    longest_first = sorted(folders, key=len, reverse=True)

    def get_hash(original: Around, content: Any, extra: str = "", *args: Any, **kwargs: Any) -> Any:
        for folder in longest_first:
            extra = extra.replace(folder, folders[folder])
        return original(content, extra, *args, **kwargs)

    Patch.KERNEL_HASH.listen(get_hash)


@cache
def key_triton_kernels_by_content() -> None:
    """A graph names a user's Triton kernel and its constants by their places in a table of the process.

    So AOTAutograd's key depends on what was traced before, and not on the kernel.
    """

    def key(original: Around, module: Any, *args: Any, **kwargs: Any) -> Any:
        graphs = [each for each in getattr(module, "gm", module).modules() if isinstance(each, torch.fx.GraphModule)]
        launches = {node: node.kwargs for each in graphs for node in each.graph.nodes if "kernel_idx" in node.kwargs}
        for node, given in launches.items():
            node.kwargs = {**given, "kernel_idx": _kernel_digest(given), "constant_args_idx": 0}
        try:
            for each in graphs if launches else ():
                each.recompile()
            return original(module, *args, **kwargs)
        finally:
            for node, given in launches.items():
                node.kwargs = given
            for each in graphs if launches else ():
                each.recompile()

    Patch.AUTOGRAD_KEY.listen(key)


def _kernel_digest(launch: Mapping[str, Any]) -> str:
    kernel = Patch.GET_KERNEL.find()(launch["kernel_idx"])
    choices = sorted(str(choice) for choice in getattr(kernel, "configs", ()))
    source = Patch.KERNEL_SOURCE.find()(kernel.fn if choices else kernel)
    return digest([source, choices, repr(Patch.GET_CONSTANTS.find()(launch["constant_args_idx"]))])


@cache
def build_atomically() -> None:
    """Link under a temporary name. torch links in place, so a killed worker would leave a cut library."""

    def run(original: Around, command: str, *args: Any, **kwargs: Any) -> Any:
        words = shlex.split(command)
        if "-o" not in words or not Path(target := words[words.index("-o") + 1]).is_absolute():
            return original(command, *args, **kwargs)
        partial = words[words.index("-o") + 1] = f"{target}.{os.getpid()}.tmp"
        result = original(shlex.join(words), *args, **kwargs)
        Path(partial).replace(target)
        return result

    Patch.RUN_COMPILER.listen(run)


@cache
def skip_precompiled_header() -> None:
    """torch builds a 150 MB header on a new host before it finds that no kernel needs building.

    Its setting for this is part of every key and kernel name, and warming is three times faster with it on.
    """
    Patch.PRECOMPILE_HEADER.listen(lambda *args, **kwargs: None)


@cache
def find_results_in_this_cache() -> None:
    """Look for autotuning results in the current cache, not in the folder where a kernel was compiled."""

    def check(original: Around, configs: Any, filename: str | None, *args: Any, **kwargs: Any) -> Any:
        if filename is not None and Path(filename).name[1:3] == Path(filename).parent.name:
            filename = str(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], *Path(filename).parts[-2:]))
        return original(configs, filename, *args, **kwargs)

    def run(original: Around, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        tuner.cache_results = True  # a kernel that was decorated before `load` has not seen TRITON_CACHE_AUTOTUNING
        return original(tuner, *args, **kwargs)

    Patch.FIND_RESULT.listen(check)
    Patch.CHOOSE_LAUNCHER.listen(_choose_once)
    Patch.TRITON_RUN.listen(run, directly)


@cache
def key_graphs_by_their_devices() -> None:
    """torch puts the host's GPU in a CPU graph's key, and the thread count in a GPU graph's if it has a CPU scalar."""

    def describe(original: Around, fields: Any, module: Any, inputs: Sequence[Any], *args: Any, **kwargs: Any) -> None:
        original(fields, module, inputs, *args, **kwargs)
        if all(tensor.device.type == "cpu" for tensor in _tensors(module, inputs)):
            fields.system_info = _NO_GPU
            vars(fields).pop("default_cuda_device_index", None)
        else:
            vars(fields).pop("cpp_runtime_thread_count", None)

    Patch.KEY_FIELDS.listen(describe)


def key_integers_by_their_symbols() -> None:
    """torch 2.16 keys a dynamic integer argument by its first value. The entry's guards say which values it takes."""

    def reduce(original: Around, pickler: Any, integer: torch.SymInt) -> Any:
        build, fields = original(pickler, integer)
        return build, fields if len(fields) == 1 else (str(integer),)

    Patch.KEY_INTEGER.listen(reduce)


def _tensors(module: Any, inputs: Sequence[Any]) -> Iterator[torch.Tensor]:
    graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)] if module else []
    results = (node.meta.get("val", node.meta.get("example_value")) for graph in graphs for node in graph.nodes)
    for value in (*inputs, *results):
        members = value if isinstance(value, list | tuple) else [value]
        yield from (each for each in members if isinstance(each, torch.Tensor))


def hide_cpu_features(features: Collection[str]) -> None:
    """Make Inductor build, and look for, the kernels of a CPU that lacks these."""
    for feature in (hidden := _QUESTIONS.keys() & set(features)):
        _QUESTIONS[feature].listen(lambda original: False)
    if hidden:
        Patch.VECTOR_SETS.find().cache_clear()


@cache
def build_for_any_cpu() -> None:
    """A GPU package's host code only launches kernels, yet torch builds it with this CPU's instructions."""

    def flags(original: Around, *args: Any, **kwargs: Any) -> Any:
        compiling, linking = original(*args, **kwargs)
        return [flag for flag in compiling if not flag.startswith(("march=", "mcpu="))], linking

    Patch.OPTIMIZATION_FLAGS.listen(flags)
    apply_setting(_VECTOR_WIDTH, 0)  # no vector instruction set has this width, so none is switched on


def _choose_once(original: Around, tuner: Any, *args: Any, **kwargs: Any) -> None:
    """torch keeps no result for the candidates that it adds to a reduction when it loads it, and so tunes each time."""
    if tuner.filename is None:
        return original(tuner, *args, **kwargs)  # type: ignore[no-any-return]
    launchers = {str(launcher.config): launcher for launcher in tuner.launchers}
    kernel = Path(tuner.filename).name
    file = Path(Patch.CACHE_FOLDER.find()(), kernel[1:3], f"{digest([kernel, sorted(launchers)])}.best_config")
    with suppress(OSError, ValueError, KeyError):
        tuner.launchers = [launchers[json.loads(file.read_bytes())["config"]]]
        return None
    original(tuner, *args, **kwargs)
    file.parent.mkdir(exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}.tmp")
    draft.write_text(json.dumps({"config": str(tuner.launchers[0].config)}))
    draft.replace(file)
    return None


def cache_checkpointed_graphs() -> None:
    """On a GPU, attention under activation checkpointing uses an operator that 2.13 caches and 2.11 does not."""
    Patch.RERUN_WITH_SEED.find()._cacheable = True
