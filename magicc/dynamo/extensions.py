"""What custom ops and custom passes put into a compiled graph. torch's keys hold only their names."""

import sys
from collections.abc import Container, Iterator
from typing import Any

import torch

from magicc.dynamo.sources import reach_digest

# These are covered by torch's hash of itself.
_BUILT_IN = (
    *("aten", "prim", "prims", "rngprims", "inductor", "inductor_prims", "profiler", "streams", "fsdp", "symm_mem"),
    *("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd", "_dtensor"),
    *("mkl", "mkldnn", "onednn", "quantized", "_quantized", "quantized_decomposed"),
)
_PASSES = (
    *("pre_grad_custom_pass", "joint_custom_pre_pass", "joint_custom_post_pass", "custom_partitioner_fn"),
    *("post_grad_custom_pre_pass", "post_grad_custom_post_pass", "_pre_fusion_custom_pass", "_post_fusion_custom_pass"),
)
_TRACED_THROUGH = ("CompositeImplicitAutograd", "Functionalize")
_AUTOGRAD = ("Autograd", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA")


def describe_passes() -> dict[str, str]:
    from torch._inductor import config
    from torch._inductor.codegen.common import custom_backend_passes

    passes = {name: getattr(config, name, None) for name in _PASSES}
    passes |= {f"for {device}": each for device, each in custom_backend_passes.items()}
    return {f"the custom pass {name}": reach_digest([each], _no_more) for name, each in passes.items() if each}


def describe_ops(module: Any, with_backward: bool) -> tuple[dict[str, str], bool]:
    """The custom ops of a graph, and whether AOTAutograd traces through code of theirs that cannot be found."""
    results: dict[str, list[str]] = {}
    ops = {}
    for node, op in _custom_calls(module):
        ops[op.name()] = op
        value = node.meta.get("example_value", node.meta.get("val"))
        results.setdefault(op.name(), []).append(_format(value))
    facts = {f"the result of the custom op {name}": "; ".join(dict.fromkeys(each)) for name, each in results.items()}
    hidden = any(map(_is_hidden, ops.values()))
    for name, op in ops.items():
        code, reaches_hidden = _code_digest(op, with_backward, shown=ops)
        hidden |= reaches_hidden
        # An op may have been a composite when it was warmed, and be opaque now.
        facts[f"the code of the custom op {name}"] = code + (" traced" if hidden else "")
    return facts, hidden


def custom_op_names(module: Any) -> list[str]:
    return list(dict.fromkeys(op.name() for _, op in _custom_calls(module)))


def describe_op(name: str, with_backward: bool) -> str | None:
    """A digest of all that a graph has built in of a custom op. None if there is no such op, or no way to tell."""
    try:
        op = torch._library.utils.lookup_op(name)
    except AttributeError:
        return None
    code, is_hidden = _code_digest(op, with_backward, shown=())
    return None if is_hidden else f"{code} {op._schema}"


def _code_digest(op: Any, with_backward: bool, shown: Container[str]) -> tuple[str, bool]:
    """Also whether some of the code cannot be found. The graph shows the results of the ops in `shown`."""
    hidden = False

    def expand(item: Any, names: set[str]) -> Iterator[Any]:
        nonlocal hidden
        if isinstance(item, torch._library.custom_ops.CustomOpDef):
            yield item._opoverload
        elif isinstance(item, torch._ops.OpOverloadPacket):
            yield from (getattr(item, overload) for overload in item.overloads())
        elif isinstance(item, torch._ops.OpOverload) and item.namespace not in _BUILT_IN:
            hidden |= _is_hidden(item)
            yield from _traced_code(item, with_backward)
            if item.name() not in shown:
                yield getattr(_registered(item).fake_impl.kernel, "func", None)
            if not shown:  # `custom_op` registers a function of torch's that calls the user's
                yield getattr(_definition(item), "_abstract_fn", None)
        # `torch.ops.space.name` in a function
        for space in sorted(names.intersection(torch.ops).difference(_BUILT_IN) if "ops" in names else ()):
            yield from (getattr(getattr(torch.ops, space), name, None) for name in sorted(names))

    return reach_digest([op], expand), hidden


def _custom_calls(module: Any) -> Iterator[tuple[Any, Any]]:
    for each in module.modules():
        for node in each.graph.nodes if isinstance(each, torch.fx.GraphModule) else ():
            # An op that mutates is the first argument of a wrapper.
            for target in (node.target, *node.args[:1]):
                if isinstance(target, torch._ops.OpOverloadPacket):
                    if target._qualified_op_name.partition("::")[0] not in _BUILT_IN:
                        yield from ((node, getattr(target, overload)) for overload in target.overloads())
                elif isinstance(target, torch._ops.OpOverload) and target.namespace not in _BUILT_IN:
                    yield node, target


def _traced_code(op: Any, with_backward: bool) -> Iterator[Any]:
    """The functions whose effect is compiled in. An op's kernel is not one: it is looked up at each call."""
    if definition := _definition(op):
        if with_backward:
            yield from (definition._backward_fn, definition._setup_context_fn)
        if definition._torch_dispatch_fns:  # a `triton_op` is traced through
            yield from (definition._init_fn, *definition._torch_dispatch_fns.values())
    for module, table in (("lowering", "lowerings"), ("decomposition", "decompositions")):
        yield getattr(sys.modules.get(f"torch._inductor.{module}"), table, {}).get(op)


def _is_hidden(op: Any) -> bool:
    """The dispatcher does not give back a function that `Library.impl` handed it."""
    keys = _TRACED_THROUGH if _definition(op) else _TRACED_THROUGH + _AUTOGRAD
    return bool(torch._C._dispatch_has_kernel(op.name())) and any(
        torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys
    )


def _definition(op: Any) -> Any:
    return torch._library.custom_ops.OPDEFS.get(op.name())


def _registered(op: Any) -> Any:
    return torch._library.simple_registry.singleton.find(op.name())


def _format(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        strides = list(value.stride()) if value.layout == torch.strided else value.layout
        return f"{value.dtype}{list(value.shape)} by {strides} on {value.device.type}".replace("torch.", "")
    return f"({', '.join(map(_format, value))})" if isinstance(value, list | tuple) else str(value)


def _no_more(item: Any, names: set[str]) -> tuple[()]:
    return ()
