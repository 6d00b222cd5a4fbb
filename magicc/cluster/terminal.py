"""The lines that `warm` adds for a shard, a remote and a cluster."""

from rich.console import Console

from magicc.bundle.records import Shard
from magicc.cluster.records import Exchange, FleetReport
from magicc.prove.records import Coverage
from magicc.report.terminal import labelled
from magicc.report.wording import format_served
from magicc.shapes.point import plural


def show_shard(out: Console, shard: Shard, coverage: Coverage | None) -> None:
    joined = f"`magicc cache merge` joins all {shard.count}"
    if not shard.built:
        labelled(out, "shard", f"{shard} did not build all of its part", "red", indent=0)
    elif coverage and coverage.complete is False:
        labelled(out, "shard", f"{shard} is built; alone it is incomplete until {joined}", "yellow", indent=0)
    elif coverage and coverage.complete:
        labelled(out, "shard", f"{shard} is built, and left no part of the range to the others", indent=0)
    else:
        labelled(out, "shard", f"{shard} is built; it may be incomplete until {joined}", "yellow", indent=0)


def show_delivery(out: Console, report: FleetReport) -> None:
    if checks := report.validation.checks if report.validation else ():
        served = format_served(checks, "request")
        labelled(out, "validated", served, "red" if report.validation and report.validation.findings else "", indent=0)
    for kind in report.kinds:
        work = f"for {kind.name}, by {plural(kind.tasks, 'task')} on {plural(kind.nodes, 'node')}"
        hole = "; incomplete" if kind.coverage and kind.coverage.complete is False else ""
        labelled(out, "bundle", f"{kind.bundle or 'none'} ({work}{hole})", indent=0)
        if kind.remote:
            _show_exchange(out, kind.remote)
    if report.remote and not report.kinds:
        _show_exchange(out, report.remote)


def _show_exchange(out: Console, remote: Exchange) -> None:
    labelled(out, "pulled", f"{remote.pulled[:12] if remote.pulled else 'nothing'} from {remote.url}", indent=0)
    if remote.pushed:
        labelled(out, "pushed", remote.url, "green", indent=0)
        labelled(out, "digest", remote.pushed, indent=0)
    else:
        labelled(out, "not pushed", remote.not_pushed, indent=0)
