"""Open a bundle and serve a model from it. Each way of serving is imported only if it is used."""

import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from magicc.bundle.files import has_native
from magicc.bundle.leases import Lease, stamp_use
from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Manifest
from magicc.errors import DamageError, InputError, MagiccError
from magicc.serve.fit import require_model
from magicc.serve.stand_in import stand_in

_lock = threading.Lock()
_leases: dict[Path, Lease] = {}  # held until the process ends


def open_bundle(bundle: Path, model: Any, on_mismatch: str, native: bool, strict: bool) -> Any:
    served = _open_or_compile(bundle, model, on_mismatch, native, strict)
    if not native:
        from magicc.serve.precompiled import serve_no_higher_than

        serve_no_higher_than("precompiled")
    return model if served is model else stand_in(model, served)


def _open_or_compile(bundle: Path, model: Any, on_mismatch: str, native: bool, strict: bool) -> Any:
    if on_mismatch not in ("raise", "compile"):
        raise InputError("usage", f"on_mismatch is {on_mismatch!r}", hint='pass "raise" or "compile"')
    with _lock:
        try:
            return _open(bundle, model, native, strict)
        except MagiccError as error:
            if on_mismatch == "raise" or error.code == "usage":
                raise
            warnings.warn(f"magicc compiles from scratch: {error}", RuntimeWarning, stacklevel=4)
        from magicc.serve.cached import apply_what_fits

        return _compiled(model, apply_what_fits(bundle))


def _open(bundle: Path, model: Any, native: bool, strict: bool) -> Any:
    while True:
        lease = Lease(bundle)
        try:
            manifest = read_manifest(bundle)
            require_model(bundle, manifest, model)
            served = _serve(bundle, manifest, model, native and _has_native_for(manifest, model), strict)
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
        return served


def _has_native_for(manifest: Manifest, model: Any) -> bool:
    """Packages are built for the bundle's first GPU index. On its others, the cached tier serves."""
    if model is None or not has_native(manifest):
        return False
    weight = next(model.parameters(), None) if isinstance(model, torch.nn.Module) else None
    return weight is None or str(weight.device) not in manifest.devices[1:]


def _serve(bundle: Path, manifest: Manifest, model: Any, native: bool, strict: bool) -> Any:
    if native:
        from magicc.serve.native.serve import serve_native

        place = bundle.resolve()  # the working folder may change before the fallback is needed
        return serve_native(bundle, manifest, model, None if strict else lambda: _fallback(place, manifest, model))
    if strict:
        raise InputError(
            "usage", "strict=True needs a model and a bundle with native graphs", hint="warm the bundle with --native"
        )
    from magicc.serve.cached import serve_cache

    serve_cache(bundle, manifest, sets_threads=True)
    return _compiled(model, manifest)


def _fallback(bundle: Path, manifest: Manifest, model: Any) -> tuple[Callable[..., Any], str]:
    from magicc.serve.cached import serve_cache

    with _lock:
        try:
            serve_cache(bundle, manifest, sets_threads=False)
        except MagiccError as error:
            return model, f"in eager ({error.message})"
    return _compiled(model, manifest), "through torch.compile and the bundle's cache"


def _compiled(model: Any, manifest: Manifest | None) -> Any:
    options = manifest.serving.compile if manifest else {}
    if model is not None and manifest and manifest.serving.pins:
        from magicc.dynamo.pins import pin_to_model

        pin_to_model(manifest.serving.pins.dynamic, model)
    return model if model is None or options is None else torch.compile(model, **options)
