"""`magicc warm -- COMMAND`: run the command, and bundle all that its processes compiled."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from magicc.bundle.files import CACHE
from magicc.bundle.manifest import bundle_digest, is_bundle, read_manifest
from magicc.bundle.precompiled import FrameFiles
from magicc.bundle.recorded import is_recorded
from magicc.bundle.records import Manifest
from magicc.errors import DamageError, InputError
from magicc.explain.run.bundles import Updating
from magicc.explain.run.launch import RunRequest, run
from magicc.explain.run.records import RunReport
from magicc.explain.run.tally import Announce
from magicc.prove.native import not_native_finding, summarize_regions
from magicc.report.progress import Progress
from magicc.report.records import Finding, NativeSummary, Report
from magicc.trace.outcome import Counts
from magicc.trace.tiers import FrameTier

MAX_STARTS = 3
# What makes the bundle less than the command needs. A run's advice on the program is not `warm`'s to give.
_PASSED_ON = ("unwatched-process", "hook-fault", "still-running", "violated-assumption", "recompile-limit")


@dataclass(frozen=True)
class CommandStart:
    status: int
    counts: Counts
    hits: int


@dataclass(frozen=True, kw_only=True)
class CommandWarmReport(Report):
    argv: tuple[str, ...]
    bundle: str | None  # None if nothing was published
    digest: str | None
    bundle_bytes: int
    unchanged: bool
    counts: Counts  # of all starts
    starts: tuple[CommandStart, ...]
    confirmed: bool  # the last start came from the bundle, and built nothing
    seconds: float
    frames: tuple[FrameTier, ...] = ()
    native: NativeSummary | None = None


def warm_command(
    argv: Sequence[str],
    out: Path,
    announce: Announce,
    progress: Progress,
    *,
    caches: Sequence[str] = (),
    fresh: bool = False,
    once: bool = False,
    native: bool = False,
) -> CommandWarmReport:
    """Loading a graph can need kernels that compiling it never built, so the command runs until it builds nothing."""
    started, earlier = time.monotonic(), _read(out)
    if earlier and not is_recorded(earlier) and not fresh:
        hint = "`magicc run --bundle B --update` adds to it, and --fresh replaces it"
        raise InputError("usage", f"{out} was warmed from a config", hint=hint)

    def is_earlier(manifest: Manifest) -> bool:
        return earlier is not None and bundle_digest(manifest) == bundle_digest(earlier)

    runs: list[RunReport] = []
    while not runs or (_needs_another(runs[-1]) and not once and len(runs) < MAX_STARTS):
        progress.stage("Running the command again, from the bundle" if runs else "Running the command")
        updating = Updating(tuple(caches), fresh and not runs, is_earlier)
        runs.append(run(RunRequest(tuple(argv), (out,), updating=updating), announce))
    last, updates = runs[-1], [each.update for each in runs if each.update]
    files = FrameFiles(out / CACHE)
    if native and _ended_by_itself(last) and files.count_unexported():
        progress.stage("Running the command again, to build native packages")
        # An export counts as a miss, so nothing of this run is reported but its packages.
        run(RunRequest(tuple(argv), (out,), updating=Updating(tuple(caches), builds_packages=True)), lambda news: None)
    summary = summarize_regions(files) if native else None
    unbuilt = [not_native_finding(summary)] if summary and not summary.packages else []
    manifest = _read(out) if any(update.digest for update in updates) else None
    confirmed = manifest is not None and _ended_by_itself(last) and not (last.has_repeated_work or updates[-1].files)
    notes = [f"the bundle that was there was replaced, because {each.replaced}" for each in updates if each.replaced]
    if manifest and not confirmed and (once or not _ended_by_itself(last)):
        why = "the command was stopped" if last.stopped else "the command failed" if last.status else "--once was given"
        notes.append(f"no start from the bundle was tried, since {why}; the first may still build kernels")
    return CommandWarmReport(
        command="warm",
        findings=tuple(dict.fromkeys([*_findings(runs, manifest), *unbuilt])),
        coverage=manifest.coverage if manifest else None,
        notes=tuple(dict.fromkeys([*notes, *last.notes])),
        argv=last.argv,
        bundle=str(out) if manifest else None,
        digest=bundle_digest(manifest) if manifest else None,
        bundle_bytes=sum(artifact.size for artifact in manifest.files.values()) if manifest else 0,
        unchanged=manifest is not None and is_earlier(manifest),
        counts=sum((each.counts for each in runs), Counts()),
        starts=tuple(CommandStart(each.status, each.counts, each.hits) for each in runs),
        confirmed=confirmed,
        frames=files.tiers() if manifest else (),
        native=summary,
        seconds=round(time.monotonic() - started, 2),
    )


def _read(out: Path) -> Manifest | None:
    with suppress(DamageError):
        return read_manifest(out) if is_bundle(out) else None
    return None


def _ended_by_itself(report: RunReport) -> bool:
    return not (report.status or report.stopped)


def _needs_another(report: RunReport) -> bool:
    return _ended_by_itself(report) and bool(report.update and report.update.files)


def _findings(runs: Sequence[RunReport], manifest: Manifest | None) -> list[Finding]:
    last = runs[-1]
    findings = [
        *{finding.code: finding for each in runs for finding in each.findings if finding.code in _PASSED_ON}.values()
    ]
    if last.status and not last.stopped:
        ended = f"exited with {last.status}" if last.status > 0 else f"was ended by signal {-last.status}"
        kept = "the bundle has what it compiled until then" if manifest else None
        findings.append(Finding("command-failed", f"the command {ended} in start {len(runs)}", seen=kept))
    elif last.stopped and last.unfinished:
        kept = "the bundle has the graphs that were finished" if manifest else "nothing was written or replaced"
        fix = "run it again, without --fresh, to compile only what is missing" if manifest else "run it again"
        message = f"the command was stopped while it compiled {', '.join(last.unfinished)}"
        findings.append(Finding("command-failed", message, seen=kept, fix=fix))
    if last.update and last.update.refused:
        findings.append(Finding("not-updated", "what was compiled could not be kept", because=last.update.refused))
    elif manifest is None and last.stopped:
        because = "the command was stopped before it had finished a graph"
        findings.append(Finding("no-compiled-code", "there is nothing to bundle", because=because))
    elif manifest is None:
        unseen = next((finding for finding in last.findings if finding.code == "no-compiled-code"), None)
        because = "nothing that it compiled has a disk cache"
        findings.append(unseen or Finding("no-compiled-code", "there is nothing to bundle", because=because))
    elif _ended_by_itself(last) and last.has_repeated_work and (len(runs) == MAX_STARTS or not _needs_another(last)):
        findings += [
            Finding(
                "cache-miss",
                f"every start from the bundle compiles {miss.frame or miss.region or 'something'} again",
                effect="recompile",
                because=miss.because,
                location=miss.location,
                fix=miss.fix,
            )
            for miss in last.misses
        ]
    return findings
