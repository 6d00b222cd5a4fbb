"""See each outermost call of whatever the program gives to torch.compile, while Dynamo sees nothing new."""

import functools
import inspect
import linecache
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any, TypeVar

import torch

from magicc.dynamo.patches import Patch, when_imported
from magicc.location import Location

_FRAMES: Any = torch._C._dynamo.eval_frame

_TORCH = f"{Path(torch.__file__).parent}/"
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class CompiledRegion:
    name: str  # `Block.forward`, and `Block.forward#2` for the second object of that name to be compiled
    target: Any  # the module or function; after `module.compile()`, the module
    options: Mapping[str, Any]  # the keywords given to torch.compile
    location: Location | None  # where it was given to torch.compile


Call = Callable[..., Any]
AroundRegion = Callable[[CompiledRegion, Call, tuple[Any, ...], dict[str, Any]], Any]


class _Thread(threading.local):
    is_in_region = False
    is_in_torch_compile = False


_thread = _Thread()
_watchers: list[AroundRegion] = []
_holders: dict[str, list[Callable[[], Any]]] = {}  # for each name, weak references to the objects that share it
_last_options: dict[str, Mapping[str, Any]] = {}


def watch_regions(around: AroundRegion) -> None:
    """From now on, each outermost call of a region is `around(region, call, args, kwargs)`.

    It applies to what is compiled afterwards. Of several watchers, the first is the outermost.
    """
    if not Patch.COMPILE.is_installed:
        _watchers.clear()
        _replace_compile()
        when_imported("torch._dynamo.eval_frame", _watch_copies)
    _watchers.append(around)


def untraced(function: _Function, *, with_callees: bool = False) -> _Function:
    """After a graph break, Dynamo would otherwise compile these frames as the user's."""
    action = _FRAMES._FrameAction
    strategy = _FRAMES._FrameExecStrategy(action.SKIP, action.SKIP if with_callees else action.DEFAULT)
    _FRAMES.set_code_exec_strategy(function.__code__, strategy)
    return function


def _replace_compile() -> None:
    original = torch.compile

    @functools.wraps(original)
    def compile(model: Any = None, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return original(model, **keywords)
        if model is None:
            original(**keywords)  # for its errors
            return functools.partial(compile, **keywords)
        # torch takes `guard_filter_fn` out of the options that it is given.
        given = {name: dict(value) if isinstance(value, dict) else value for name, value in keywords.items()}
        was_inside, _thread.is_in_torch_compile = _thread.is_in_torch_compile, True
        try:
            compiled = original(model, **keywords)
        finally:
            _thread.is_in_torch_compile = was_inside
        caller = sys._getframe(1)
        return compiled if _is_torchs_own(caller) else _watched(compiled, model, given, caller)

    Patch.COMPILE.replace(untraced(compile, with_callees=True))


def _is_torchs_own(caller: FrameType) -> bool:
    """torch.cond and flex_attention compile a helper on each eager call."""
    return caller.f_code.co_filename.startswith(_TORCH) and caller.f_code is not torch.nn.Module.compile.__code__


def _watch_copies() -> None:
    """A copied or unpickled module compiles itself anew, without torch.compile."""
    original, compiling = Patch.INITIALIZE_MODULE.find(), Patch.COMPILING_CONTEXT.find()

    @functools.wraps(original)
    def initialize(module: Any) -> None:
        original(module)
        context = module.dynamo_ctx
        if not _thread.is_in_torch_compile and isinstance(context, compiling) and not context.export:
            known = {"fullgraph": context.fullgraph, "dynamic": context._dynamic}
            _watched(module, module._orig_mod, _last_options.get(_name(module._orig_mod), known), sys._getframe(1))

    Patch.INITIALIZE_MODULE.replace(untraced(initialize, with_callees=True))


def _watched(compiled: Any, target: Any, options: Mapping[str, Any], caller: FrameType) -> Any:
    if inspect.ismethod(target) and target.__name__ == "_call_impl":
        target = target.__self__
    if isinstance(compiled, torch.nn.Module):
        attribute = "_forward" if "_forward" in vars(compiled) else "forward"  # a lazy module has both
    else:
        attribute = "__call__" if inspect.isclass(compiled) else ""
    function = vars(compiled).get(attribute) if attribute else compiled
    if not isinstance(function, FunctionType) or not hasattr(function, "_torchdynamo_inline"):
        return compiled  # compiling is switched off
    _last_options[_name(target)] = options
    twin = _twin(function, _Entrance(CompiledRegion(_distinct_name(target), target, options, _place(caller)), function))
    if not attribute:
        return twin
    setattr(compiled, attribute, twin)
    return compiled


def _twin(function: FunctionType, entrance: Call) -> Call:
    """A function that Dynamo takes for `function`: it goes by attributes, and by the file that the code is from."""
    twin: Any = lambda *args, **kwargs: entrance(*args, **kwargs)  # noqa: E731
    code = function.__code__
    twin.__code__ = twin.__code__.replace(
        co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=code.co_firstlineno
    )
    functools.update_wrapper(twin, function)
    twin.__dict__.update(vars(function), _torchdynamo_wrapper_id=id(twin))
    hidden: Call = untraced(twin)
    return hidden


class _Entrance:
    def __init__(self, region: CompiledRegion, function: Call) -> None:
        self._region = region
        self._function = function

    @untraced
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_nested = _thread.is_in_region or _FRAMES.get_eval_frame_callback() is not None
        if is_nested or torch.compiler.is_exporting():
            return self._function(*args, **kwargs)
        call = self._function
        for around in _watchers[:0:-1]:
            call = functools.partial(_through, around, self._region, call)
        _thread.is_in_region = True
        try:
            return _watchers[0](self._region, call, args, kwargs)
        finally:
            _thread.is_in_region = False

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self._function,)  # cloudpickle sends a function with its closure


def _through(around: AroundRegion, region: CompiledRegion, call: Call, /, *args: Any, **kwargs: Any) -> Any:
    return around(region, call, args, kwargs)


def _name(target: Any) -> str:
    target = getattr(target, "func", target) if isinstance(target, functools.partial) else target
    if isinstance(target, torch.nn.Module):
        return f"{type(target).__qualname__}.forward".rpartition("<locals>.")[2]
    name: str = getattr(target, "__qualname__", None) or type(target).__qualname__
    return name.rpartition("<locals>.")[2]


def _distinct_name(target: Any) -> str:
    name, holder = _name(target), target.__self__ if inspect.ismethod(target) else target
    holders = _holders.setdefault(name, [])
    alive = [reference() for reference in holders]
    index = next((index for index, other in enumerate(alive) if other is holder), None)
    if index is None:
        # A program that compiles a new closure for each request must not get a new name each time.
        is_reusable = not isinstance(holder, torch.nn.Module)
        index = next((index for index, other in enumerate(alive) if other is None and is_reusable), len(holders))
        try:
            holders[index : index + 1] = [weakref.ref(holder)]
        except TypeError:
            holders[index : index + 1] = [lambda: holder]
    return f"{name}#{index + 1}" if index else name


def _place(frame: FrameType | None) -> Location | None:
    while frame and frame.f_code.co_filename.startswith((_TORCH, f"{Path(functools.__file__).parent}/copy.py")):
        frame = frame.f_back
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    return Location(file, line, linecache.getline(file, line).strip())
