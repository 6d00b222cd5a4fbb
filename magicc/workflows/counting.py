"""Count the graphs of a range quickly, on a stand-in backend."""

from dataclasses import replace

from magicc.records.config import Config
from magicc.records.pins import Pins
from magicc.workflows.planner import Plan, Planner
from magicc.workflows.session import Session
from magicc.workflows.survey import choose_pins, opening


def count_graphs(
    session: Session, config: Config, backend: str, *, broadcasts: bool = False, pins: Pins | None = None
) -> Plan:
    """The real backend may add guards, and so need more graphs than this, but never fewer."""
    variant = session.variant(replace(config, guards="kept"))
    pins = pins or choose_pins(variant)
    setup = replace(variant.setup(), pins=pins, backend=backend, broadcasts=broadcasts, diagnose=True)
    return Planner(variant, setup, modest=True).run(opening(variant, variant.modest), probes=0)
