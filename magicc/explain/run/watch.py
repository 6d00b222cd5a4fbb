"""`magicc run`: run a command as it is, serve it from a bundle, and explain each miss."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from magicc.bundle.fit import cpu_threads
from magicc.bundle.layout import require_outside_bundles
from magicc.bundle.leases import Lease, stamp_use
from magicc.bundle.manifest import is_bundle, read_manifest
from magicc.bundle.records import Manifest
from magicc.codec import encode
from magicc.errors import DamageError, InputError, MagiccError
from magicc.explain.misses.causes import ExpectedCache
from magicc.explain.run.gaps import backend_roots, gaps, notes
from magicc.explain.run.records import RunReport
from magicc.explain.run.tally import Announce, Tally, fault_finding, refusal_finding
from magicc.procs.program import attaching, run_in_foreground
from magicc.record.folder import begin_recording, finish_recording
from magicc.record.scrub import Scrubber
from magicc.trace.event_file import EventReader
from magicc.trace.events import Instructions, Notice

_ENTRY = "magicc.agent.reporter:enter"
_GRACE_SECONDS = 2


@dataclass(frozen=True)
class RunRequest:
    argv: tuple[str, ...]
    bundle: Path | None = None
    cache: Path | None = None
    record: Path | None = None
    record_values: bool = False
    strict: bool = False


def run(request: RunRequest, announce: Announce) -> RunReport:
    """Run the command. `announce` gets each step, miss and finding at once, since a service may never end."""
    started = time.time()
    bundle, cache = (path.resolve() if path else None for path in (request.bundle, request.cache))
    with Lease(bundle) if bundle else nullcontext():
        manifest, refusal = _open_bundle(bundle) if bundle else (None, None)
        env = _environment(manifest, cache)
        if request.record:
            begin_recording(request.record, request.argv, Path.cwd())
        tally = Tally(ExpectedCache(bundle, manifest, cache), announce)
        if refusal:
            tally.add(refusal_finding(refusal))
        status = _watch(request.argv, env, tally, partial(_instructions, request, bundle, manifest))
    return RunReport(
        command="run",
        findings=tuple(tally.findings),
        notes=tuple(notes(tally, manifest)),
        argv=tuple(Scrubber().command(request.argv)),
        status=status,
        strict=request.strict,
        bundle=str(request.bundle) if request.bundle else None,
        cache=str(request.cache) if request.cache else None,
        counts=tally.counts,
        hits=tally.hits,
        misses=tuple(tally.misses),
        started=started,
        causes=tally.diagnosis.causes(),
        compiles=tuple(tally.diagnosis.compiles),
        regions=tally.regions(),
        unguarded=tuple(sorted(tally.checked_frames)),
        recording=finish_recording(request.record, status) if request.record else None,
    )


def _watch(argv: Sequence[str], env: dict[str, str], tally: Tally, instruct: Callable[[Path], Instructions]) -> int:
    folder, running = Path(tempfile.mkdtemp(prefix="magicc-run-")).resolve(), []
    try:
        events = EventReader(folder)

        def follow() -> None:
            try:
                if news := events.new_events():
                    tally.take(news)
                else:
                    tally.settle_idle()
            except Exception as error:  # the command would end with this process
                tally.add(fault_finding(f"{type(error).__name__}: {error}"))

        unwatched = folder / "unwatched"
        unwatched.touch()
        attached = attaching(env, _ENTRY, json.dumps(encode(instruct(folder))), unwatched)
        status = run_in_foreground(argv, attached, follow)
        follow()
        running = _outliving(tally.pids)
        follow()
        tally.close()
        for finding in gaps(tally, events.unreadable, running, _lines(unwatched)):
            tally.add(finding)
        return status
    finally:
        if not running:  # or else it may be running from its copy of the bundle
            shutil.rmtree(folder, ignore_errors=True)


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except OSError:  # the events are gone too, and that is reported
        return []


def _environment(manifest: Manifest | None, cache: Path | None) -> dict[str, str]:
    if manifest:
        # Serving sets these two as well, but torch and Triton read them before the first compiled call.
        return {"TORCH_WARM_POOL": "0", **os.environ, "TRITON_CACHE_AUTOTUNING": "1", **manifest.serving.env}
    return {**os.environ, **(_use_cache(cache) if cache else {})}


def _open_bundle(bundle: Path) -> tuple[Manifest | None, Notice | None]:
    """Read the manifest, or say why it is refused. The command's processes check the rest of the bundle."""
    try:
        manifest = read_manifest(bundle)
    except MagiccError as error:
        if isinstance(error, InputError):
            raise
        return None, Notice("refused", error.message, "damaged" if isinstance(error, DamageError) else error.code)
    stamp_use(bundle)
    return manifest, None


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


def _instructions(request: RunRequest, bundle: Path | None, manifest: Manifest | None, folder: Path) -> Instructions:
    serving = manifest.serving if manifest else None
    return Instructions(
        folder=str(folder),
        bundle=str(bundle) if bundle else None,
        threads=cpu_threads(manifest) if manifest else None,
        settings=serving.settings | (serving.pins.settings if serving.pins else {}) if serving else {},
        backend_roots=backend_roots(manifest),
        record=str(request.record.resolve()) if request.record else None,
        record_values=request.record_values,
    )


def _outliving(pids: list[int]) -> list[int]:
    """The processes that are still running shortly after the command has ended."""
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return [process.pid for process in psutil.wait_procs(processes, _GRACE_SECONDS)[1]]
