"""Small questions to Dynamo and Inductor."""

import inspect
import sys
import traceback
from collections.abc import Mapping
from types import CodeType
from typing import Any

import torch

from magicc.dynamo.naming import called_module, layers_of

_MARKS = ("dynamic", "weak_dynamic", "unbacked", "strict_unbacked", "static")
# torch.compile, torch.no_grad and their like, whose wrappers Dynamo skips.
_PASS_THROUGH = ("_dynamo/eval_frame.py", "_dynamo/external_utils.py", "utils/_contextlib.py", "amp/autocast_mode.py")


def mark_dynamic(tensor: torch.Tensor, dim: int) -> None:
    torch._dynamo.mark_dynamic(tensor, dim)


def mark_unbacked(tensor: torch.Tensor, dim: int) -> None:
    torch._dynamo.decorators.mark_unbacked(tensor, dim)


def marks_of(tensor: torch.Tensor) -> dict[str, list[int]]:
    """The dimensions that carry each kind of mark."""
    found = {mark: getattr(tensor, f"_dynamo_{mark}_indices", None) for mark in _MARKS}
    return {mark: sorted(dims) for mark, dims in found.items() if dims}


def graph_may_break() -> bool:
    """While Dynamo traces: whether it would accept a graph break here."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    try:
        tracer = InstructionTranslator.current_tx()
    except AttributeError:  # torch.export without Dynamo
        return False
    return tracer is not None and not (tracer.one_graph or tracer.error_on_graph_break or tracer.export)


# What `assume_constant_result` does, without importing Dynamo: it is called during the trace, not traced.
graph_may_break._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_in_compiled_region() -> bool:
    """Whether a function from `torch.compile` is on the stack, even if it was told to run in eager."""
    return any(frame.f_code.co_name == "compile_wrapper" for frame, _ in traceback.walk_stack(None))


def has_compiled() -> bool:
    """Whether Dynamo has compiled a frame since it was last reset."""
    from torch._dynamo import convert_frame

    return bool(convert_frame.output_codes.seen)


def has_bytecode_hooks() -> bool:
    """Whether someone is collecting Dynamo's bytecode, and so could run it without the guards."""
    from torch._dynamo import convert_frame

    return bool(convert_frame._bytecode_hooks)


def sources_take_dims() -> bool:
    """torch 2.11 silently ignores an entry such as `L['x']:0` in `dynamic_sources` and `unbacked_sources`."""
    from torch._dynamo.variables.builder import is_unbacked_source

    return "dim" in inspect.signature(is_unbacked_source).parameters


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def innermost_backend(backend: Any) -> Any:
    """What `torch.compile` made of its backend, mode and options, without Dynamo's wrappers."""
    while inner := getattr(backend, "_torchdynamo_orig_backend", None):
        backend = inner
    return backend


def is_inductor(backend: Any) -> bool:
    return type(backend) is torch._TorchCompileInductorWrapper


def write_count(tensor: torch.Tensor) -> int:
    """A number that rises whenever the tensor is changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def entry_codes(model: Any) -> set[CodeType]:
    """The code objects whose frames receive the model's arguments just as its caller passed them."""
    from torch._dynamo.external_utils import wrap_inline

    model = getattr(model, "_orig_mod", model)
    codes = {wrap_inline(print).__code__}
    calls = [model]
    if isinstance(model, torch.nn.Module):
        calls = [model.forward, type(model).__call__, torch.nn.Module.__call__, torch.nn.Module._call_impl]
    for call in calls:
        for layer in layers_of(getattr(call, "__func__", call)) if inspect.isroutine(call) else ():
            codes.add(layer.__code__)
            # Another decorator may change the arguments, and only its own frame has guards on how.
            if not layer.__code__.co_filename.endswith(_PASS_THROUGH):
                break
    return codes


def is_call_of(model: Any, code: CodeType, scope: Mapping[str, Any]) -> bool:
    """False for the call of another module, which can have the same wrapper's code and the same arguments."""
    model = getattr(model, "_orig_mod", model)
    module = called_module(code, scope) if isinstance(model, torch.nn.Module) else None
    return module is None or module is model


def is_compile_error(error: BaseException) -> bool:
    from torch._dynamo.exc import TorchDynamoException

    traceback = error.__traceback__
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename.endswith("_dynamo/convert_frame.py"):
            return True
        traceback = traceback.tb_next
    return isinstance(error, TorchDynamoException)


def root_cause(error: BaseException) -> BaseException:
    """The exception that a backend raised, without torch's wrappers around it."""
    while isinstance(inner := getattr(error, "inner_exception", None), BaseException):
        error = inner
    return error


def has_cpp_compiler() -> bool:
    from torch._inductor.cpp_builder import get_cpp_compiler
    from torch._inductor.exc import InvalidCxxCompiler

    try:
        get_cpp_compiler()
    except InvalidCxxCompiler:
        return False
    return True


def cache_counters() -> tuple[int, int, dict[str, int]]:
    """Graphs traced, cache hits, and each cache's misses. Unlike the meter, this needs no hook in place first."""
    if "torch._dynamo" not in sys.modules:
        return 0, 0, {}
    from torch._dynamo.utils import counters

    autograd, inductor = counters["aot_autograd"], counters["inductor"]
    hits = max(autograd["autograd_cache_hit"], inductor["fxgraph_cache_hit"])
    misses = {
        "AOTAutograd": autograd["autograd_cache_miss"],
        "Inductor": inductor["fxgraph_cache_miss"] + inductor["fxgraph_cache_bypass"],
    }
    return counters["stats"]["unique_graphs"], hits, {name: count for name, count in misses.items() if count}


def compiler_imports() -> tuple[str, ...]:
    """The slow imports of a start that this process has already paid for."""
    return tuple(name for name in ("torch._dynamo", "torch._inductor", "triton") if name in sys.modules)


def cpp_standard_flags() -> list[str]:
    """What Inductor asks of the C++ compiler: C++17 in torch 2.11, and C++20 in 2.13."""
    from torch._inductor import cpp_builder

    return [f"-{flag}" for flag in getattr(cpp_builder, "_get_cpp_std_cflag", list)()]
