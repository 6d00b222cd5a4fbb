"""`repro --shrink`: write the simplest calls that fail in the same way as a case of their own."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from magicc.errors import InputError
from magicc.prove.session import searchable
from magicc.repro.case import Case
from magicc.repro.player import Player
from magicc.repro.records import ReproReport, Shrunk
from magicc.repro.shrinker import Calls, Shrinker
from magicc.repro.verdict import fails_alike
from magicc.repro.write import clear_destination, write_case
from magicc.shapes.words import format_point

_ORIGIN = "Shrunk from this case: "


class _BudgetSpentError(Exception):
    pass


def shrink(
    player: Player, case: Case, report: ReproReport, folder: Path, budget: float, kernels_of: Path
) -> tuple[Case, ReproReport]:
    """Shrink a case that ends with its failing call. A trial that has begun may outlast the budget."""
    deadline = time.monotonic() + budget

    def fails(calls: Calls) -> bool:
        trial, alike = replace(case, calls=calls), False
        with suppress(InputError):  # sizes that the `inputs` function refuses
            alike = fails_alike(trial, player.play(trial, "trial", player.new_cache(kernels_of)))
        spelt = ", then ".join(call.saved or format_point(call.sizes) for call in calls)
        if alike:
            player.progress.stage(f"Shrinking: still fails at {spelt}")
        return alike

    def fail(batch: Sequence[Calls]) -> list[bool]:
        if time.monotonic() > deadline:
            raise _BudgetSpentError
        return list(player.threads.map(fails, batch))

    player.progress.stage("Shrinking")
    # Neighbours would disturb a timing.
    shrinker, finished = Shrinker(case.calls, searchable(case.config), fail, 1 if case.timing else player.jobs), False
    with suppress(_BudgetSpentError):
        shrinker.shrink()
        finished = True
    # Trials were forked, and borrowed built kernels. Whoever gets the case will have neither.
    player.progress.stage("Confirming in a new interpreter")
    small = replace(case, calls=shrinker.calls)
    run = player.play(small, "cold", player.new_cache(), spawn=True)
    if confirmed := fails_alike(small, run):
        case, report = small, replace(report, runs=(run,), failure=run.failure)
    shrunk = Shrunk(str(folder), report.calls, shrinker.trials, finished, confirmed)
    saved = {call.saved for call in case.calls}
    unused = {call.saved for call in report.calls} - saved
    case = replace(case, files=tuple(name for name in case.files if name not in unused))
    if case.about and case.calls != report.calls:  # it may tell of calls that are gone
        case = replace(case, about=_ORIGIN + case.about.removeprefix(_ORIGIN))
    contents = {name: Path(case.config.folder, name).read_bytes() for name in case.files}
    clear_destination(folder, single=True)
    write_case(case, folder, contents)
    notes = ["a call with saved arguments can be dropped, but not made smaller"] if saved - {None} else []
    calls = case.calls if confirmed else report.calls
    return case, replace(report, calls=calls, shrunk=shrunk, notes=(*report.notes, *notes))
