"""`magicc run`: run a command as it is, serve it from a bundle, and explain each miss."""

import json
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from magicc.bundle.files import CACHE, has_native
from magicc.bundle.fit import overridden_threads
from magicc.bundle.layout import require_outside_bundles
from magicc.bundle.manifest import is_bundle
from magicc.bundle.recorded import is_recorded
from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.backends import BACKEND_CACHE
from magicc.bundle.update import Update
from magicc.codec import encode
from magicc.errors import InputError
from magicc.explain.misses.causes import ExpectedCache
from magicc.explain.run.bundles import Bundles, Updating
from magicc.explain.run.records import RunReport
from magicc.explain.run.tally import Announce, Tally, fault_finding, refusal_finding
from magicc.explain.run.tiers import frames_of, startup_of
from magicc.procs.program import attaching, run_in_foreground
from magicc.record.folder import begin_recording, finish_recording
from magicc.record.scrub import Scrubber
from magicc.report.records import Finding
from magicc.shapes.point import plural
from magicc.trace.events import EventReader, Instructions

_ENTRY = "magicc.agent.reporter:enter"
_GRACE_SECONDS = 2
_STOPS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_WITHOUT_A_CACHE = {"eager", "aot_eager", "aot_eager_decomp_partition"}
_NEVER_ASKED = "its frames were traced, but no graph reached Inductor"


@dataclass(frozen=True)
class RunRequest:
    argv: tuple[str, ...]
    bundles: tuple[Path, ...] = ()
    cache: Path | None = None
    record: Path | None = None
    record_values: bool = False
    strict: bool = False
    updating: Updating | None = None


def run(request: RunRequest, announce: Announce) -> RunReport:
    """Run the command. `announce` gets each step, miss and finding at once, since a service may never end."""
    started = time.time()
    cache = request.cache.resolve() if request.cache else None
    with ExitStack() as leases:
        bundles = Bundles(request.bundles, request.updating, leases)
        env = _use_cache(cache) if cache else {}
        if request.record:
            begin_recording(request.record, request.argv, Path.cwd())
        first = bundles.paths[0] if bundles.paths else None
        expected = ExpectedCache(first, bundles.manifests.get(first) if first else None, cache, bundles.manifests)
        tally = Tally(expected, announce)
        for refusal in bundles.refusals:
            tally.add(refusal_finding(refusal))
        status, stopped, update = _watch(request, bundles, env, tally)
    manifests: list[Manifest | None] = [*bundles.manifests.values()] or [None]
    return RunReport(
        command="run",
        findings=tuple(tally.findings),
        notes=tuple(dict.fromkeys(note for manifest in manifests for note in notes(tally, manifest))),
        argv=tuple(Scrubber().command(request.argv)),
        status=status,
        strict=request.strict,
        bundle=str(request.bundles[0]) if request.bundles else None,
        bundles=tuple(map(str, request.bundles)),
        stopped=stopped,
        update=update,
        cache=str(request.cache) if request.cache else None,
        counts=tally.counts,
        hits=tally.hits,
        misses=tuple(tally.misses),
        started=started,
        causes=tally.diagnosis.causes(),
        compiles=tuple(tally.diagnosis.compiles),
        regions=tally.regions(),
        frames=frames_of(tally.starts, tally.diagnosis.compiles),
        startup=startup_of(tally.startups.values(), tally.launched),
        unguarded=tuple(sorted(tally.checked_frames)),
        recording=finish_recording(request.record, status) if request.record else None,
    )


