"""`magicc run`: start a command as it is, served from its bundles.

The command waits for this module's imports. All that explains and reports is imported once it is on its way.
"""

import functools
import json
import os
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from magicc.bundle.copier import FILES_WORTH_A_PROCESS
from magicc.bundle.files import CACHE
from magicc.bundle.layout import require_outside_bundles
from magicc.bundle.manifest import is_bundle
from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.backends import BACKEND_CACHE
from magicc.codec import encode
from magicc.errors import InputError
from magicc.explain.run.bundles import Bundles, Updating
from magicc.procs.program import attaching, run_in_foreground
from magicc.trace.events import EventReader, Instructions

if TYPE_CHECKING:
    from magicc.explain.run.records import RunReport
    from magicc.explain.run.tally import Announce
    from magicc.explain.run.watch import Watch

UNWATCHED = "unwatched"  # the file in which a process says why it has no hook
_ENTRY = "magicc.agent.reporter:enter"
_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


@dataclass(frozen=True)
class RunRequest:
    argv: tuple[str, ...]
    bundles: tuple[Path, ...] = ()
    cache: Path | None = None
    record: Path | None = None
    record_values: bool = False
    strict: bool = False
    updating: Updating | None = None


def run(request: RunRequest, announce: "Announce") -> "RunReport":
    """Run the command. `announce` gets each step, miss and finding at once, since a service may never end."""
    with ExitStack() as leases:
        bundles = Bundles(request.bundles, request.updating, leases)
        env = _use_cache(request.cache.resolve()) if request.cache else {}
        if request.record:
            from magicc.record.folder import begin_recording

            begin_recording(request.record, request.argv, Path.cwd())
        folder, signals = Path(tempfile.mkdtemp(prefix="magicc-run-")).resolve(), set[int]()
        events = EventReader(folder)

        @functools.cache
        def watch() -> "Watch":
            from magicc.explain.run.watch import Watch

            return Watch(request, bundles, folder, events, announce)

        try:
            (folder / UNWATCHED).touch()
            instructions = json.dumps(encode(_instructions(request, bundles, folder)))
            attached = attaching(bundles.environment(folder) | env, _ENTRY, instructions, folder / UNWATCHED)
            launched = time.time()
            status = run_in_foreground(request.argv, attached, lambda: watch().follow(), signals.add)
            return watch().finish(status, not _STOPS.isdisjoint({*signals, -status}), launched)
        finally:
            if not watch().outliving:  # or else one may be running from its copy of the bundle
                shutil.rmtree(folder, ignore_errors=True)


def backend_roots(manifest: Manifest | None) -> tuple[str, ...]:
    """The folders that a bundle has for another compile backend."""
    names = (
        [name.split("/") for name in manifest.files if name.startswith(f"{CACHE}/{BACKEND_CACHE}/")] if manifest else []
    )
    return tuple(sorted({parts[2] for parts in names if parts[3:]}))


def _use_cache(cache: Path) -> dict[str, str]:
    if is_bundle(cache):
        raise InputError("usage", f"{cache} is a bundle, which torch must not write to", hint="pass it as --bundle")
    require_outside_bundles(cache)
    if cache.exists() and not cache.is_dir():
        raise InputError("not-a-cache", f"{cache} is not a folder", hint="name a TORCHINDUCTOR_CACHE_DIR")
    cache.mkdir(parents=True, exist_ok=True)
    if not os.access(cache, os.W_OK):
        raise InputError("not-a-cache", f"{cache} is read-only", hint="torch takes locks in it; name a writable copy")
    return {"TORCHINDUCTOR_CACHE_DIR": str(cache)}


def _instructions(request: RunRequest, bundles: Bundles, folder: Path) -> Instructions:
    manifests = list(bundles.manifests.values())
    is_alone = len(manifests) == len(bundles.paths) == 1 and not request.updating  # a refused copy is then never read
    return Instructions(
        folder=str(folder),
        bundles=tuple(map(str, bundles.paths)),
        updates=request.updating is not None,
        builds_packages=bool(request.updating and request.updating.builds_packages),
        copies_early=is_alone and len(manifests[0].files) >= FILES_WORTH_A_PROCESS,
        threads=bundles.threads,
        settings=bundles.settings,
        backend_roots=tuple({root: None for each in bundles.manifests.values() for root in backend_roots(each)}),
        record=str(request.record.resolve()) if request.record else None,
        record_values=request.record_values,
    )
