"""What `run --record` kept, and how much of it a bundle covers."""

import math
import shlex

from rich.console import Console

from magicc.record.records import RecordingSummary, RegionSummary
from magicc.report.records import Stray, Traffic, TrafficCount
from magicc.report.terminal import labelled
from magicc.shapes.point import format_point, plural

_MAX_REGIONS = _MAX_FILES = 8
_MAX_ARGUMENTS = 120


def show_recording(out: Console, summary: RecordingSummary) -> None:
    lines = [_region(region) for region in summary.regions[:_MAX_REGIONS]]
    if rest := summary.regions[_MAX_REGIONS:]:
        lines.append(f"and {plural(len(rest), 'more region')}")
    labelled(out, "recorded", "\n".join(lines) or "no compiled call", "" if lines else "yellow", indent=0)
    for note in summary.notes:
        labelled(out, "note", note, "yellow", indent=0)
    for case in summary.cases:
        rank = "" if case.rank is None else f" on rank {case.rank}"
        labelled(out, "failed", f"{case.region}{rank}: {case.failure}", "red", indent=0)
        labelled(out, "replay", f"magicc repro {shlex.quote(case.folder)}", indent=0)
    if data := list(dict.fromkeys(name for case in summary.cases for name in case.data)):
        more = f" and {len(data) - _MAX_FILES} more" if data[_MAX_FILES:] else ""
        labelled(out, "carries", f"{', '.join(data[:_MAX_FILES])}{more}; look before you pass it on", indent=0)
    if needs := dict.fromkeys(each for case in summary.cases for each in case.requires):
        labelled(out, "needs", "\n".join(needs), indent=0)
    if any(not case.values for case in summary.cases):
        labelled(out, "note", "a case has only shapes; if the failure depends on values, add --record-values", indent=0)
    if summary.regions:
        labelled(out, "next", f"magicc init --from {shlex.quote(summary.folder)}", indent=0)


def _region(region: RegionSummary) -> str:
    ranks = f" on {len(region.ranks)} ranks" if len(region.ranks) > 1 else ""
    failed = f", {region.failed:,} failed" if region.failed else ""
    counted = f"{plural(region.calls, 'call')}{ranks} in {plural(region.shapes, 'shape')}"
    return f"{region.name}: {counted}, {region.compiled:,} traced{failed}"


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
