"""Put a process in the state that a cache was warmed in. Warming and serving both go through here."""

import os
import warnings
from collections.abc import Collection
from functools import cache
from pathlib import Path

from magicc.bundle.compilers import EXTENSIONS, cache_folders
from magicc.bundle.torch_cache.key_fields import write_key_fields
from magicc.bundle.torch_cache.tags import tagged_key
from magicc.dynamo.group_aliases import alias_groups
from magicc.dynamo.keys import keep_variables_out, record_key_fields, tag_keys
from magicc.dynamo.patches import Patch
from magicc.dynamo.pins import (
    build_atomically,
    cache_checkpointed_graphs,
    find_results_in_this_cache,
    key_graphs_by_their_devices,
    key_integers_by_their_symbols,
    key_triton_kernels_by_content,
    lift_recompile_limit,
    name_kernels_portably,
    pin_dynamic_sources,
)
from magicc.dynamo.portable import aliasing
from magicc.dynamo.settings import apply_setting
from magicc.trace.pins import Pins

_tagging: list[bool] = []


def use_cache_folder(folder: Path, device: str, compilers: Collection[str] = ()) -> None:
    """`compilers` are the variables of the other compilers' caches that are to be there too."""
    os.environ.update(cache_folders(folder, compilers))
    if EXTENSIONS in compilers:
        from magicc.serve.extensions import reuse_extensions

        reuse_extensions()
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    # Left to itself, Triton keeps its driver and launchers in the home folder.
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    os.environ["TRITON_CACHE_AUTOTUNING"] = "1"
    if device != "cpu":
        find_results_in_this_cache()
        cache_checkpointed_graphs()


def guard_entries(device: str, serving: bool) -> None:
    """Turn a hit that would be stale into a miss, and keep secrets out of new entries. No key changes for it."""
    if not serving:
        keep_new_entries()
    if _tagging:
        return
    _tagging.append(True)

    def tagged(key: str, facts: dict[str, str]) -> str:
        if not (folder := os.environ.get("TORCHINDUCTOR_CACHE_DIR")):  # the program has left the bundle's cache
            return key
        key, differences = tagged_key(Path(folder), key, facts)
        if differences and serving:
            warnings.warn(f"magicc compiles a graph again: {'; '.join(differences)}", RuntimeWarning, stacklevel=1)
        return key

    tag_keys(tagged, on_cpu=device == "cpu", serving=serving)
    Patch.AUTOGRAD_LOOKUP.listen(aliasing.look_up)


@cache
def keep_new_entries() -> None:
    """What this process compiles goes into a bundle: without secrets, whole, and with what explains a later miss."""
    keep_variables_out()
    build_atomically()
    record_key_fields(_keep_key_fields)


def _keep_key_fields(key: str, key_fields: dict[str, str]) -> None:
    write_key_fields(Path(os.environ["TORCHINDUCTOR_CACHE_DIR"]), key, key_fields)


def apply_pins(pins: Pins, sources: Collection[str] = ()) -> None:
    """`sources` are the digests of the files that the pins are for."""
    for name, value in pins.settings.items():
        apply_setting(name, value)
    pin_dynamic_sources(pins.dynamic, sources)
    lift_recompile_limit(pins.recompile_limit, pins.dynamic)
    if pins.portable_hosts:
        key_graphs_by_their_devices()
        key_integers_by_their_symbols()
    if pins.portable_groups:
        alias_groups()
    if pins.portable_kernels:
        name_kernels_portably()
        key_triton_kernels_by_content()
