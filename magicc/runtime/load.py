"""`magicc.load`: serve a model from a bundle."""

import atexit
import os
import shutil
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch

from magicc.errors import CannotRunError, DamageError, InputError, MagiccError
from magicc.records.manifest import Manifest
from magicc.runtime.environment import require_compiler
from magicc.runtime.fit import require_environment, require_model
from magicc.runtime.pins import apply_pins, guard_entries, use_cache_folder
from magicc.store.files import copy_cache
from magicc.store.leases import Lease, stamp_use
from magicc.store.manifest import read_manifest
from magicc.torchapi.builds import skip_precompiled_header
from magicc.torchapi.pins import lift_recompile_limit
from magicc.torchapi.preload import importing_compiler
from magicc.torchapi.settings import apply_setting, has_setting

_lock = threading.Lock()
_serving: list[Manifest] = []
_leases: dict[Path, Lease] = {}  # held until the process ends


def load(
    bundle: str | os.PathLike[str], model: Any = None, *, on_mismatch: Literal["raise", "compile"] = "raise"
) -> Any:
    """Make this process start from `bundle`, and return `model` compiled as the bundle's config says.

    Without a model it returns None, for code that calls `torch.compile` itself. Call it before the first compile.
    A bundle that is damaged, or was built for another environment or from other source, is never served: that
    raises `MagiccError`, or with `on_mismatch="compile"` warns and compiles from scratch.
    """
    if on_mismatch not in ("raise", "compile"):
        raise InputError("usage", f"on_mismatch is {on_mismatch!r}", hint='pass "raise" or "compile"')
    manifest: Manifest | None
    with _lock:
        try:
            manifest = _open(Path(bundle), model)
        except MagiccError as error:
            if on_mismatch == "raise":
                raise
            warnings.warn(f"magicc compiles from scratch: {error}", RuntimeWarning, stacklevel=2)
            manifest = _apply_what_fits(Path(bundle))
    options = manifest.serving.compile if manifest else {}
    return model if model is None or options is None else torch.compile(model, **options)


def _open(bundle: Path, model: Any) -> Manifest:
    while True:
        lease = Lease(bundle)
        try:
            manifest = read_manifest(bundle)
            require_model(bundle, manifest, model)
            if manifest not in _serving:
                _serve(bundle, manifest)
        except MagiccError as error:
            # `warm` or `pull` may have put another bundle there while this one was being read.
            replaced = isinstance(error, DamageError) and lease.outdated
            lease.release()
            if replaced:
                continue
            raise
        if earlier := _leases.get(bundle.resolve()):
            earlier.release()
        _leases[bundle.resolve()] = lease
        stamp_use(bundle)
        return manifest


def _serve(bundle: Path, manifest: Manifest) -> None:
    device = manifest.recipe.environment.device
    # Inductor reads some of these when it is imported, and checking the environment may import it.
    os.environ.update(manifest.serving.env)
    require_environment(bundle, manifest, _conflicts(manifest))
    # Inductor's pool of compile processes would only compete with a start that compiles nothing.
    os.environ.setdefault("TORCH_WARM_POOL", "0")
    with ThreadPoolExecutor(1) as thread:
        copied = thread.submit(_copy, bundle, manifest)
        with importing_compiler(with_triton=device != "cpu"):
            copied.result()
    use_cache_folder(_private_cache(), device)
    guard_entries(device, serving=True)
    if manifest.serving.compile is not None:
        require_compiler(manifest.serving.compile, device)
    for name, value in manifest.serving.settings.items():
        apply_setting(name, value)
    if not _serving:
        torch.set_num_threads(manifest.serving.threads)
    skip_precompiled_header()
    if manifest.serving.pins:
        apply_pins(manifest.serving.pins)
    if manifest.coverage.complete is False:
        warnings.warn(f"{bundle} does not cover its range: some requests will compile", RuntimeWarning, 4)
    _serving.append(manifest)


def _copy(bundle: Path, manifest: Manifest) -> None:
    try:
        copy_cache(bundle, manifest, _private_cache())
    except OSError as error:
        raise CannotRunError(
            "no-room", f"{bundle} cannot be copied for this process: {error}", hint="free some space, or set TMPDIR"
        ) from None


def _apply_what_fits(bundle: Path) -> Manifest | None:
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


@cache
def _private_cache() -> Path:
    """torch writes locks and new entries into its cache, so it gets a copy that ends with the process."""
    folder, owner = Path(tempfile.mkdtemp(prefix="magicc-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return folder