def _watch(request: RunRequest, bundles: Bundles, env: dict[str, str], tally: Tally) -> tuple[int, bool, Update | None]:
    """The command's status, whether it was told to stop, and what was added to the bundle."""
    shown, signals = Scrubber().command(request.argv), set[int]()
    folder, running = Path(tempfile.mkdtemp(prefix="magicc-run-")).resolve(), []
    try:
        events = EventReader(folder)

        def follow() -> None:
            try:
                if news := events.new_events():
                    tally.take(news)
                else:
                    tally.settle_idle()
                    bundles.save_meanwhile(folder, shown, len(tally.misses))
            except Exception as error:  # the command would end with this process
                tally.add(fault_finding(f"{type(error).__name__}: {error}"))

        unwatched = folder / "unwatched"
        unwatched.touch()
        instructions = json.dumps(encode(_instructions(request, bundles, folder)))
        attached = attaching(bundles.environment(folder) | env, _ENTRY, instructions, unwatched)
        tally.launched = time.time()
        status = run_in_foreground(request.argv, attached, follow, signals.add)
        follow()
        running = _outliving(tally.pids)
        follow()
        tally.close()
        for finding in gaps(tally, events.unreadable, running, _lines(unwatched)):
            tally.add(finding)
        update = bundles.save(folder, shown)
        if update and update.refused:
            tally.add(Finding("not-updated", "the bundle was left as it is", "warning", because=update.refused))
        return status, not _STOPS.isdisjoint({*signals, -status}), update
    finally:
        if not running:  # or else it may be running from its copy of the bundle
            shutil.rmtree(folder, ignore_errors=True)


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except OSError:  # the events are gone too, and that is reported
        return []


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
    return Instructions(
        folder=str(folder),
        bundles=tuple(map(str, bundles.paths)),
        updates=request.updating is not None,
        threads=bundles.threads,
        settings=bundles.settings,
        backend_roots=tuple({root: None for each in bundles.manifests.values() for root in backend_roots(each)}),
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


def gaps(tally: Tally, unreadable: int, running: Sequence[int], unwatched: Sequence[str]) -> Iterator[Finding]:
    """Findings for what went unseen. `running` outlive the command; `unwatched` says why a process had no hook."""
    if unwatched:
        message = f"{len(unwatched)} of the processes that imported torch could not be watched"
        fix = "run it with a Python and a torch that magicc supports; `magicc doctor` checks them"
        yield Finding("unwatched-process", message, because=unwatched[0], fix=fix)
    if not (tally.counts.traces or _has_graphs(tally)):
        because = (
            "its compiled regions ran without being traced, as with TORCHDYNAMO_DISABLE=1"
            if tally.regions()
            else "no watched process called anything that torch.compile had returned"
        )
        fix = "python -I, -E or -S, a container, or a launcher that resets PYTHONPATH hides a process"
        yield Finding("no-compiled-code", "no compiled code was seen, so nothing was checked", because=because, fix=fix)
    elif _is_bundle_unused(tally):
        others = sorted(tally.backends() - {"inductor"})
        because = f"the program's backend is {others[0]}, and the bundle is Inductor's" if others else _NEVER_ASKED
        fix = "compile as the config does; `fullgraph=True` shows why a frame runs in eager"
        yield Finding("unused-bundle", "the program took no graph from the bundle", because=because, fix=fix)
    if unreadable:
        message = f"{plural(unreadable, 'event')} could not be read, so the counts may be too low"
        yield Finding("hook-fault", message, fix="check that the temporary folder has room")
    if running:
        message = f"process {running[0]} outlives the command, and what it does from now on is not seen"
        yield Finding("still-running", message, fix="keep the service in the foreground")


def notes(tally: Tally, manifest: Manifest | None) -> Iterator[str]:
    if uncached := sorted(tally.backends() & _WITHOUT_A_CACHE):
        yield f"the backend {uncached[0]} has no disk cache, so its graphs are traced and never counted as compiles"
    if tally.counts.traces and not (_has_graphs(tally) or backend_roots(manifest)):
        if tally.backends() - _WITHOUT_A_CACHE - {"inductor"}:
            yield "a custom backend was used, and only the work of Inductor and Triton is counted"
        elif not uncached:
            yield f"no cache was asked: {_NEVER_ASKED}"
    if manifest is None:
        return
    if overridden := overridden_threads(manifest, os.environ):
        threads = manifest.serving.threads
        yield (
            f"the bundle was recorded with a thread count of {threads}, and this run keeps its own"
            if is_recorded(manifest)
            else overridden
        )
    if manifest.coverage.complete is False:
        yield "the bundle does not cover its range"
    if has_native(manifest):
        yield "the bundle's native packages were not used: only magicc.load(bundle, model) serves them"
    if (manifest.config.get("guards") == "dropped" or backend_roots(manifest)) and not tally.checked_frames:
        yield "the bundle's guards are dropped, but no request could be checked against what its graphs assume"
    withheld = [name for name in manifest.serving.withheld if name.startswith("env.") and name[4:] not in os.environ]
    if withheld:
        yield f"left out of the bundle as secret, and not set here: {', '.join(withheld)}"


def backend_roots(manifest: Manifest | None) -> tuple[str, ...]:
    """The folders that a bundle has for another compile backend."""
    names = (
        [name.split("/") for name in manifest.files if name.startswith(f"{CACHE}/{BACKEND_CACHE}/")] if manifest else []
    )
    return tuple(sorted({parts[2] for parts in names if parts[3:]}))


def _has_graphs(tally: Tally) -> bool:
    return bool(tally.hits or tally.counts.missed)


def _is_bundle_unused(tally: Tally) -> bool:
    """Whether the bundle was served, has graphs that magicc can watch, and none was asked for."""
    manifest = tally.source.manifest
    if manifest is None or backend_roots(manifest) or tally.has_refusal or _has_graphs(tally):
        return False
    return any(name.startswith((f"{CACHE}/fxgraph/", f"{CACHE}/aotautograd/")) for name in manifest.files)
