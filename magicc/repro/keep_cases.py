"""Honour `--save-case` at the end of a command."""

from collections.abc import Mapping

from magicc.prove.session import Session
from magicc.repro.save_case import R, with_cases
from magicc.trace.pins import Pins


def keep_cases(session: Session, report: R, pins: Pins | None, later_sources: Mapping[str, str]) -> R:
    """`later_sources` are the user's files that only a call imported."""
    folder = session.options.save_case
    if folder is None or not report.findings:
        return report
    sources = {**session.built.code.sources, **later_sources}
    return with_cases(report, session.config, folder, sources=sources, environment=session.environment, pins=pins)
