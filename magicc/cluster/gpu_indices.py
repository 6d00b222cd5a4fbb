"""Warm each GPU index that a config lists. The index is in torch's key, so each needs entries of its own."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from magicc.bundle.environment import Environment
from magicc.bundle.fit import misfits
from magicc.bundle.records import Manifest
from magicc.config.records import Config
from magicc.errors import CannotRunError
from magicc.procs.job import Call, Describe, Described, Setup
from magicc.prove.outcomes import at, fault_finding, one_per_cause, uncacheable_finding
from magicc.prove.session import Session
from magicc.report.records import Finding
from magicc.shapes.point import format_point
from magicc.trace.outcome import Counts, Outcome
from magicc.trace.records import Trace


@dataclass(frozen=True)
class Repeated:
    indices: tuple[int, ...]  # those on which every trace is warm
    findings: list[Finding]
    counts: Counts


def on_gpu(config: Config, index: int) -> Config:
    return replace(config, device=f"cuda:{index}")


def on_first_gpu(config: Config) -> Config:
    """The config on its lowest GPU index, where the cover is found. Any machine with a higher index has that one."""
    return on_gpu(config, config.gpu_indices[0]) if config.gpu_indices else config


def describe_gpu(session: Session, index: int) -> Environment | None:
    """The environment of one GPU, or None if this machine does not have it."""
    with session.launcher.fork() as worker:
        try:
            worker.set_up(Setup(on_gpu(session.config, index), inputs_only=True))
        except CannotRunError as error:
            if error.code != "no-device":
                raise
            return None
        return worker.ask(Describe(), Described).environment


def checkable_gpus(session: Session, manifest: Manifest) -> tuple[list[int], list[str]]:
    """The bundle's further indices that can be validated here, and a note for each that cannot."""
    indices, notes = [], []
    for index in manifest.serving.gpu_indices[1:]:
        if (here := describe_gpu(session, index)) and not misfits(manifest, here):
            indices.append(index)
        else:
            why = f"it is {here.gpu} here" if here else "this machine has no such GPU"
            notes.append(f"cuda:{index} was not checked: {why}")
    return indices, notes


def index_findings(config: Config, manifest: Manifest) -> list[Finding]:
    return [
        Finding("uncovered", f"not every graph was warmed on cuda:{index}", fix="warm the bundle with this config")
        for index in config.gpu_indices
        if f"cuda:{index}" not in manifest.devices
    ]


def require_gpus(session: Session) -> None:
    """Refuse the config unless each GPU index that it lists exists and is the same model of card."""
    config, models = session.config, {}
    for index in config.gpu_indices:
        if (here := describe_gpu(session, index)) is None:
            raise CannotRunError(
                "no-device",
                f"`gpu_indices` lists {index}, and this machine has no cuda:{index}",
                location=config.place("gpu_indices"),
                hint="warm on a machine that has it, or drop the key and give each rank one visible GPU",
            )
        models[index] = here.gpu
    if len(set(models.values())) > 1:
        raise CannotRunError(
            "no-device",
            "`gpu_indices` lists GPUs of different models, and a bundle is for one",
            location=config.place("gpu_indices"),
            context=[f"cuda:{index} is {model}" for index, model in models.items()],
            hint="warm a bundle for each model",
        )


def repeat_on_others(
    session: Session, setup: Setup, traces: Sequence[Trace], warm_on: Sequence[Sequence[str]]
) -> Repeated:
    """Compile the traced requests on the other indices. `warm_on` has the devices that the first traces have."""
    first, others = session.config.gpu_indices[:1], session.config.gpu_indices[1:]
    missing = {
        index: [
            trace
            for place, trace in enumerate(traces)
            if place >= len(warm_on) or f"cuda:{index}" not in warm_on[place]
        ]
        for index in others
    }
    if not (missing := {index: todo for index, todo in missing.items() if todo}):
        return Repeated((*first, *others), [], Counts())
    session.progress.stage("Compiling for the other GPU indices", sum(map(len, missing.values())))
    together = min(len(missing), len(session.launchers))

    def repeat(index: int) -> list[Outcome]:
        calls = [Call(trace.local_sizes, trace.mode, first=True) for trace in missing[index]]
        outcomes, placed = {}, replace(setup, config=on_gpu(setup.config, index))
        with session.pool(placed, len(session.launchers) // together) as pool:
            for place, outcome in pool.run(calls):
                outcomes[place] = outcome
                session.progress.step(f"cuda:{index}: {format_point(missing[index][place].point)}")
        return [outcomes[place] for place in range(len(calls))]

    threads = ThreadPoolExecutor(together)
    try:
        results = dict(zip(missing, threads.map(repeat, missing), strict=True))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    failures = {
        index: [
            at(replace(finding, message=f"on cuda:{index}, {finding.message}"), session.range, trace.point, trace.mode)
            for trace, outcome in zip(missing[index], outcomes, strict=True)
            if (finding := fault_finding(outcome.fault) if outcome.fault else uncacheable_finding(outcome))
        ]
        for index, outcomes in results.items()
    }
    return Repeated(
        (*first, *(index for index in others if not failures.get(index))),
        [finding for found in failures.values() for finding in one_per_cause(found)],
        sum((outcome.counts for outcomes in results.values() for outcome in outcomes), Counts()),
    )
