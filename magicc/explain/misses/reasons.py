"""Every reason for a miss, with what to do about it. docs/reference/run.md lists them, and a name never changes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    bundle: str
    cache: str | None = None  # for a plain cache folder, where that differs


_AGAIN = "it is cached from now on"

# From the root cause to its symptoms: another dtype also gives another graph. A miss takes the first that applies.
REASONS = {
    "damaged-bundle": Advice("warm or fetch the bundle again"),
    "foreign-bundle": Advice("warm a bundle here"),
    "caches-off": Advice("switch torch's caches on again"),
    "uncacheable": Advice("change or remove what torch names; until then every process compiles this graph"),
    "other-folder": Advice("stop the program from setting TORCHINDUCTOR_CACHE_DIR, or name its folder with --cache"),
    "empty-cache": Advice(
        "warm the bundle with the Inductor backend", f"{_AGAIN}; unless this is a first run, check the path"
    ),
    "missing-entry": Advice("warm the bundle again", "copy and prune a cache as a whole, as `magicc cache gc` does"),
    "damaged-entry": Advice("warm or fetch the bundle again", "`magicc cache verify` finds all the damage"),
    "version": Advice("install the versions that it was warmed with, or warm it here", "keep a cache for each version"),
    "device": Advice("serve on the device that it was warmed for, or warm it here", "keep a cache for each device"),
    "gpu-index": Advice(
        "warm again on this index too (in a config, `gpu_indices`), or give each rank one visible GPU",
        "fill the cache on each index, or give each rank one visible GPU",
    ),
    "threads": Advice(
        "leave the thread count alone, or warm again with it (in a config, `threads`)",
        "give every process the same thread count, with torch.set_num_threads",
    ),
    "setting": Advice(
        "drop the change, or warm again with it (in a config, under `settings` or `compile`)",
        "use the settings that filled the cache",
    ),
    "custom-code": Advice("warm the bundle again with this op or pass", _AGAIN),
    "grad-mode": Advice(
        "call it as it was warmed, or warm in this mode too (in a config's `modes`, `inference` is no_grad)",
        "call it in the same mode as when the cache was filled",
    ),
    "autocast": Advice(
        "use autocast as when warming: enter it inside the model, and warm again",
        "use autocast as when the cache was filled",
    ),
    "dtype": Advice("cast it before the call, or warm again with this dtype", "cast it before the call"),
    "world-size": Advice(
        "warm again at this size too (in a config, `context_parallel.sizes`)", "fill the cache at each world size"
    ),
    "process-group": Advice("create process groups in the same order as when the cache was filled"),
    "size": Advice(
        "warm with such a request too (`run --update` keeps it; in a config, widen `sizes`), or pad the request",
        "mark that size dynamic, or let `magicc warm` cover the whole range",
    ),
    "stride": Advice(
        "call .contiguous() before the call, or warm with this layout too (in a config, under `inputs`)",
        "call .contiguous() before the call",
    ),
    "request-order": Advice(
        "use the options and marks that it was warmed with, and a config's `pins: auto`; or warm with this request too",
        "mark the varying sizes dynamic from the first call, as a bundle's pins do",
    ),
    "source": Advice("warm the bundle again"),
    "guard": Advice("warm a bundle with that value too", "fill the cache with each value, or make it a tensor"),
    "graph": Advice(
        "build and call the model as when it was warmed, or warm with this too (`run --update` keeps it)",
        f"the model is new, or its source or arguments changed; {_AGAIN}",
    ),
    "new-graph": Advice("warm a bundle that has this code too", _AGAIN),
    "not-kept": Advice("keep TORCHINDUCTOR_CACHE_DIR between jobs, or ship a bundle: `magicc warm --out B -- COMMAND`"),
    "not-on-disk": Advice("none, if this is its first run; `magicc explain EARLIER_LOG THIS_LOG` says what differs"),
    "argument-names": Advice("call one function for both, or give their arguments and variables the same names"),
    "autograd-key": Advice(
        "compare grad mode, argument names and torch._functorch.config with those that it was warmed with",
        "a training graph is saved only after its backward, so run inference under no_grad; or compare argument names",
    ),
    "stack-cache": Advice("keep the model and the backend's settings as they were when warming, or warm again"),
    "missing-kernel": Advice(
        "use the compiler (CXX) that warmed it, and warm with a request that reaches this kernel",
        "copy the whole cache folder, and keep torch and the compiler at the same paths",
    ),
    "host-setup": Advice("warm again, with a config's `pins: auto`", "serve from a bundle, whose pins spare this"),
    "autotune": Advice(
        "warm again, with a request that reaches this kernel",
        "keep the .best_config files, and set TRITON_CACHE_AUTOTUNING=1 for your own kernels",
    ),
    "unknown": Advice("run with TORCH_LOGS=+torch._inductor.codecache to see torch's own account"),
}


def rank_of(reason: str) -> int:
    return list(REASONS).index(reason)


def advice_for(reason: str, in_bundle: bool) -> str:
    advice = REASONS[reason]
    return advice.bundle if in_bundle else advice.cache or advice.bundle
