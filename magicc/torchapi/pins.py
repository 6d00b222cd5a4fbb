"""The pins that no torch setting can express."""

import dataclasses
import sysconfig
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch

from magicc.records.codec import digest
from magicc.torchapi.hooks import Around, find, wrap
from magicc.torchapi.keys import AUTOGRAD_KEY
from magicc.torchapi.settings import apply_setting, read_setting

AUTOMATIC_DYNAMIC = "torch._dynamo.variables.builder:process_automatic_dynamic"
KERNEL_HASH = "torch._inductor.codecache:get_hash"
GET_KERNEL = "torch._higher_order_ops.triton_kernel_wrap:kernel_side_table.get_kernel"
GET_CONSTANTS = "torch._higher_order_ops.triton_kernel_wrap:kernel_side_table.get_constant_args"
KERNEL_SOURCE = "torch._inductor.codegen.wrapper:user_defined_triton_kernel_transitive_closure_source_code"
EVERY_FRAME = "*"

_dynamic_sources: dict[str, set[str]] = {}


def lift_recompile_limit(graphs: int) -> None:
    for name in ("recompile_limit", "accumulated_recompile_limit"):
        setting = f"torch._dynamo.config.{name}"
        apply_setting(setting, max(graphs, read_setting(setting)))


def pin_dynamic_sources(sources: Mapping[str, Sequence[str]]) -> None:
    """In these frames, make exactly these sources dynamic, whatever calls came before.

    `torch.compiler.config.dynamic_sources` cannot do this: it names no frame, 2.11 takes only whole tensors, and
    earlier calls still make other sizes and strides dynamic.
    """
    for frame, names in sources.items():
        _dynamic_sources.setdefault(frame, set()).update(names)
    _forget_history()


@cache
def _forget_history() -> None:
    from torch._dynamo.pgo import auto_dynamic

    def decide(original: Around, tx: Any, name: str, entry: Any, **options: Any) -> Any:
        frame = tx.output.traced_code[0].co_qualname
        pinned = _dynamic_sources.get(frame, _dynamic_sources.get(EVERY_FRAME))
        if pinned is None:
            return original(tx, name, entry, **options)
        if not isinstance(entry.size, tuple):
            return dataclasses.replace(entry, scalar=auto_dynamic) if name in pinned else entry

        def mark(method: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(
                auto_dynamic if isinstance(value, int) and f"{name}.{method}()[{dim}]" in pinned else value
                for dim, value in enumerate(values)
            )

        return dataclasses.replace(entry, size=mark("size", entry.size), stride=mark("stride", entry.stride))

    wrap(AUTOMATIC_DYNAMIC, decide)


@cache
def name_kernels_portably() -> None:
    """A C++ kernel's name hashes its compiler command, with the folders of torch and Python. Leave those out."""
    root = Path(torch.__file__).parent
    folders = {
        str(root): "<torch>",
        str(root.resolve()): "<torch>",
        sysconfig.get_path("include"): "<python headers>",
        sysconfig.get_path("include", scheme="posix_prefix"): "<python headers>",
        sysconfig.get_config_var("LIBDIR") or "<python libraries>": "<python libraries>",
    }
    longest_first = sorted(folders, key=len, reverse=True)

    def get_hash(original: Around, content: Any, extra: str = "", *args: Any, **kwargs: Any) -> Any:
        for folder in longest_first:
            extra = extra.replace(folder, folders[folder])
        return original(content, extra, *args, **kwargs)

    wrap(KERNEL_HASH, get_hash)


@cache
def key_triton_kernels_by_content() -> None:
    """A graph names a user's Triton kernel and its constants by their places in a table of the process.

    So AOTAutograd's key depends on what was traced before, and not on the kernel.
    """

    def key(original: Around, module: Any, *args: Any, **kwargs: Any) -> Any:
        graphs = [each for each in getattr(module, "gm", module).modules() if isinstance(each, torch.fx.GraphModule)]
        launches = {node: node.kwargs for each in graphs for node in each.graph.nodes if "kernel_idx" in node.kwargs}
        for node, given in launches.items():
            node.kwargs = {**given, "kernel_idx": _kernel_digest(given), "constant_args_idx": 0}
        try:
            for each in graphs if launches else ():
                each.recompile()
            return original(module, *args, **kwargs)
        finally:
            for node, given in launches.items():
                node.kwargs = given
            for each in graphs if launches else ():
                each.recompile()

    wrap(AUTOGRAD_KEY, key)


def _kernel_digest(launch: Mapping[str, Any]) -> str:
    kernel = getattr(*find(GET_KERNEL))(launch["kernel_idx"])
    choices = sorted(str(choice) for choice in getattr(kernel, "configs", ()))
    source = getattr(*find(KERNEL_SOURCE))(kernel.fn if choices else kernel)
    return digest([source, choices, repr(getattr(*find(GET_CONSTANTS))(launch["constant_args_idx"]))])
