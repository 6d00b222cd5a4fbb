"""`magicc validate`: show in fresh processes that a bundle compiles nothing and gives eager's results."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.files import CACHE, NATIVE, SOURCES, find_damage, has_native
from magicc.bundle.fingerprint import ENVIRONMENT, changes
from magicc.bundle.fit import misfits, needs_of
from magicc.bundle.leases import Lease
from magicc.bundle.manifest import MANIFEST, read_manifest
from magicc.bundle.native import read_index
from magicc.bundle.precompiled import FrameFiles
from magicc.bundle.recorded import require_range
from magicc.bundle.records import Manifest
from magicc.bundle.staging import read_traces
from magicc.cluster.gpu_indices import checkable_gpus, index_findings, on_gpu
from magicc.codec import file_digest
from magicc.config.load import from_document, load_config
from magicc.config.records import Config
from magicc.errors import CannotRunError, DamageError, InputError
from magicc.procs.job import Call, Setup
from magicc.procs.worker import Worker
from magicc.prove.carried import carried_notes
from magicc.prove.cover import Cover
from magicc.prove.holes import assert_findings, backend_notes, missing_findings, unchecked_finding
from magicc.prove.native import native_cover, summarize, with_packages
from magicc.prove.orders import Probe, arrange, choose_probes, native_probes
from magicc.prove.outcomes import at, fault_finding, one_per_cause
from magicc.prove.planner import UNPINNED_DOUBT
from magicc.prove.ranks import RealRanks, require_ranks, uneven_finding, uneven_in_cover
from magicc.prove.session import Options, Session, open_session
from magicc.prove.verdicts import ALONE, Sent, check_of, judge, notes_on
from magicc.record.read import Recording
from magicc.record.traffic import check_traffic, judge_traffic, traffic_findings
from magicc.report.records import Finding, ValidateReport, declared_in
from magicc.repro.save_case import keep_cases
from magicc.shapes.point import format_point
from magicc.trace.outcome import Counts
from magicc.trace.tiers import FrameTier, Tier, is_lower

MAX_HALVINGS = 8
_LOWER_TIERS: dict[str, Tier] = {"precompiled tier": "precompiled", "cached tier": "cached"}


@dataclass(frozen=True)
class Sampling:
    random_points: int = 16
    seed: int = 0
    real_ranks: str | None = None  # also send requests under torchrun, with "gloo", "nccl" or "auto"
    traffic: Path | None = None  # a recording to hold against the guards


def validate(
    bundle: Path, config_file: Path | None, overrides: Sequence[str], sampling: Sampling, options: Options
) -> ValidateReport:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="magicc-", ignore_cleanup_errors=True) as folder:
        with Lease(bundle):
            try:
                manifest = read_manifest(bundle)
                damage = [f"{name} {problem}" for name, problem in find_damage(bundle, manifest).items()]
            except DamageError as error:
                damage = [error.message]
            if damage:
                findings = tuple(Finding("damaged", text, fix="warm or fetch the bundle again") for text in damage)
                return ValidateReport(
                    command="validate", bundle=str(bundle), findings=findings, notes=("nothing was run",)
                )
            moved = Path(shutil.copytree(bundle, Path(folder, "moved"), copy_function=shutil.copyfile))
        require_range(bundle, manifest)
        if config_file:
            config = load_config(config_file, overrides)
        else:
            config = stored_config(moved, manifest, overrides, shown_as=bundle)
        if sampling.real_ranks:
            require_ranks(config)
        recording = check_traffic(sampling.traffic, config) if sampling.traffic else None
        with open_session(_as_served(config, manifest), options) as session:
            report = _validate(session, moved, manifest, sampling, recording)
    return replace(report, bundle=str(bundle), seconds=round(time.monotonic() - started, 2))


def _as_served(config: Config, manifest: Manifest) -> Config:
    """The config, with the bundle's choice wherever the config leaves one to the machine."""
    built_for = list(manifest.config.get("sizes", {}))
    parallel = "context_parallel" in manifest.config
    if {size.name for size in config.sizes} != set(built_for) or parallel != bool(config.context_parallel):
        raise InputError(
            "config",
            f"the bundle was warmed for the sizes {', '.join(built_for)}, {'with' if parallel else 'without'} CP",
            location=config.place("sizes"),
            hint="a config to judge it by must declare the same sizes, with any ranges",
        )
    device = manifest.fingerprint.environment.device if config.device == "auto" or config.gpu_indices else config.device
    return replace(config, device=device, threads=config.threads or manifest.serving.threads)


