"""See every ATen operator that runs, below autograd and autocast, and read its schema."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

SOFTMAXES = (torch.ops.aten._softmax.default, torch.ops.aten._log_softmax.default)  # (input, dim, half_to_float)
# Views and metadata that their schemas do not mark as such.
_NO_ARITHMETIC = (torch.ops.aten._unsafe_view.default, torch.ops.aten.is_same_size.default)


class Intercept(TorchDispatchMode):
    """While it is entered, `handler(operator, args, kwargs)` runs in place of each operator."""

    supports_higher_order_operators = True

    def __init__(self, handler: Handler) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._handler = handler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(func, args, kwargs or {})


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(function, tree)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def only_relabels(operator: Any) -> bool:
    """Whether it makes a view or changes metadata, and so reads no values."""
    if not isinstance(operator, torch._ops.OpOverload):
        return False
    return operator.is_view or torch.Tag.inplace_view in operator.tags or operator in _NO_ARITHMETIC


def may_draw(operator: Any) -> bool:
    """Whether it may use a random generator."""
    return isinstance(operator, torch._ops.OpOverload) and torch.Tag.nondeterministic_seeded in operator.tags


def written_by(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that it declares that it writes."""
    if not isinstance(operator, torch._ops.OpOverload) or not operator._schema.is_mutable:
        return []
    return tensors_in(
        [
            args[at] if at < len(args) else kwargs.get(parameter.name)
            for at, parameter in enumerate(operator._schema.arguments)
            if parameter.alias_info is not None and parameter.alias_info.is_write
        ]
    )


def is_in_backward() -> bool:
    """Not while activation checkpointing runs the forward again."""
    return torch._C._current_graph_task_id() != -1 and not torch.is_grad_enabled()
