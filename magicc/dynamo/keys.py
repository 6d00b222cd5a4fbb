"""Add to torch's cache keys what they leave out, and keep the environment out of its entries."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from magicc.dynamo.extensions import describe_ops, describe_passes
from magicc.dynamo.patches import Around, Patch


def tag_keys(tagged: Callable[[str, dict[str, str]], str], on_cpu: bool, serving: bool) -> None:
    """From now on, `tagged(key, facts)` replaces each key.

    The facts are read when the key is, so it does not matter when an op or a pass was registered.
    """

    def autograd_key(original: Around, module: Any, *args: Any, **kwargs: Any) -> Any:
        from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache

        graph = getattr(module, "gm", module)
        ops, hidden = describe_ops(graph, torch.is_grad_enabled())
        if hidden and serving:
            # Tracing again puts the op's real body into the graph, which Inductor's cache then looks up.
            raise BypassAOTAutogradCache("a custom op has a body or a backward that no key covers")
        key, lines = original(module, *args, **kwargs)
        return tagged(key, _state(on_cpu) | _autocast(graph) | ops), lines

    def graph_key(original: Around, module: Any, *args: Any, **kwargs: Any) -> Any:
        key, lines = original(module, *args, **kwargs)
        return tagged(key, _state(on_cpu) | describe_ops(module, with_backward=False)[0]), lines

    Patch.AUTOGRAD_KEY.listen(autograd_key)
    Patch.GRAPH_KEY.listen(graph_key)


@cache
def keep_variables_out() -> None:
    """Keep TORCH and TRITON variables out of the repro script in each entry. The key does not change."""
    Patch.VARIABLES_TEXT.listen(lambda *args, **kwargs: "import os\n")


def _state(on_cpu: bool) -> dict[str, str]:
    """torch 2.13 has the dtype and the thread count in its keys, and 2.11 has not."""
    facts = {"the default dtype": str(torch.get_default_dtype()), **describe_passes()}
    if on_cpu:
        facts["the thread count"] = str(torch.get_num_threads())
        facts["the CPU's instruction set"] = torch.backends.cpu.get_cpu_capability()
    return facts


def _autocast(graph: Any) -> dict[str, str]:
    # A block that names no dtype takes the thread's.
    enters = "_enter_autocast" in getattr(graph, "code", "")
    devices = [device for device in ("cpu", "cuda") if enters or torch.is_autocast_enabled(device)]
    return {f"the autocast dtype on {device}": str(torch.get_autocast_dtype(device)) for device in devices}
