"""The share of a recording that a bundle covers."""

import math

from rich.console import Console

from magicc.record.traffic_records import Stray, Traffic, TrafficCount
from magicc.report.terminal.console import labelled
from magicc.shapes.words import format_point, plural

_MAX_ARGUMENTS = 120


def show_traffic(out: Console, traffic: Traffic) -> None:
    # Rounded down, so that 100% means all.
    percent = f"{math.floor(1000 * traffic.covered.requests / traffic.recorded.requests) / 10:g}%"
    requests = f"{traffic.covered.requests:,} of {plural(traffic.recorded.requests, 'request')} to {traffic.region}"
    shapes = f"{traffic.covered.shapes:,} of {plural(traffic.recorded.shapes, 'shape')}"
    colour = "green" if traffic.covered == traffic.recorded else "yellow"
    labelled(out, "traffic", f"{percent} covered: {requests}, {shapes}", colour, indent=0)
    for status, tally, meaning in (
        ("uncovered", traffic.uncovered, ""),
        ("unmatched", traffic.unmatched, ", which no sizes of the config describe"),
    ):
        if tally.requests:
            strays = [_stray(stray) for stray in traffic.strays if stray.status == status]
            if tally.shapes > len(strays):
                strays.append(f"and {plural(tally.shapes - len(strays), 'rarer shape')}")
            labelled(out, status, "\n".join([_tally(tally) + meaning, *strays]), indent=0)
    for note in traffic.notes:
        labelled(out, "note", note, "yellow", indent=0)


def _tally(tally: TrafficCount) -> str:
    return f"{plural(tally.requests, 'request')} in {plural(tally.shapes, 'shape')}"


def _stray(stray: Stray) -> str:
    request = format_point(stray.sizes) if stray.sizes else stray.arguments[:_MAX_ARGUMENTS]
    rank = "" if stray.rank is None else f" on rank {stray.rank}"
    return f"{stray.requests:,} x {request}{rank}: {stray.reason}"
