"""Count the graphs of a range quickly, on a stand-in backend."""

from dataclasses import replace

from magicc.config.records import Config
from magicc.prove.planner import Plan, Planner
from magicc.prove.session import Session
from magicc.prove.survey import choose_pins, opening
from magicc.trace.pins import Pins


def count_graphs(
    session: Session, config: Config, backend: str, *, broadcasts: bool = False, pins: Pins | None = None
) -> Plan:
    """The real backend may add guards, and so need more graphs than this, but never fewer."""
    variant = session.variant(replace(config, guards="kept"))
    pins = pins or choose_pins(variant)
    setup = replace(variant.setup(), pins=pins, backend=backend, broadcasts=broadcasts, diagnose=True)
    return Planner(variant, setup, modest=True).run(opening(variant, variant.modest), probes=0)
