"""Ask torch about itself: what it has imported, and what its own counters say."""

import sys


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
