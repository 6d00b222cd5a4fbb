"""Ask torch about itself: which hooks it has, and what its own counters say."""

import sys


def cache_counters() -> tuple[int, int, int]:
    """Graphs traced, cache hits and cache misses so far. Unlike the meter, this needs no hook in place first."""
    if "torch._dynamo" not in sys.modules:
        return 0, 0, 0
    from torch._dynamo.utils import counters

    autograd, inductor = counters["aot_autograd"], counters["inductor"]
    hits = max(autograd["autograd_cache_hit"], inductor["fxgraph_cache_hit"])
    misses = max(autograd["autograd_cache_miss"], inductor["fxgraph_cache_miss"] + inductor["fxgraph_cache_bypass"])
    return counters["stats"]["unique_graphs"], hits, misses


def compiler_imports() -> tuple[str, ...]:
    """The slow imports of a start that this process has already paid for."""
    return tuple(name for name in ("torch._dynamo", "torch._inductor", "triton") if name in sys.modules)
