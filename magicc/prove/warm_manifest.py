"""Describe what a `warm` has built."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import magicc
from magicc.bundle.fingerprint import fingerprint_of, portable, source_root, without_secrets
from magicc.bundle.records import Fingerprint, Manifest, ServingConfig
from magicc.config.dump import to_document
from magicc.config.records import Config
from magicc.prove.planner import Plan
from magicc.prove.session import Session
from magicc.trace.pins import Pins


def full_fingerprint(session: Session, pins: Pins, more_sources: dict[str, str]) -> Fingerprint:
    """With the sources that only a call imports."""
    fingerprint = fingerprint_of(session, pins)
    known = fingerprint.code.sources
    extra = {name: sha256 for name, sha256 in more_sources.items() if sha256 not in known.values()}
    return replace(fingerprint, code=replace(fingerprint.code, sources=known | extra))


def stored_document(config: Config) -> dict[str, Any]:
    return to_document(portable(without_secrets(config)[0]))


def manifest_of(session: Session, plan: Plan, fingerprint: Fingerprint, gpu_indices: tuple[int, ...]) -> Manifest:
    (config, withheld), root = without_secrets(session.config), source_root(session.config)
    return Manifest(
        magicc=magicc.__version__,
        config=stored_document(session.config),
        config_folder=Path(config.folder).resolve().relative_to(root).as_posix(),
        origin=str(root),
        fingerprint=fingerprint,
        serving=ServingConfig(
            config.compile, fingerprint.threads, config.settings, config.env, plan.pins, withheld, gpu_indices
        ),
        coverage=plan.coverage,
        plan=plan.cover.cells(),
        regions=plan.cover.regions(),
        files={},
    )


def says_the_same(a: Manifest, b: Manifest) -> bool:
    return (a.config, a.coverage, a.plan, a.devices, a.shard) == (b.config, b.coverage, b.plan, b.devices, b.shard)
