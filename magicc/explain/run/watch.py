"""Explain each miss of a running command, and say at its end what went unseen."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from magicc.bundle.files import CACHE, has_native
from magicc.bundle.fit import thread_note
from magicc.bundle.records import Manifest
from magicc.explain.misses.causes import ExpectedCache
from magicc.explain.run.bundles import Bundles
from magicc.explain.run.launch import UNWATCHED, RunRequest, backend_roots
from magicc.explain.run.records import RunReport
from magicc.explain.run.tally import Announce, Tally, fault_finding, refusal_finding
from magicc.explain.run.tiers import frames_of, startup_of
from magicc.record.folder import finish_recording
from magicc.record.scrub import Scrubber
from magicc.report.records import Finding
from magicc.trace.events import EventReader

_GRACE_SECONDS = 2
_WITHOUT_A_CACHE = {"eager", "aot_eager", "aot_eager_decomp_partition"}
_NEVER_ASKED = "its frames were traced, but no graph reached Inductor"


class Watch:
    """Follows the events of a command that `launch.py` has started."""

    def __init__(
        self, request: RunRequest, bundles: Bundles, folder: Path, events: EventReader, announce: Announce
    ) -> None:
        self._request, self._bundles, self._folder = request, bundles, folder
        self._argv = tuple(Scrubber().command(request.argv))
        self._events = events
        self.outliving: list[int] = []  # the processes that still run once the command has ended
        first, cache = next(iter(bundles.paths), None), request.cache and request.cache.resolve()
        manifest, is_new = bundles.manifests.get(first) if first else None, bool(request.updating and not first)
        self._tally = Tally(ExpectedCache(first, manifest, cache, bundles.manifests, is_new), announce)
        for refusal in bundles.refusals:
            self._tally.add(refusal_finding(refusal))

    def follow(self) -> None:
        tally = self._tally
        with self._noting_faults():
            if news := self._events.new_events():
                tally.take(news)
            else:
                tally.settle_idle()
                self._bundles.save_meanwhile(self._folder, self._argv, len(tally.misses))
            tally.announce_long_compile()

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the command would end with this process, or lose its status
            self._tally.add(fault_finding(f"{type(error).__name__}: {error}"))

    def finish(self, status: int, stopped: bool, launched: float) -> RunReport:
        request, tally = self._request, self._tally
        self.follow()
        self.outliving = _outliving(tally.pids)
        self.follow()
        with self._noting_faults():
            tally.close()
        for finding in gaps(tally, self._events.has_lost_events, self.outliving, _lines(self._folder / UNWATCHED)):
            tally.add(finding)
        unfinished = tally.underway.unfinished
        has_failed = bool(status and not stopped and tally.counts.graph_compiles)
        update = self._bundles.save(self._folder, self._argv, needs_graph=bool(unfinished) or has_failed)
        if update and update.refused:
            tally.add(Finding("not-updated", "the bundle was left as it is", "warning", because=update.refused))
        manifests: list[Manifest | None] = [*self._bundles.manifests.values()] or [None]
        return RunReport(
            command="run",
            findings=tuple(tally.findings),
            notes=tuple(dict.fromkeys(note for manifest in manifests for note in notes(tally, manifest))),
            argv=self._argv,
            status=status,
            strict=request.strict,
            bundle=str(request.bundles[0]) if request.bundles else None,
            bundles=tuple(map(str, request.bundles)),
            stopped=stopped,
            unfinished=unfinished,
            update=update,
            cache=str(request.cache) if request.cache else None,
            counts=tally.counts,
            hits=tally.hits,
            misses=tuple(tally.misses),
            started=launched,
            causes=tally.diagnosis.causes(),
            compiles=tuple(tally.diagnosis.compiles),
            regions=tally.regions(),
            frames=frames_of(tally.starts, tally.diagnosis.compiles),
            startup=startup_of(tally.startups.values(), launched),
            unguarded=tuple(sorted(tally.checked_frames)),
            recording=finish_recording(request.record, status) if request.record else None,
        )


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except OSError:  # the events are gone too, and that is reported
        return []


def _outliving(pids: list[int]) -> list[int]:
    """The processes that are still running shortly after the command has ended."""
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return [process.pid for process in psutil.wait_procs(processes, _GRACE_SECONDS)[1]]


def gaps(tally: Tally, has_lost_events: bool, running: Sequence[int], unwatched: Sequence[str]) -> Iterator[Finding]:
    """Findings for what went unseen. `running` outlive the command; `unwatched` says why a process had no hook."""
    if unwatched:
        message = f"{len(unwatched)} of the processes that imported torch could not be watched"
        fix = "run it with a Python and a torch that magicc supports; `magicc doctor` checks them"
        yield Finding("unwatched-process", message, because=unwatched[0], fix=fix)
    if not (tally.counts.traces or tally.starts or _has_graphs(tally)):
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
        fix = "compile as when it was warmed; `fullgraph=True` shows why a frame runs in eager"
        yield Finding("unused-bundle", "the program took no graph from the bundle", because=because, fix=fix)
    if has_lost_events:
        message = "an event could not be written or read, so the counts may be too low"
        yield Finding("hook-fault", message, fix="check that the temporary folder has room, and `ulimit -n`")
    if running:
        message = f"process {running[0]} outlives the command, and what it does from now on is not seen"
        yield Finding("still-running", message, fix="keep the service in the foreground")


def notes(tally: Tally, manifest: Manifest | None) -> Iterator[str]:
    if uncached := sorted(tally.backends() & _WITHOUT_A_CACHE):
        yield f"the backend {uncached[0]} has no disk cache, so its graphs are traced and never counted as compiles"
    if (tally.counts.traces or tally.starts) and not (_has_graphs(tally) or backend_roots(manifest)):
        if tally.backends() - _WITHOUT_A_CACHE - {"inductor"}:
            yield "a custom backend was used, and only the work of Inductor and Triton is counted"
        elif not uncached:
            yield f"no cache was asked: {_NEVER_ASKED}"
    if manifest is None:
        return
    if note := thread_note(manifest, os.environ):
        yield note
    if manifest.coverage.complete is False:
        yield "the bundle does not cover its range"
    if has_native(manifest):
        yield "the bundle's native packages are for a whole model: only magicc.load(bundle, model) serves them"
    if (manifest.config.get("guards") == "dropped" or backend_roots(manifest)) and not tally.checked_frames:
        yield "the bundle's guards are dropped, but no request could be checked against what its graphs assume"
    withheld = [name for name in manifest.serving.withheld if name.startswith("env.") and name[4:] not in os.environ]
    if withheld:
        yield f"left out of the bundle as secret, and not set here: {', '.join(withheld)}"


def _has_graphs(tally: Tally) -> bool:
    return bool(tally.hits or tally.counts.missed)


def _is_bundle_unused(tally: Tally) -> bool:
    """Whether the bundle was served, has graphs that magicc can watch, and none was asked for."""
    manifest = tally.source.manifest
    if manifest is None or backend_roots(manifest) or tally.has_refusal or _has_graphs(tally):
        return False
    return any(name.startswith((f"{CACHE}/fxgraph/", f"{CACHE}/aotautograd/")) for name in manifest.files)
