"""`magicc warm --ray`: for each kind of node, a task for each shard, and then one that joins them.

The joining task is an ordinary `warm` that starts from the shards. It proves the cover and compiles what is missing,
so a shard that is lost for good costs only time. This process never imports torch or the model.
"""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.archive import Limits, read_archive
from magicc.bundle.leases import stamp_use
from magicc.bundle.manifest import bundle_digest
from magicc.bundle.records import Shard
from magicc.bundle.remote.ship import pack
from magicc.bundle.remote.warm import Remote, RemoteVisit
from magicc.bundle.staging import receiving, require_replaceable
from magicc.cluster.ray.client import (
    Cluster,
    Lost,
    NodeKind,
    RayNode,
    Surveyed,
    Task,
    able_nodes,
    connect,
    device_for,
    kinds_of,
)
from magicc.cluster.ray.jobs import NODE_MODULE, Done, run_all, ship, task
from magicc.cluster.records import FleetReport, KindSummary, NodeJob, WarmOrder
from magicc.config.records import Config
from magicc.errors import CannotRunError
from magicc.procs.process import new_log
from magicc.procs.worker import refused
from magicc.prove.resume import examine
from magicc.prove.session import Options, searchable
from magicc.prove.warm import NOT_WRITTEN, default_place, would_lose_cover
from magicc.report.progress import Progress
from magicc.trace.outcome import Counts

BUSY_SECONDS = 60


@dataclass(frozen=True)
class _ClusterBuild:
    kind: NodeKind
    out: Path
    job: NodeJob
    seeds: list[bytes]
    visit: RemoteVisit | None
    scratch: Path


def warm_ray(
    config: Config, order: WarmOrder, out: Path | None, address: str, remote: Remote | None, options: Options
) -> FleetReport:
    started, log, progress, out = time.monotonic(), new_log(), options.progress, out or default_place(config)
    searchable(config)  # a mistake in the range needs no cluster to show
    shipment, job, notes = ship(config, order)
    progress.stage("Joining the cluster")
    with (
        tempfile.TemporaryDirectory(prefix="magicc-") as scratch,
        connect(address, NODE_MODULE, shipment, log) as cluster,
    ):
        kinds, more_notes = _survey(cluster, config, progress, log)
        builds = []
        for kind in kinds:
            place = out if len(kinds) == 1 else out.resolve().with_name(f"{out.resolve().name}-{kind.name}")
            sized = replace(job, jobs=options.jobs, cpus=kind.cpus)
            builds.append(_prepare(kind, place, sized, order, remote, Path(tempfile.mkdtemp(dir=scratch))))
        shards = [
            (build, index) for build in builds for index in range(1, build.kind.shards + 1) if build.kind.shards > 1
        ]
        parts = run_all(cluster, "Compiling shards", [_shard_task(*each) for each in shards], progress, log)
        own = [[part for (of, _), part in zip(shards, parts, strict=True) if of is build] for build in builds]
        joins = [_join_task(*each) for each in zip(builds, own, strict=True)]
        wholes = run_all(cluster, "Joining the shards", joins, progress, log)
        # Every kind's bundle is kept before one kind's failure ends the command.
        ended = sorted(zip(builds, own, wholes, strict=True), key=lambda each: not _report_in(each[2]))
        reports = [_receive(*each, log) for each in ended]
    return _together(reports, [*notes, *more_notes], log, time.monotonic() - started)


def _survey(cluster: Cluster, config: Config, progress: Progress, log: Path) -> tuple[list[NodeKind], list[str]]:
    device, gpus = device_for(config, cluster.nodes())
    nodes, unusable = _free_nodes(cluster, able_nodes(config, cluster.nodes(), gpus), gpus, progress)
    tasks = [(node.address, task(NodeJob(None, device), [node], 0, gpus)) for node in nodes]
    surveyed = []
    for node, result in zip(nodes, run_all(cluster, "Asking each node what it is", tasks, progress, log), strict=True):
        if isinstance(result, Lost):
            unusable.append(f"the node at {node.address} was left out: {result.why}")
        elif (found := result.answer.environment) and bool(found.gpu) == bool(gpus):
            surveyed.append(Surveyed(node, found, result.answer.cores))
        else:
            why = result.answer.refusal.message if result.answer.refusal else f"its torch sees no {device}"
            unusable.append(f"the node at {node.address} was left out: {why}")
    if not surveyed:
        hint = "nodes need torch, the model's libraries and magicc's dependencies: install its wheel on each"
        raise CannotRunError("no-cluster", "no node of the cluster can compile", context=unusable, hint=hint)
    kinds, notes = kinds_of(config, surveyed, gpus)
    return kinds, [*unusable, *notes]


def _free_nodes(
    cluster: Cluster, able: Sequence[RayNode], gpus: int, progress: Progress
) -> tuple[list[RayNode], list[str]]:
    """Those with room for a task, and a note for each of the others. Ray's counts lag, so it asks for a while."""
    for waited in range(BUSY_SECONDS + 1):
        free = {node.id: node for node in cluster.free() if node.cpus >= 1 and node.gpus >= gpus}
        held = "GPUs or CPUs" if gpus else "CPUs"
        busy = [
            f"the node at {node.address} was left out: its {held} are in use" for node in able if node.id not in free
        ]
        if len(busy) < len(able):
            return [free[node.id] for node in able if node.id in free], busy
        if not waited:
            progress.stage("Waiting for a free node")
        time.sleep(waited < BUSY_SECONDS)
    hint = "`ray status` shows what holds them; run this again when a node is free"
    raise CannotRunError("cluster-busy", "every node that could compile is busy", context=busy, hint=hint)


