"""The private tables of `nn.Module`. None of this imports the compiler."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn

_Function = TypeVar("_Function", bound=Callable[..., Any])

is_autocast_on: Callable[[], bool] = torch._C._is_any_autocast_enabled
is_transformed: Callable[[], bool] = torch._C._are_functorch_transforms_active  # by vmap, grad and the like


def layout_check(tensors: list[torch.Tensor]) -> Callable[..., bool]:
    """Tells in one C++ call whether tensors still have these types, dtypes, devices, sizes and strides."""
    plain = all(tensor.layout == torch.strided and not tensor.is_nested for tensor in tensors)
    if not plain:
        return lambda *_: False
    return torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check


def member_tables(layer: nn.Module) -> tuple[dict[str, Any], ...]:
    """A layer's own tables of submodules, parameters and buffers."""
    return layer._modules, layer._parameters, layer._buffers


def is_under_dispatch_mode() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def own_attributes(tensor: torch.Tensor) -> list[str]:
    """Those that a program has set on the tensor, less Dynamo's marks."""
    return [name for name in vars(tensor) if "_dynamo_" not in name and name != "_specialize_on"]


def forward_hook_tables(layer: nn.Module | None) -> tuple[dict[int, Any], ...]:
    """The layer's, or with None the global ones."""
    if layer is None:
        return nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks
    return layer._forward_hooks, layer._forward_pre_hooks


def never_traced(function: _Function) -> _Function:
    """As `torch.compiler.disable`, which would import Dynamo."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    vars(function)["_torchdynamo_disable"] = True
    return function
