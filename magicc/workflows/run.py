"""`magicc run`: run a command as it is, serve it from a bundle, and explain each miss."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

from magicc.errors import DamageError, InputError, MagiccError
from magicc.launch.attaching import attaching
from magicc.launch.foreground import run_in_foreground
from magicc.misses.explain import Source
from magicc.records.codec import encode
from magicc.records.manifest import Manifest
from magicc.records.report import Finding
from magicc.records.run import RunReport
from magicc.records.run_events import Instructions, Notice
from magicc.records.words import plural
from magicc.store.events import EventReader
from magicc.store.files import has_native
from magicc.store.layout import require_outside_bundles
from magicc.store.leases import Lease, stamp_use
from magicc.store.manifest import is_bundle, read_manifest
from magicc.workflows.run_tally import Announce, Tally, refusal_finding

_ENTRY = "magicc.attach.observer:enter"
_WITHOUT_A_CACHE = {"eager", "aot_eager", "aot_eager_decomp_partition"}


@dataclass(frozen=True)
class Request:
    argv: tuple[str, ...]
    bundle: Path | None = None
    cache: Path | None = None
    record: Path | None = None
    record_values: bool = False
    strict: bool = False


def run(request: Request, announce: Announce) -> RunReport:
    """`announce` gets each miss and finding as soon as it is known, since a service never ends."""
    bundle, cache = (path.resolve() if path else None for path in (request.bundle, request.cache))
    with ExitStack() as stack:
        if bundle:
            stack.enter_context(Lease(bundle))
        manifest, refusal = _open_bundle(bundle) if bundle else (None, None)
        env = {**os.environ, **(manifest.serving.env if manifest else {}), **(_use_cache(cache) if cache else {})}
        folder = Path(tempfile.mkdtemp(prefix="magicc-run-")).resolve()
        events, tally = EventReader(folder), Tally(Source(bundle, manifest, cache), announce)
        # A process that outlives the command may be running from its copy of the bundle.
        stack.callback(lambda: _outliving(tally) or shutil.rmtree(folder, ignore_errors=True))
        if refusal:
            tally.add(refusal_finding(refusal))

        def follow() -> None:
            if news := events.new_events():
                tally.take(news)
            else:
                tally.settle_idle()

        instructions = _instructions(request, folder, bundle, manifest)
        status = run_in_foreground(request.argv, attaching(env, _ENTRY, json.dumps(encode(instructions))), follow)
        tally.take(events.new_events())
        tally.close()
        for finding in _gaps(tally, events.unreadable):
            tally.add(finding)
        return RunReport(
            command="run",
            findings=tuple(tally.findings),
            notes=tuple(_notes(tally, manifest)),
            argv=request.argv,
            status=status,
            strict=request.strict,
            bundle=str(request.bundle) if request.bundle else None,
            cache=str(request.cache) if request.cache else None,
            counts=tally.counts,
            hits=tally.hits,
            misses=tuple(tally.misses),
            regions=tally.regions(),
        )


def _open_bundle(bundle: Path) -> tuple[Manifest | None, Notice | None]:
    """Each process checks the bundle's files and its own environment when it first needs them."""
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


def _instructions(request: Request, folder: Path, bundle: Path | None, manifest: Manifest | None) -> Instructions:
    serving = manifest.serving if manifest else None
    return Instructions(
        folder=str(folder),
        bundle=str(bundle) if bundle else None,
        threads=serving.threads if serving else None,
        settings=serving.settings | (serving.pins.settings if serving.pins else {}) if serving else {},
        record=str(request.record.resolve()) if request.record else None,
        record_values=request.record_values,
    )


def _outliving(tally: Tally) -> list[int]:
    def is_running(pid: int) -> bool:
        try:
            return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.Error:
            return False

    return list(filter(is_running, tally.pids))


def _gaps(tally: Tally, unreadable: int) -> Iterator[Finding]:
    """What keeps a run without misses from being a clean one."""
    if not (tally.counts.traces or tally.counts.missed or tally.hits):
        because = (
            "its compiled regions ran without being traced, as with TORCHDYNAMO_DISABLE=1"
            if tally.regions()
            else "no watched process called anything that torch.compile had returned"
        )
        fix = "python -I, -E or -S, a container, or a launcher that resets PYTHONPATH hides a process"
        yield Finding("no-compiled-code", "no compiled code was seen, so nothing was checked", because=because, fix=fix)
    if unreadable:
        message = f"{plural(unreadable, 'event')} could not be read, so the counts may be too low"
        yield Finding("hook-fault", message, fix="check that the temporary folder has room")
    if running := _outliving(tally):
        message = f"process {running[0]} outlives the command, and what it does from now on is not seen"
        yield Finding("still-running", message, fix="keep the service in the foreground")


def _notes(tally: Tally, manifest: Manifest | None) -> Iterator[str]:
    if uncached := sorted(tally.backends() & _WITHOUT_A_CACHE):
        yield f"the backend {uncached[0]} has no disk cache, so its graphs are traced and never counted as compiles"
    if manifest is None:
        return
    if manifest.coverage.complete is False:
        yield "the bundle does not cover its range"
    if has_native(manifest):
        yield "the bundle's native packages were not used: only magicc.load(bundle, model) serves them"
    if manifest.config.get("guards") == "dropped" and not tally.checked_frames:
        yield "the bundle's guards are dropped, but no request could be checked against what its graphs assume"
    if missing := [
        name for name in manifest.serving.withheld if name.startswith("env.") and name[4:] not in os.environ
    ]:
        yield f"left out of the bundle as secret, and not set here: {', '.join(missing)}"
