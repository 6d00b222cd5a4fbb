"""What `run --record` kept."""

import shlex

from rich.console import Console

from magicc.record.records import RecordingSummary, RegionSummary
from magicc.report.terminal.console import labelled
from magicc.shapes.words import plural

_MAX_REGIONS = 8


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
    if any(not case.values for case in summary.cases):
        labelled(out, "note", "a case has only shapes; if the failure depends on values, add --record-values", indent=0)
    if summary.regions:
        labelled(out, "next", f"magicc init --from {shlex.quote(summary.folder)}", indent=0)


def _region(region: RegionSummary) -> str:
    ranks = f" on {len(region.ranks)} ranks" if len(region.ranks) > 1 else ""
    failed = f", {region.failed:,} failed" if region.failed else ""
    counted = f"{plural(region.calls, 'call')}{ranks} in {plural(region.shapes, 'shape')}"
    return f"{region.name}: {counted}, {region.compiled:,} traced{failed}"