def _prepare(
    kind: NodeKind, out: Path, job: NodeJob, order: WarmOrder, remote: Remote | None, scratch: Path
) -> _ClusterBuild:
    require_replaceable(out)
    visit = RemoteVisit(remote, order, scratch) if remote else None
    earlier = [out] if examine(out).sound and not order.fresh else []
    seeds = []
    for bundle in (*earlier, *(visit.pull(kind.environment, kind.threads) if visit else [])):
        pack(bundle, scratch / "seed")
        seeds.append((scratch / "seed").read_bytes())
    assert job.order is not None
    threads = [] if kind.gpus else [f"threads={kind.threads}"]
    pinned = replace(job.order, overrides=(*job.order.overrides, *threads))
    return _ClusterBuild(kind, out, replace(job, order=pinned, for_remote=bool(remote)), seeds, visit, scratch)


def _shard_task(build: _ClusterBuild, index: int) -> tuple[str, Task]:
    kind, shard = build.kind, Shard(index, build.kind.shards)
    assert build.job.order is not None
    job = replace(build.job, order=replace(build.job.order, shard=shard, native=False))
    return f"{kind.name}, shard {shard}", task(job, kind.nodes, kind.cpus, kind.gpus, build.seeds)


def _join_task(build: _ClusterBuild, parts: Sequence[Done | Lost]) -> tuple[str, Task]:
    kind, archives = build.kind, [part.archive for part in parts if isinstance(part, Done) and part.archive]
    return kind.name, task(build.job, kind.nodes, kind.cpus, kind.gpus, [*build.seeds, *archives])


def _report_in(result: Done | Lost) -> FleetReport | None:
    return None if isinstance(result, Lost) else result.answer.report


def _receive(build: _ClusterBuild, parts: Sequence[Done | Lost], whole: Done | Lost, log: Path) -> FleetReport:
    kind = build.kind
    if isinstance(whole, Lost):
        raise CannotRunError("worker-lost", f"the bundle for {kind.name} was lost: {whole.why}", hint=f"see {log}")
    if whole.answer.refusal:
        raise refused(whole.answer.refusal)
    assert whole.answer.report is not None
    report, built = whole.answer.report, [each for part in parts if (each := _report_in(part))]
    notes = [f"a shard was lost, and the joining task did its work: {p.why}" for p in parts if isinstance(p, Lost)]
    # The joining task knows only its own scratch folder, and counts the shards' points as reused.
    notes += [note for each in built[:1] for note in each.notes if "changed" in note]
    notes += [note for note in report.notes if not note.startswith(NOT_WRITTEN)]
    is_written = whole.archive is not None and _put_in_place(build, whole.archive, report)
    if not is_written:
        notes.append(f"{NOT_WRITTEN} to {build.out}")
    counts = sum((each.counts for each in built), report.counts)
    report = replace(
        report,
        bundle=str(build.out) if is_written else None,
        digest=report.digest if is_written else None,
        notes=tuple(dict.fromkeys(notes)),
        counts=counts,
        jobs=sum(each.jobs for each in built) or report.jobs,
        reused=min(each.reused for each in [*built, report]),
        validation=report.validation and replace(report.validation, bundle=str(build.out), log=str(log)),
    )
    report = build.visit.push(report) if build.visit else report
    summary = KindSummary(
        kind.name, kind.environment, len(kind.nodes), len(parts) + 1, report.bundle, report.coverage, report.remote
    )
    return replace(report, kinds=(summary,))


def _put_in_place(build: _ClusterBuild, archive: bytes, report: FleetReport) -> bool:
    earlier = examine(build.out).sound
    if would_lose_cover(earlier, report.coverage):
        return False
    if not (earlier and bundle_digest(earlier) == report.digest):
        (file := build.scratch / "whole").write_bytes(archive)
        with receiving(build.out) as folder:
            read_archive(file, f"the bundle for {build.kind.name}", folder, Limits(), lambda manifest: None)
    stamp_use(build.out)
    return True


def _together(reports: Sequence[FleetReport], notes: Sequence[str], log: Path, seconds: float) -> FleetReport:
    """Combine the reports of all kinds of node. The result has the worst of their coverages."""

    def named(report: FleetReport, text: str) -> str:
        return f"on {report.kinds[0].name}, {text}" if len(reports) > 1 else text

    coverages = [report.coverage for report in reports if report.coverage]
    return replace(
        reports[0],
        findings=tuple(replace(f, message=named(each, f.message)) for each in reports for f in each.findings),
        accepted=tuple(accepted for each in reports for accepted in each.accepted),
        coverage=min(coverages, key=lambda coverage: [False, None, True].index(coverage.complete)),
        notes=(*notes, *(named(report, note) for report in reports for note in report.notes)),
        counts=sum((report.counts for report in reports), Counts()),
        unchanged=all(report.unchanged for report in reports),
        jobs=sum(report.jobs for report in reports),
        kinds=tuple(report.kinds[0] for report in reports),
        log=str(log),
        seconds=round(seconds, 2),
    )
