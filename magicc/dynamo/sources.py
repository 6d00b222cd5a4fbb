"""Fingerprint Python code by the content of its files, never by their paths or module names."""

import dis
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from magicc.codec import digest, file_digest
from magicc.dynamo.places import is_model_code

_CONSTANTS = (bool, int, float, torch.dtype)
_MAX_OBJECTS = 5000


def defining_files(model: Any) -> dict[str, str]:
    """The files that define the model's classes, or its function, each with a name that it defines."""
    model = inspect.unwrap(model.func if isinstance(model, functools.partial) else model)
    model = model.__self__ if isinstance(model, MethodType) else model
    functions = [model] if isinstance(model, FunctionType) else []
    for kind in dict.fromkeys(map(type, model.modules() if isinstance(model, torch.nn.Module) else [model])):
        functions += _methods(kind)
    files = {each.__code__.co_filename: each.__qualname__.removesuffix(f".{each.__name__}") for each in functions[::-1]}
    return {file: name for file, name in files.items() if is_model_code(file)}


def reach_digest(roots: Iterable[Any], expand: Callable[[Any, set[str]], Iterable[Any]]) -> str:
    """A digest of the user's files and numbers that `roots` reach through globals, closures and attributes.

    `expand` gives further objects for an object and the names that it mentions. Numbers that the code itself
    assigns are counters, not parameters, and are left out.
    """
    pending, files, numbers, assigned = list(roots), set(), set(), set()
    seen: dict[int, Any] = {}  # keeps each object alive, so that its id is not reused
    while pending and len(seen) < _MAX_OBJECTS:
        if id(item := pending.pop()) in seen:
            continue
        seen[id(item)] = item
        names: set[str] = set()
        if isinstance(item, FunctionType) and is_model_code(item.__code__.co_filename):
            files.add(item.__code__.co_filename)
            steps = [step for code in _codes(item.__code__) for step in dis.get_instructions(code)]
            names = {step.argval for step in steps if step.opcode in dis.hasname}
            if item.__name__ != "__init__":
                assigned |= {step.argval for step in steps if step.opname in _STORES}
        for name, value in _references(item, names):
            if isinstance(value, _CONSTANTS):
                numbers.add((name, repr(value)))
            else:
                pending.append(value)
        pending += expand(item, names)
    contents = sorted(loaded_digest(file) or "no source" for file in files)
    return digest([contents, sorted(each for each in numbers if each[0] not in assigned)])[:16]


_STORES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
# A file is imported once, so a later edit does not change what runs.
loaded_digest = functools.cache(file_digest)


def _references(item: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
    if isinstance(item, FunctionType):
        yield "", vars(item).get("__wrapped__")
        if is_model_code(item.__code__.co_filename):
            yield from _function_references(item, names)
    elif isinstance(item, MethodType):
        yield from (("", item.__func__), ("", item.__self__))
    elif isinstance(item, functools.partial):
        yield from (("", each) for each in (item.func, *item.args, *item.keywords.values()))
    elif isinstance(item, list | tuple):
        yield from (("", each) for each in item if callable(each))
    elif isinstance(item, type):
        yield from (("", each) for each in _methods(item))
    elif callable(item) and any(is_model_code(each.__code__.co_filename) for each in _methods(type(item))):
        yield "", type(item)
        yield from sorted(getattr(item, "__dict__", {}).items())


def _function_references(function: FunctionType, names: set[str]) -> Iterator[tuple[str, Any]]:
    scopes = [function.__globals__]
    for scope in scopes:
        for name in sorted(names & scope.keys()):
            if not isinstance(value := scope[name], ModuleType):
                yield name, value
            elif is_model_code(vars(value).get("__file__") or "<") and all(vars(value) is not s for s in scopes):
                scopes.append(vars(value))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _methods(kind: type) -> list[FunctionType]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    functions = (each.__func__ if isinstance(each, staticmethod | classmethod) else each for each in members)
    unwrapped = (inspect.unwrap(each) for each in functions if isinstance(each, FunctionType))
    return [each for each in unwrapped if isinstance(each, FunctionType)]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
