"""What a graph's first load works out, saved with it, so that later loads need not.

torch would compile the wrapper's source, hash its own files, ask Triton for its hash, and build each C++ kernel's
compiler command only to learn the name of its library. That last step imports setuptools and probes the CPU.
"""

import functools
import hashlib
import marshal
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypedDict

from magicc.dynamo.patches import Around, Patch


class Shortcuts(TypedDict):
    wrappers: dict[str, bytes]  # the bytecode of each, by its key
    libraries: dict[str, str]  # for each C++ kernel, by a digest of its source, a path within the cache
    torch_hash: bytes | None


_kernels: dict[
    str, tuple[str, Any]
] = {}  # the source and the function, or its future, of each that this process loaded


@functools.cache
def watch_kernels() -> None:
    def load(original: Around, compiler: Any, argument_types: list[str], source: str) -> Any:
        kernel = original(compiler, argument_types, source)
        _kernels[_digest(argument_types, source)] = source, kernel
        return kernel

    Patch.CPP_KERNEL.listen(load)


def find_shortcuts(graphs: list[Any]) -> Shortcuts:
    """`graphs` are `CompiledFxGraph`s that this process has loaded."""
    cache, libraries = Path(Patch.CACHE_FOLDER.find()()), dict[str, str]()
    for digest, (source, kernel) in list(_kernels.items()):
        if any(source in graph.source_code for graph in graphs):
            library = Path((kernel.result() if hasattr(kernel, "result") else kernel).__self__.__file__)
            libraries |= {digest: str(library.relative_to(cache))} if library.is_relative_to(cache) else {}
    return Shortcuts(
        wrappers={
            each.cache_key: marshal.dumps(compile(each.source_code, "", "exec", dont_inherit=True)) for each in graphs
        },
        libraries=libraries,
        torch_hash=Patch.TORCH_HASH.find()() if any(each._triton_bundle for each in graphs) else None,
    )


@contextmanager
def taking(shortcuts: Shortcuts) -> Iterator[None]:
    def load_module(original: Around, key: str, path: str, set_sys_modules: bool = True) -> Any:
        if key not in shortcuts["wrappers"]:
            return original(key, path, set_sys_modules=set_sys_modules)
        module = types.ModuleType(f"torch._inductor.runtime.compile_tasks.{key}")
        vars(module).update(__file__=path, key=key)
        exec(_from_file(marshal.loads(shortcuts["wrappers"][key]), path), vars(module))
        if set_sys_modules:
            sys.modules[module.__name__] = module
        return module

    def load_kernel(original: Around, compiler: Any, argument_types: list[str], source: str) -> Any:
        name = shortcuts["libraries"].get(_digest(argument_types, source))
        if name is None or not (library := Path(Patch.CACHE_FOLDER.find()(), name)).is_file():
            return original(compiler, argument_types, source)
        return Patch.LOAD_LIBRARY.find()(str(library), library.name.partition(".")[0]).kernel

    def torch_hash(original: Around) -> Any:
        return shortcuts["torch_hash"] or original()  # the kernels and their tuning are stored under it

    with ExitStack() as patches:
        patches.enter_context(Patch.LOAD_MODULE.listening(load_module))
        patches.enter_context(Patch.CPP_KERNEL.listening(load_kernel))
        patches.enter_context(Patch.TORCH_HASH.listening(torch_hash))
        patches.enter_context(Patch.TORCH_HASH_OF_KERNELS.listening(torch_hash))
        patches.enter_context(Patch.REMOTE_TUNING.listening(lambda original: {}))
        yield


def _digest(argument_types: list[str], source: str) -> str:
    return hashlib.sha256(repr((argument_types, source)).encode()).hexdigest()


def _from_file(code: types.CodeType, file: str) -> types.CodeType:
    constants = (_from_file(each, file) if isinstance(each, types.CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(constants))
