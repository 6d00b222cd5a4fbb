"""Point torch.compile at a copy of a bundle's cache, in the state that it was warmed in."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from magicc.bundle.copier import copy_aside
from magicc.bundle.files import CACHE
from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Manifest
from magicc.dynamo.builds import skip_precompiled_header
from magicc.dynamo.pins import lift_recompile_limit
from magicc.dynamo.preload import importing_compiler, spare_first_trace
from magicc.dynamo.settings import apply_setting, has_setting
from magicc.dynamo.shortcuts import take_shortcuts
from magicc.errors import MagiccError
from magicc.serve.environment import require_compiler
from magicc.serve.fit import require_environment
from magicc.serve.pins import apply_pins, guard_entries, use_cache_folder
from magicc.serve.private import copying, private_folder

_serving: list[Manifest] = []


def serve_cache(bundle: Path, manifest: Manifest, sets_threads: bool, applies_settings: bool = True) -> None:
    """`run` applies the settings itself as the program starts, so that the program's later changes stand."""
    if manifest in _serving:
        return
    device = manifest.recipe.environment.device
    # Inductor reads some of these when it is imported, and checking the environment may import it.
    os.environ.update(manifest.serving.env)
    require_environment(bundle, manifest, _conflicts(manifest))
    # Inductor's pool of compile processes would only compete with a start that compiles nothing.
    os.environ.setdefault("TORCH_WARM_POOL", "0")
    take_shortcuts()
    cache = private_folder() / CACHE
    with ThreadPoolExecutor(1) as thread, copying(bundle):
        copied = thread.submit(copy_aside, bundle, manifest, cache)
        with importing_compiler(with_triton=device != "cpu"):
            copied.result()
    use_cache_folder(cache, device)
    guard_entries(device, serving=True)
    if manifest.serving.compile is not None:
        require_compiler(manifest.serving.compile, device)
    for name, value in manifest.serving.settings.items() if applies_settings else ():
        apply_setting(name, value)
    if sets_threads:
        torch.set_num_threads(manifest.serving.threads)
    skip_precompiled_header()
    spare_first_trace()
    if pins := manifest.serving.pins:
        apply_pins(pins if applies_settings else replace(pins, settings={}))
    if manifest.serving.compile is None:
        from magicc.serve.backends import serve_backend

        serve_backend(cache, _global_state(manifest))
    if manifest.coverage.complete is False:
        warnings.warn(f"{bundle} does not cover its range: some requests will compile", RuntimeWarning, 6)
    _serving.append(manifest)


def apply_what_fits(bundle: Path) -> Manifest | None:
    """Without the bundle's graphs, the model still needs its settings and room for as many graphs."""
    try:
        manifest = read_manifest(bundle)
    except MagiccError:
        return None
    for name, value in manifest.serving.settings.items():
        if has_setting(name):
            apply_setting(name, value)
    if manifest.serving.pins:
        lift_recompile_limit(manifest.serving.pins.recompile_limit)
    return manifest


def _conflicts(manifest: Manifest) -> list[str]:
    """Settings are global, so two bundles in one process must agree on them."""
    mine = _global_state(manifest)
    return [
        f"{name} is {mine.get(name, 'unset')} in it and {theirs.get(name, 'unset')} in a bundle already loaded"
        for theirs in map(_global_state, _serving)
        for name in sorted(mine.keys() | theirs.keys())
        if mine.get(name) != theirs.get(name)
    ]


def _global_state(manifest: Manifest) -> dict[str, Any]:
    pins = manifest.serving.pins
    return {
        "threads": manifest.serving.threads,
        **manifest.serving.settings,
        **(pins.settings if pins else {}),
    }
