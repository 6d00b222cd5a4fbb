"""Describe the recorded process and its regions, without its secrets."""

import ast
import dis
import inspect
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from magicc.agent.recorder.files import OpenedFiles
from magicc.bundle.secrets import is_secret_argument, is_secret_variable
from magicc.codec import content_digest
from magicc.dynamo import places
from magicc.dynamo.faults import read_fault
from magicc.dynamo.settings import changed_settings
from magicc.location import Location
from magicc.record.records import Importable, Process, RecordedRegion, RecordedState
from magicc.record.scrub import Scrubber
from magicc.serve.environment import describe_environment
from magicc.trace.outcome import Fault

_STEERS_THE_COMPILER = re.compile(
    r"(TORCHINDUCTOR|TORCHDYNAMO|TORCH_DYNAMO|TORCH_COMPILE|TRITON)_\w+|CXX|ATEN_CPU_CAPABILITY|TORCH_ALLOW_TF32_\w+"
)
# Where caches go and what is printed: those belong to one run, not to its graphs.
_OF_ONE_RUN = re.compile(r"_(DIR|HOME|PATH|VERBOSE|DEBUG)$|REMOTE|REDIS|TRITON_CACHE_|COMPILE_THREADS|WORKER_START")


def describe_process(cwd: str, values: bool, scrubber: Scrubber) -> Process:
    has_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    if has_group:
        rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        rank, world_size = _whole_number("RANK", 0), _whole_number("WORLD_SIZE", 1)
    device = f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_initialized() else "cpu"
    env = {
        name: value
        for name, value in sorted(os.environ.items())
        if _STEERS_THE_COMPILER.fullmatch(name) and not _OF_ONE_RUN.search(name)
        if not is_secret_variable(name, value) and scrubber.is_clean(value)
    }
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return Process(
        pid=os.getpid(),
        argv=scrubber.command(sys.orig_argv),
        cwd=cwd,
        environment=describe_environment(device),
        rank=rank,
        world_size=max(world_size, rank + 1),
        has_group=has_group,
        env=env,
        python_path=tuple(str(Path(cwd, entry)) for entry in entries if scrubber.is_clean(entry)),
        values=values,
    )


def describe_region(region: Any, scrubber: Scrubber) -> RecordedRegion:
    given = {name: value for name, value in region.options.items() if value is not None}
    options = {name: value for name, value in given.items() if _is_data(name, value, scrubber)}
    found = importable(region.target) if len(options) == len(given) else None
    return RecordedRegion(region.name, _scrubbed(region.location, scrubber), options, _parameters(region.target), found)


def describe_state(digests: dict[str, str], files: OpenedFiles, scrubber: Scrubber) -> RecordedState:
    """Describe the process. `digests` keeps each source file's first digest, the nearest to what was imported."""
    for module in list(sys.modules.values()):
        file = inspect.getattr_static(module, "__file__", None)  # any ordinary look-up would run a lazy module
        if isinstance(file, str) and file not in digests and _is_the_users(file):
            with suppress(OSError):
                digests[file] = content_digest(Path(file).read_bytes())
    changed = changed_settings()
    settings = {name: value for name, value in changed.items() if _is_data(name, value, scrubber)}
    sources = {str(Path(file).absolute()): sha256 for file, sha256 in sorted(digests.items())}
    read, written = (tuple(filter(scrubber.is_clean, names)) for names in (list(files.read), sorted(files.written)))
    unwritten = tuple(sorted(changed.keys() - settings))
    return RecordedState(torch.get_num_threads(), settings, unwritten, sources, read, written)


def describe_fault(error: BaseException, scrubber: Scrubber) -> Fault:
    fault = read_fault(error, compiled=True, clean=scrubber.text)
    return replace(fault, location=_scrubbed(fault.location, scrubber))


def _is_the_users(file: str) -> bool:
    return file.endswith(".py") and not places.is_installed(file) and places.is_model_code(file)


def _scrubbed(location: Location | None, scrubber: Scrubber) -> Location | None:
    return location and replace(location, text=scrubber.text(location.text))


def _whole_number(variable: str, default: int) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else default


def _is_data(name: str, value: Any, scrubber: Scrubber) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_data(key, item, scrubber) for key, item in value.items())
    if type(value) is list:
        return all(_is_data(name, item, scrubber) for item in value)
    if type(value) is str:
        return scrubber.is_clean(value) and not is_secret_argument(name, value)
    return value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value))


def _parameters(target: Any) -> tuple[str, ...]:
    try:
        signature = inspect.signature(target.forward if isinstance(target, torch.nn.Module) else target)
    except (TypeError, ValueError):
        return ()
    return tuple(name for name, each in signature.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD)


def importable(target: Any) -> Importable | None:
    """How to get the region by an import alone, or None if in doubt: the program's command always works."""
    if not inspect.isfunction(target) or not (module := sys.modules.get(target.__module__)):
        return None
    spec, named = getattr(module, "__spec__", None), vars(module).get(target.__qualname__)
    # A module that calls its function as it is imported is a program, whatever its name.
    if spec is None or spec.name != module.__name__ or not spec.has_location or getattr(spec, "_initializing", False):
        return None
    if named is None or (named is not target and not _wraps(named, target)) or not _is_sealed(target, set()):
        return None
    file = Path(spec.origin).absolute()
    depth = spec.name.count(".") + (file.name == "__init__.py")
    if file.parents[depth].joinpath(*spec.name.split(".")) not in (file.with_suffix(""), file.parent):
        return None
    root = None if places.is_in_site(str(file)) else str(file.parents[depth])
    return Importable(spec.name, target.__qualname__, root, compiled=named is not target)


def _wraps(wrapper: Any, target: FunctionType) -> bool:
    """Whether `wrapper` is what torch.compile made of `target`, with no decorator of the user's around it."""
    while inspect.isfunction(wrapper) and not places.is_model_code(wrapper.__code__.co_filename):
        wrapper = getattr(wrapper, "__wrapped__", None)
    return wrapper is target


def _is_sealed(function: FunctionType, seen: set[FunctionType]) -> bool:
    """Whether it reads nothing but its arguments, libraries, literals and functions of the same kind."""
    if function in seen:
        return True
    seen.add(function)
    if function.__closure__:
        return False
    for name in set(_globals_read(function.__code__)) & function.__globals__.keys():
        value = function.__globals__[name]
        if _is_a_librarys(value) or _is_as_written(function, name):
            continue
        if not (inspect.isfunction(value) and value.__module__ != "__main__" and _is_sealed(value, seen)):
            return False
    return True


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


def _is_a_librarys(value: Any) -> bool:
    if not (isinstance(value, ModuleType | type) or inspect.isroutine(value)):
        return False
    module = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", None) or "")
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return module.__name__ in sys.builtin_module_names if file is None else places.is_in_site(file)


def _is_as_written(function: FunctionType, name: str) -> bool:
    """Whether the global still has the literal value that its module's source gives it."""
    value = function.__globals__[name]
    if value is not None and type(value) not in (bool, int, float, str):
        return False
    with suppress(OSError, SyntaxError, ValueError):
        assigned = [
            statement.value
            for statement in ast.parse(Path(function.__code__.co_filename).read_bytes()).body
            if isinstance(statement, ast.Assign) and name in map(ast.unparse, statement.targets)
        ]
        return len(assigned) == 1 and repr(ast.literal_eval(assigned[0])) == repr(value)
    return False
