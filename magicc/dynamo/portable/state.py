"""The state of a process that a trace takes for granted, as JSON."""

import functools
import json
import operator
import re
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.utils import _device

from magicc.dynamo.portable.objects import code_digest, is_fixed

GlobalStateGuard: Any = torch._C._dynamo.guards.GlobalStateGuard
_BASE, _ONLY_FOR_SHOW = torch._C.TensorBase, ("__repr__", "__str__", "__format__")
THREADS = "num threads"


def _distributed(ask: Callable[[], int]) -> int | None:
    return ask() if torch.distributed.is_available() and torch.distributed.is_initialized() else None


def _place_in_group() -> tuple[int, int] | None:
    is_joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if is_joined else None


# Dynamo builds these in with no guard, because a process does not change them. Each counts where the traced code has
# a name that could lead to it.
_FOLDED: dict[str, tuple[str, Callable[[], Any]]] = {
    "rank": (r"^get_(\w+_)?(rank|coordinate)$", lambda: _distributed(torch.distributed.get_rank)),
    "world size": (
        "^(get_world_size|is_initialized|get_process_group_ranks|WORLD)$",
        lambda: _distributed(torch.distributed.get_world_size),
    ),
    "CUDA's presence": ("^(cuda|accelerator)$", torch.cuda.is_available),
    "number of GPUs": ("device_count", torch.cuda.device_count),
    "current GPU": ("current_device", lambda: torch.cuda.current_device() if torch.cuda.is_available() else None),
    "inference mode": ("is_inference", torch.is_inference_mode_enabled),
}


class ProcessState:
    """As it is when a frame is entered. Dynamo changes some of it while it traces."""

    def __init__(self) -> None:
        self.guard = GlobalStateGuard()
        self._included = torch._C._dispatch_tls_local_include_set()
        self._excluded = torch._C._dispatch_tls_local_exclude_set()
        self._is_inference = torch.is_inference_mode_enabled()
        self._place = _place_in_group()
        self._tensor_members = list(vars(torch.Tensor).values())
        self.modes = _function_modes()
        self.facts = {name.replace("_", " "): each for name, each in json.loads(self.guard.__getstate__()).items()}
        self.facts |= {
            "default device": str(_device.CURRENT_DEVICE),
            "function mode": ", ".join(type(mode).__qualname__ for mode in self.modes) or None,
            "forward AD level": torch.autograd.forward_ad._current_level,
            "torch.func transform": torch._C._are_functorch_transforms_active(),
            "traced saved-tensor hooks": has_traced_hooks(),
            "FX annotation": has_annotation(),
            "set of replaced tensor methods": replaced_functions(),
        }

    def is_current(self) -> bool:
        """A quick test that nothing has changed."""
        return (
            self.guard.check()
            and _function_modes() == self.modes
            and torch.is_inference_mode_enabled() == self._is_inference
            and torch.autograd.forward_ad._current_level == self.facts["forward AD level"]
            and _place_in_group() == self._place
            and len(members := vars(torch.Tensor)) == len(self._tensor_members)
            and all(map(operator.is_, members.values(), self._tensor_members))
        )

    def dispatch_keys(self, keys: Any) -> int:
        """A tensor's keys as they take effect on this thread."""
        return int(((keys | self._included) - self._excluded).raw_repr())

    def saved(self, names: Iterable[str], on_gpu: bool) -> dict[str, Any]:
        """What counts for code that has these names."""
        text = "\n".join([*names, *(["current_device"] if on_gpu else [])])
        folded = {name: ask() for name, (pattern, ask) in _FOLDED.items() if re.search(pattern, text, re.MULTILINE)}
        return self.facts | folded

    def differences(self, saved: dict[str, Any]) -> list[str]:
        here = {name: _FOLDED[name][1]() if name in _FOLDED else self.facts.get(name) for name in saved}
        return [
            f"torch's {name} is {here[name]} here and {saved[name]} in the bundle"
            if isinstance(saved[name], int | str | None)
            else f"torch's {name} is not as in the bundle"
            for name in saved
            if here[name] != saved[name]
        ]


def replaced_functions() -> str | None:
    """A graph names a tensor's method, and AOTAutograd then runs whatever has that name.

    So it is when one function of `torch.nn.functional` calls another, as multi-head attention does.
    """
    members = ((name, each) for name, each in vars(torch.Tensor).items() if name not in _ONLY_FOR_SHOW)
    codes = {name: each.__code__ for name, each in members if type(each) is FunctionType and hasattr(_BASE, name)}
    codes |= {f"F.{name}": code for name, each in vars(torch.nn.functional).items() if (code := _code_of(each))}
    replaced = (f"{name} ({code_digest(code)[:8]})" for name, code in codes.items() if not is_fixed(code.co_filename))
    return ", ".join(sorted(replaced)) or None


def _code_of(function: Any) -> CodeType | None:
    while type(function) is functools.partial:
        function = function.func
    return function.__code__ if type(function) is FunctionType else None


def _function_modes() -> list[Any]:
    return [torch._C._get_function_stack_at(at) for at in range(torch._C._len_torch_function_stack())]


def has_traced_hooks() -> bool:
    """AOTAutograd puts saved-tensor hooks into a graph if they are graphs themselves."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return bool(hooks) and all(isinstance(hook, torch.fx.GraphModule) for hook in hooks)


def has_annotation() -> bool:
    return bool(torch.fx.traceback.current_meta.get("custom"))
