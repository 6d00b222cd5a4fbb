"""`magicc plan`: which requests must be compiled to cover the range."""

import time
from dataclasses import replace
from typing import Any

from magicc.bundle.files import CACHE
from magicc.bundle.precompiled import FrameFiles
from magicc.config.records import Config
from magicc.prove.holes import backend_notes
from magicc.prove.planner import Plan, Planner
from magicc.prove.session import Options, Session, open_session
from magicc.prove.survey import choose_pins, opening
from magicc.report.records import PlanReport


def plan(config: Config, options: Options) -> PlanReport:
    started = time.monotonic()
    with open_session(config, options, share_weights=True) as session:
        result = Planner(session, replace(session.setup(), pins=choose_pins(session))).run(opening(session))
        frames = FrameFiles(session.scratch / CACHE).tiers(result.cover.regions())
        return PlanReport(command="plan", frames=frames, **plan_fields(session, result, started))


def plan_fields(session: Session, result: Plan, started: float) -> dict[str, Any]:
    cells = result.cover.cells()
    return {
        "findings": tuple(result.findings),
        "coverage": result.coverage,
        "notes": (*backend_notes(result.traces), *_sharing_notes(session)),
        "log": str(session.launcher.log),
        "points": tuple(cell.point for cell in cells),
        "cells": cells,
        "range_size": session.range.count,
        "pins": result.pins,
        "counts": result.counts,
        "jobs": len(session.launchers),
        "seconds": round(time.monotonic() - started, 2),
    }


def _sharing_notes(session: Session) -> list[str]:
    if session.lenders and session.lenders.obstacle:
        return [f"each worker held weights of its own, since CUDA IPC failed: {session.lenders.obstacle}"]
    return []
