"""Point a compile backend that keeps its own cache at ours. MagiCompiler is the one that magicc knows by name."""

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from magicc.bundle.torch_cache.backends import backend_root, relocate
from magicc.dynamo.names import DYNAMO_CONFIG
from magicc.dynamo.patches import Around, Patch, when_imported
from magicc.dynamo.settings import read_setting

ROOT_VARIABLE = "MAGI_COMPILE_CACHE_ROOT_DIR"
_PACKAGE = "magi_compiler"

_roots: list[Callable[[], Path]] = []
_eager: list[bool] = []


def use_backend_root(root: Callable[[], Path]) -> None:
    """`root` is asked again at the first compile, since the process may have joined its group by then."""
    os.environ[ROOT_VARIABLE] = str(root())
    _roots.append(root)
    _adapt_when_imported()


def serve_backend(cache_folder: Path, settings: Iterable[str]) -> None:
    """Call it once the `settings` are applied."""
    relocate(cache_folder)
    use_backend_root(lambda: backend_root(cache_folder, *_world_and_rank()))
    # It compiles under a copy of Dynamo's settings that it took when it was imported.
    copied = getattr(sys.modules.get(f"{_PACKAGE}._api"), "_DEFAULT_DYNAMO_CONFIG", {})
    copied |= {name.removeprefix(DYNAMO_CONFIG): read_setting(name) for name in settings if DYNAMO_CONFIG in name}


@contextmanager
def backend_bypassed() -> Iterator[None]:
    """Run the model's own code, which `force_eager` cannot ask of a backend that goes around Dynamo."""
    _eager.append(True)
    try:
        yield
    finally:
        _eager.pop()


def backend_entry_codes(model: Any) -> set[CodeType]:
    """The code behind `@magi_compile`, which passes arguments on as they are."""
    layers = [model.forward if isinstance(model, torch.nn.Module) else model]
    while inner := getattr(layers[-1], "__wrapped__", None):
        layers.append(inner)
    if not any(f"/{_PACKAGE}/" in each.__code__.co_filename for each in layers if inspect.isfunction(each)):
        return set()
    function = type(model).forward if isinstance(model, torch.nn.Module) else layers[-1]
    return {function.__code__} if inspect.isfunction(function) else set()


def _world_and_rank() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_world_size(), torch.distributed.get_rank()
    world, rank = os.environ.get("WORLD_SIZE", ""), os.environ.get("RANK", "")
    return (int(world), int(rank)) if world.isdigit() and rank.isdigit() else (1, 0)


@cache
def _adapt_when_imported() -> None:
    when_imported(_PACKAGE, _adapt)


def _adapt() -> None:
    numbers = itertools.count(1)

    def orchestrate(original: Around, state: Any, args: Any, kwargs: Any) -> Any:
        if _eager:
            return state.original_entry(*args, **kwargs)
        if state.compiled_entry is None and state.aot_compiled_fn is None:
            # It read the variable when the model was decorated, which may have been before `load`.
            state.compile_config.cache_root_dir = os.environ[ROOT_VARIABLE] = str(_roots[-1]())
            state.model_idx = next(numbers)  # it names the folder, and its own count includes the eager calls
        return original(state, args, kwargs)

    def hash_without_root(original: Around, value: Any) -> Any:
        return original("root" if isinstance(value, str) and value == os.environ.get(ROOT_VARIABLE) else value)

    def hash_without_paths(original: Around, contents: dict[str, str]) -> Any:
        return original({str(at): text for at, text in enumerate(sorted(contents.values()))})

    def save_by_rename(original: Around, manager: Any) -> None:
        index = manager.cache_file_path
        manager.cache_file_path = draft = index.with_name(f".{index.name}.{os.getpid()}")
        try:
            original(manager)
        finally:
            manager.cache_file_path = index
        if draft.exists():  # not if its cache is switched off
            draft.replace(index)

    Patch.MAGI_CALL.listen(orchestrate)
    # Each process writes the index again in place, even after a hit, and another worker could read it empty.
    Patch.MAGI_SAVE.listen(save_by_rename)
    # Its key has the folder of its cache and the paths of the model's files, and a bundle moves.
    Patch.MAGI_HASH.listen(hash_without_root)
    Patch.MAGI_CODE_HASH.listen(hash_without_paths)
