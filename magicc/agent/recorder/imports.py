"""Tell whether a compiled function is all there after an import, without the program that called it."""

import ast
import dis
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from magicc.dynamo import places
from magicc.record.records import Importable


def importable(target: Any) -> Importable | None:
    """None wherever there is doubt, since the program's own command always gives the right model."""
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