def _validate(
    session: Session, bundle: Path, manifest: Manifest, sampling: Sampling, recording: Recording | None
) -> ValidateReport:
    config, traces = session.config, read_traces(bundle, manifest)
    cover = Cover(session.search, session.signature, [trace for trace in traces if trace.mode in config.modes])
    holes = [*_holes(cover, config), *index_findings(config, manifest)]
    probes = choose_probes(cover, config, sampling.random_points, sampling.seed)
    orders = arrange(cover, config, probes, sampling.seed)
    native = None
    if has_native(manifest) and "inference" in config.modes:
        packages = read_index(bundle / NATIVE).packages
        native = summarize(session, packages)
        orders[NATIVE] = native_probes(
            native_cover(session.search, session.signature, packages), config, sampling.random_points, sampling.seed
        )
    saved = FrameFiles(bundle / CACHE).tiers(manifest.regions)
    for order, tier in _LOWER_TIERS.items():  # a service falls back to them
        if any(is_lower(tier, frame.tier) for frame in saved):
            orders[order] = _leaders(next(iter(orders.values())))
    if differences := misfits(manifest, session.environment):
        raise CannotRunError(
            "foreign-bundle",
            f"the bundle was built for another environment: {'; '.join(differences)}",
            hint="validate it where it will be served, or warm a bundle here",
        )
    stale = [
        Finding("stale", f"{change} is not what the bundle was warmed with", fix="warm the bundle again")
        for change in changes(session, manifest.fingerprint, manifest.fingerprint.pins, needs_of(manifest))
        if change != ENVIRONMENT
    ]
    real = RealRanks(session, bundle, cover, sampling.real_ranks) if sampling.real_ranks else None
    indices, unchecked = checkable_gpus(session, manifest)
    on_others = {f"{name} on cuda:{index}": (name, index) for index in indices for name in orders if name != NATIVE}
    hosts = {label: session.variant(on_gpu(config, index)) for label, (_, index) in on_others.items()}
    workers = 1 if session.jobs == 1 else len(orders)
    orders |= {label: orders[name] for label, (name, _) in on_others.items()}
    session.progress.stage("Sending requests", sum(map(len, orders.values())))
    threads = ThreadPoolExecutor(workers)
    try:
        runs = [threads.submit(_send, hosts.get(name, session), bundle, name, each) for name, each in orders.items()]
        sent = [each for run in runs for each in run.result()]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    sent += _retry_smaller(session, bundle, sent)
    if not stale:
        sent = [replace(each, promised=_at_most(saved, _highest_tier(each.order))) for each in sent]
    on_real_ranks = real.send(probes) if real else []
    unfitted = [*_never_fitted(session, sent), *_never_fitted(session, on_real_ranks)]
    sent += on_real_ranks
    judged = [(each, judge(each)) for each in sent]
    faults = [*(_placed(cover, finding, each.probe) for each, finding in judged if finding), *unfitted]
    missed = any(finding.effect == "recompile" or finding.code == "eager-fallback" for finding in faults)
    unpinned = [] if manifest.serving.pins else [UNPINNED_DOUBT]
    carried = carried_notes(session.search, session.signature, [(each.probe.point, each.outcome) for each in sent])
    traffic = judge_traffic(session, cover, recording) if recording else None
    strays = traffic_findings(traffic) if traffic else []
    report = ValidateReport(
        command="validate",
        bundle="",
        findings=(*holes, *stale, *one_per_cause([*faults, *(real.findings if real else [])]), *strays),
        coverage=cover.coverage(bool(holes) or missed, unpinned, samples=len(sent)),
        notes=(*backend_notes(traces), *carried, *notes_on(sent), *unchecked, *(real.notes if real else [])),
        log=str(session.launcher.log),
        declared=declared_in(config),
        cells=cover.cells(every=True),
        counts=sum((each.outcome.counts for each in sent), Counts()),
        checks=tuple(map(check_of, sent)),
        orders=tuple(dict.fromkeys([*orders, *(real.orders if real else [])])),
        native=native,
        frames=with_packages(saved, native),
        traffic=traffic,
    )
    sources = {file: sha256 for each in sent for file, sha256 in each.outcome.sources.items()}
    return keep_cases(session, report, manifest.serving.pins, sources)


def _highest_tier(order: str) -> Tier:
    return next((tier for name, tier in _LOWER_TIERS.items() if order.startswith(name)), "native")


