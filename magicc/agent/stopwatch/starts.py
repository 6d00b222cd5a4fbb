"""How each contender gets from a built model to something to call. All of this is on the clock."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.names import ENABLE_AOT
from magicc.dynamo.settings import apply_setting, has_setting
from magicc.errors import CannotRunError

Function = Callable[..., Any]


@dataclass(frozen=True)
class Ready:
    model: Function
    arguments: Arguments
    options: dict[str, Any] | None  # None: the model compiles itself
    artifact: Path


def eager(ready: Ready) -> Function:
    if ready.options is None:
        torch.compiler.set_stance("force_eager")
    return ready.model


def cold(ready: Ready) -> Function:
    if ready.options is None:
        return ready.model
    compiled: Function = torch.compile(ready.model, **ready.options)
    return compiled


def mega_cache(ready: Ready) -> Function:
    torch.compiler.load_cache_artifacts(ready.artifact.read_bytes())
    return cold(ready)


def aot_save(ready: Ready) -> Function:
    if ready.options is None:
        raise CannotRunError("unsupported", "it needs one function to compile, and the model compiles itself")
    if has_setting(ENABLE_AOT):
        apply_setting(ENABLE_AOT, True)
    function, bound = _unbound(ready.model)
    options: dict[str, Any] = ready.options | {"fullgraph": True}
    compiled: Any = torch.compile(function, **options)
    saved = compiled.aot_compile(((*bound, *ready.arguments.args), ready.arguments.kwargs))
    saved.save_compiled_function(str(ready.artifact))
    return functools.partial(saved, *bound)


def aot_load(ready: Ready) -> Function:
    function, bound = _unbound(ready.model)
    with ready.artifact.open("rb") as file:
        loaded = torch.compiler.load_compiled_function(file, f_globals=getattr(function, "__globals__", None))
    return functools.partial(loaded, *bound)


def precompile_save(ready: Ready) -> Function:
    if ready.options is None:
        raise CannotRunError("unsupported", "it needs one function to compile, and the model compiles itself")
    precompile = import_module("torch.compiler.precompile")
    function, bound = _unbound(ready.model)
    options = {name: value for name, value in ready.options.items() if name in ("backend", "mode", "options")}
    tracer = precompile.DynamoTracer(dynamic=ready.options.get("dynamic"))
    with precompile.capture(function, **_precompiled(ready), tracer=tracer, **options) as capture:
        capture(*bound, *ready.arguments.args, **ready.arguments.kwargs)
    return ready.model  # a capture ends with its block, and cannot always be loaded in the process that made it


def precompile_load(ready: Ready) -> Function:
    loaded = import_module("torch.compiler.precompile").load(**_precompiled(ready))
    return functools.partial(loaded, *_unbound(ready.model)[1])


def from_bundle(ready: Ready) -> Function:
    served: Function = import_module("magicc").load(ready.artifact, ready.model, native=False)
    return served


def from_caches(ready: Ready) -> Function:
    os.environ[import_module("magicc.serve.precompiled").SWITCH] = "0"
    return from_bundle(ready)


def natively(ready: Ready) -> Function:
    served: Function = import_module("magicc").load(ready.artifact, ready.model, strict=True)
    return served


def _precompiled(ready: Ready) -> dict[str, Path]:
    return {"artifact_path": ready.artifact.with_suffix(".py"), "cache_path": ready.artifact.with_suffix(".cache")}


def _unbound(model: Function) -> tuple[Function, tuple[Any, ...]]:
    """`aot_compile` and `precompile` take plain functions, so a module becomes the first argument of its `forward`."""
    return (type(model).forward, (model,)) if isinstance(model, torch.nn.Module) else (model, ())
