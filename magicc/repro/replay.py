"""`magicc repro CASE`: replay one case, then shrink, bisect or export it."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.errors import Exit, InputError
from magicc.prove.session import Options
from magicc.repro.bisect import bisect
from magicc.repro.case import Case
from magicc.repro.export import check_script_path, export
from magicc.repro.player import failing, open_player, replay, with_failure
from magicc.repro.records import ReproReport
from magicc.repro.shrink import shrink
from magicc.repro.write import check_destination

BUDGET_SECONDS = 300.0


@dataclass(frozen=True)
class Extras:
    """What to do with a case that fails, in this order."""

    shrink: Path | None = None
    budget: float = BUDGET_SECONDS
    bisect: bool = False
    export: Path | None = None


def repro(case: Case, extras: Extras, options: Options) -> ReproReport:
    started = time.monotonic()
    _check_outputs(case, extras)
    with open_player(options) as player:
        cache = player.new_cache()
        report = replay(player, case, cache, player.progress)
        if report.failure:
            case = failing(case, report)
            if extras.shrink:
                case, report = shrink(player, case, report, extras.shrink, extras.budget, cache)
            if extras.bisect:
                report = replace(report, bisected=bisect(player, case, cache))
            if extras.export:
                report = export(player, case, report, extras.export)
            report = with_failure(report)
        elif asked := [name for name in ("shrink", "bisect", "export") if getattr(extras, name)]:
            report = replace(report, notes=(*report.notes, f"no failure was seen, so there is nothing to {asked[0]}"))
    return replace(report, seconds=round(time.monotonic() - started, 2))


def repro_exit(report: ReproReport) -> Exit:
    return Exit.CANNOT_RUN if report.verdict == "cannot-run" else Exit.FINDINGS if report.findings else Exit.CLEAN


def _check_outputs(case: Case, extras: Extras) -> None:
    """Refuse outputs that cannot be written, before minutes are spent on them."""
    if extras.shrink:
        if Path(case.config.folder).is_relative_to(extras.shrink.resolve()):
            raise InputError("usage", "the shrunk case would replace the original", hint="name another folder")
        check_destination(extras.shrink, single=True)
    if extras.export:
        check_script_path(extras.export, case, extras.shrink)
