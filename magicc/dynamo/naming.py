"""Name a frame as its author would: `Tagger.forward`, or `Tagger.forward, after line 31`.

Dynamo often starts in code that many models share, such as a decorator's wrapper or `Module._call_impl`. Such a frame
is named and located by what it calls, which its locals tell.
"""

import functools
import inspect
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch

from magicc.dynamo import places
from magicc.dynamo.patches import Patch
from magicc.location import Location

_PASSES_ALL_ON = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_MODULE_CALLS = ("__call__", "_wrapped_call_impl", "_call_impl")
_MAX_LAYERS = 32


@dataclass(frozen=True)
class FrameName:
    name: str
    file: str
    line: int
    code_name: str  # of the code that Dynamo converts. The first bundles know a frame only by this.
    wrappers: tuple[CodeType, ...] = ()  # what the frame runs before it reaches the named function

    @property
    def location(self) -> Location:
        return places.place(self.file, self.line)

    def key_in(self, names: Container[str]) -> str | None:
        """What one bundle calls this frame. To an old one, a wrapper's `name` is that of the frame inside it."""
        keys = (self.code_name, self.name) if self.wrappers else (self.name, self.code_name)
        return next((key for key in keys if key in names), None)

    def outside_wrappers(self, location: Location | None) -> Location | None:
        """The frame's own location in place of a line that only passes its arguments on."""
        lines = {(code.co_filename, line) for code in self.wrappers for *_, line in code.co_lines()}
        return self.location if location and (location.file, location.line) in lines else location


def name_frame(code: CodeType, scope: Mapping[str, Any]) -> FrameName:
    """Name the frame that runs `code`. `scope` is its locals as it starts."""
    resumed = Patch.RESUMED_CODE.find().get(code)
    written = resumed.code if resumed else code
    # A resumed frame has lost the locals that it no longer needs, and its name must not depend on which.
    owner = None if resumed else receiver(code, scope)
    callee = _callee(written, scope, owner)
    if isinstance(callee, torch.nn.Module):
        owner, callee = callee, callee.forward
    elif isinstance(callee, MethodType):
        owner = callee.__self__
    elif callee is not None and not isinstance(callee, FunctionType):
        owner, callee = callee, type(callee).__call__
    codes = [written, *(layer.__code__ for layer in layers_of(callee))]
    named = codes[-1]
    name = named.co_qualname
    if _is_method_of(owner, named):  # models that inherit one `forward` are still two models
        name = f"{type(owner).__qualname__}.{named.co_name}"
    wrappers = tuple(each for each in codes if each is not named)
    if resumed and not wrappers:
        line = code.co_firstlineno
        return FrameName(f"{name}, after line {line}", code.co_filename, line, code.co_qualname)
    if resumed:
        name = f"{name}, in its decorator"
    return FrameName(name, named.co_filename, named.co_firstlineno, code.co_qualname, wrappers)


def receiver(code: CodeType, scope: Mapping[str, Any]) -> Any:
    """The frame's first positional argument, which is `self` if it has one."""
    if code.co_argcount:
        return scope.get(code.co_varnames[0])
    if code.co_flags & inspect.CO_VARARGS:
        return next(iter(scope.get(code.co_varnames[code.co_kwonlyargcount], ())), None)
    return None


def called_module(code: CodeType, scope: Mapping[str, Any]) -> torch.nn.Module | None:
    """The module whose call this frame is, if any."""
    owner = receiver(code, scope)
    callee = _callee(code, scope, owner)
    if isinstance(callee, torch.nn.Module | MethodType):
        owner = getattr(callee, "__self__", callee)
    elif not _is_method_of(owner, code):
        return None
    return owner if isinstance(owner, torch.nn.Module) else None


def layers_of(function: Any) -> list[FunctionType]:
    """A function and those that it decorates, the outermost first."""
    layers: list[FunctionType] = []
    for _ in range(_MAX_LAYERS):
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif isinstance(function, FunctionType) and function not in layers:
            layers.append(function)
            function = getattr(function, "__wrapped__", None) or _passed_to(function.__code__, _closure(function))
        else:
            break
    return layers


def _callee(code: CodeType, scope: Mapping[str, Any], owner: Any) -> Any:
    """What a wrapper's frame calls. None if the frame is no wrapper."""
    if isinstance(owner, torch.nn.Module) and code.co_name in _MODULE_CALLS:
        return owner
    if code.co_filename.endswith("_dynamo/external_utils.py") and "fn" in code.co_freevars:
        callee = scope.get("fn")
        while isinstance(callee, functools.partial):
            callee = callee.func
        return callee.__self__ if isinstance(callee, MethodType) and callee.__name__ in _MODULE_CALLS else callee
    held = {name: scope.get(name) for name in code.co_freevars}
    for function in (each for each in held.values() if isinstance(each, FunctionType)):
        # A decorator's result takes the name of the function that it was given.
        public = _public(function, owner)
        if function in public and any(layer.__code__ is code for layer in public[: public.index(function)]):
            return function
    return _passed_to(code, held)


def _public(function: FunctionType, owner: Any) -> list[FunctionType]:
    """The layers of whatever now goes by the function's name."""
    holder, *path = function.__qualname__.split(".")
    found = layers_of(function)[-1].__globals__.get(holder)
    for name in path:
        found = inspect.getattr_static(found, name, None)
    return layers_of(found) or layers_of(inspect.getattr_static(type(owner), function.__name__, None))


def _passed_to(code: CodeType, held: Mapping[str, Any]) -> Any:
    """The one function that a `wrapper(*args, **kwargs)` closes over."""
    functions = [each for each in held.values() if isinstance(each, FunctionType | MethodType)]
    return functions[0] if code.co_flags & _PASSES_ALL_ON == _PASSES_ALL_ON and len(functions) == 1 else None


def _closure(function: FunctionType) -> dict[str, Any]:
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            held[name] = cell.cell_contents
    return held


def _is_method_of(owner: Any, code: CodeType) -> bool:
    """Whether the code is a layer of a module's `forward`, or of its method of that name."""
    if not isinstance(owner, torch.nn.Module):
        return False
    methods = (inspect.getattr_static(type(owner), name, None) for name in ("forward", code.co_name))
    return any(layer.__code__ is code for method in methods for layer in layers_of(method))