def _at_most(frames: Sequence[FrameTier], tier: Tier) -> tuple[FrameTier, ...]:
    return tuple(replace(frame, tier=tier) if is_lower(tier, frame.tier) else frame for frame in frames)


def _leaders(probes: Sequence[Probe]) -> list[Probe]:
    """The first request for each graph."""
    return list({(probe.mode, probe.region): probe for probe in probes[::-1]}.values())[::-1]


def _placed(cover: Cover, finding: Finding, probe: Probe) -> Finding:
    """The finding with its witness, and with the request that had warmed its graph."""
    served = cover.serving(probe.point, probe.mode)
    warmed = (served.trace.point,) if served else ()
    return at(replace(finding, warmed=warmed), cover.search.range, probe.point, probe.mode)


def _holes(cover: Cover, config: Config) -> list[Finding]:
    if unchecked := unchecked_finding(cover, config):
        return [unchecked]
    missing = [finding for mode in config.modes for finding in missing_findings(cover, mode)]
    uneven = next(uneven_in_cover(cover, config.modes), None) if missing else None
    return [*missing, *([uneven_finding(cover.search.range, uneven)] if uneven else []), *assert_findings(cover)]


def _send(session: Session, bundle: Path, order: str, probes: Sequence[Probe]) -> list[Sent]:
    """Send the probes to a new process, and to another if a fault may have broken it."""
    sent: list[Sent] = []
    while len(sent) < len(probes):
        with _fresh_worker(session, bundle, probes[len(sent)].is_native, _highest_tier(order)) as worker:
            for probe in probes[len(sent) :]:
                outcome = worker.call(Call(session.range.local_sizes(probe.point), probe.mode, "both", probe.first))
                sent.append(Sent(order, probe, outcome))
                session.progress.step(f"{format_point(probe.point)}: {check_of(sent[-1]).status}")
                if not worker.alive or (outcome.fault and "CUDA" in outcome.fault.message):
                    break
    return sent


def _fresh_worker(session: Session, bundle: Path, native: bool, highest: Tier) -> Worker:
    empty = tempfile.mkdtemp(dir=session.scratch)
    worker = session.launcher.spawn({**session.config.environ, "TMPDIR": empty, "TRITON_HOME": empty})
    worker.set_up(Setup(session.config, bundle=str(bundle), native=native, highest_tier=highest))
    return worker


def _retry_smaller(session: Session, bundle: Path, sent: Sequence[Sent]) -> list[Sent]:
    """With the machine to itself, halve each request that ran out of memory until it fits."""
    retried: list[Sent] = []
    probes = list({(each.probe.region, each.probe.mode): each.probe for each in sent if each.is_too_large}.values())
    for _ in range(MAX_HALVINGS):
        if not probes:
            break
        session.progress.stage("Looking for the largest requests that fit", len(probes))
        results = [each for probe in probes for each in _send(session, bundle, ALONE, [probe])]
        retried += results
        probes = []
        for probe in (each.probe for each in results if each.is_too_large):
            half = probe.point | {name: probe.point[name] // 2 for name in session.range.names}
            point = session.search.nearest(half, probe.region)
            if point is not None and point != probe.point:
                probes.append(replace(probe, point=point, why="largest that fits"))
    return retried


def _never_fitted(session: Session, sent: Sequence[Sent]) -> list[Finding]:
    """Report each graph that was not checked at all, because none of its requests fitted in memory."""
    checked = {(each.probe.mode, each.probe.region) for each in sent if not each.is_too_large}
    return [
        at(fault_finding(each.outcome.fault), session.range, each.probe.point, each.probe.mode)
        for each in sent
        if each.outcome.fault and (each.probe.mode, each.probe.region) not in checked
    ]


def stored_config(bundle: Path, manifest: Manifest, overrides: Sequence[str], shown_as: Path) -> Config:
    """The config that the bundle was warmed from, with the model's source as it was then.

    The original folder is used while it is unchanged, because the model may read other files that are there.
    """
    require_range(shown_as, manifest)
    origin = Path(manifest.origin)
    copied = {
        name: sha256 for name, sha256 in manifest.fingerprint.code.sources.items() if not Path(name).is_absolute()
    }
    intact = (origin / manifest.config_folder).is_dir() and all(
        file_digest(origin / name) == sha256 for name, sha256 in copied.items()
    )
    root = origin if intact else bundle / SOURCES
    return from_document(manifest.config, root / manifest.config_folder, str(shown_as / MANIFEST), overrides)
