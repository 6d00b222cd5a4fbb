"""Point torch.compile at a copy of a bundle's cache, in the state that it was warmed in."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from magicc.bundle.compilers import stored_caches
from magicc.bundle.copier import copy_aside
from magicc.bundle.files import CACHE
from magicc.bundle.fit import needs_of, settings_of
from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Manifest
from magicc.dynamo.pins import hide_cpu_features, lift_recompile_limit, skip_precompiled_header
from magicc.dynamo.preload import importing_compiler, spare_first_trace, take_shortcuts
from magicc.dynamo.settings import apply_setting, has_setting
from magicc.errors import MagiccError
from magicc.serve.environment import cpu_features, require_compiler
from magicc.serve.global_state import in_force
from magicc.serve.pins import apply_pins, guard_entries, use_cache_folder
from magicc.serve.precompiled import serve_frames
from magicc.serve.private import copying, private_folder

_serving: list[Manifest] = []


def serve_cache(bundle: Path, manifest: Manifest, sets_threads: bool, applies_settings: bool = True) -> None:
    """`run` applies the settings itself as the program starts, so that the program's later changes stand."""
    if manifest in _serving:
        return
    device = manifest.fingerprint.environment.device
    cache = private_folder() / CACHE
    # Inductor's pool of compile processes would only compete with a start that compiles nothing.
    with in_force(bundle, manifest, sets_threads, defaults={"TORCH_WARM_POOL": "0"}):
        take_shortcuts()
        with ThreadPoolExecutor(1) as thread, copying(bundle):
            copied = thread.submit(copy_aside, bundle, manifest, cache)
            with importing_compiler(with_triton=device != "cpu"):
                copied.result()
        if manifest.serving.compile is not None:
            require_compiler(manifest.serving.compile, device)
    use_cache_folder(cache, device, stored_caches(manifest))
    guard_entries(device, serving=True)
    serve_frames(cache)
    for name, value in manifest.serving.settings.items() if applies_settings else ():
        apply_setting(name, value)
    if needs_of(manifest).same_cpu:
        hide_cpu_features(set(cpu_features()) - set(manifest.fingerprint.environment.cpu_features))
    if manifest.files:  # or else all is yet to be built, and the header pays
        skip_precompiled_header()
    spare_first_trace()
    if pins := manifest.serving.pins:
        code = manifest.fingerprint.code
        sources = {*code.sources.values(), *code.model.values()}
        apply_pins(pins if applies_settings else replace(pins, settings={}), sources)
    if manifest.serving.compile is None:
        from magicc.serve.backends import serve_backend

        serve_backend(cache, settings_of(manifest))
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
