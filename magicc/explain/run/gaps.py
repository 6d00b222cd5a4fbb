"""Report what `magicc run` did not see or check, so that a run without misses is not mistaken for a clean one."""

import os
from collections.abc import Iterator, Sequence

from magicc.bundle.files import CACHE, has_native
from magicc.bundle.fit import overridden_threads
from magicc.bundle.recorded import is_recorded
from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.backends import BACKEND_CACHE
from magicc.explain.run.tally import Tally
from magicc.report.records import Finding
from magicc.shapes.words import plural

_WITHOUT_A_CACHE = {"eager", "aot_eager", "aot_eager_decomp_partition"}
_NEVER_ASKED = "its frames were traced, but no graph reached Inductor"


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
