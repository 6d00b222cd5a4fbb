"""`repro --shrink`: write the simplest calls that fail in the same way as a case of their own."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from magicc.config.records import Point, Size
from magicc.errors import InputError
from magicc.prove.session import searchable
from magicc.repro.case import Case, CaseCall
from magicc.repro.player import Player, fails_alike
from magicc.repro.records import ReproReport, Shrunk
from magicc.repro.write import clear_destination, write_case
from magicc.shapes.expr import negate
from magicc.shapes.point import format_point
from magicc.shapes.range import whole
from magicc.shapes.search import Search

_ORIGIN = "Shrunk from this case: "
Calls = tuple[CaseCall, ...]
# This many of the range's simplest points are tried one by one, since failing sizes need not form an interval.
SIMPLEST_POINTS = 12
# Bisection stops at any size whose neighbour passes. These get past a fault that needs a multiple.
_STRIDES = (2, 3, 4, 8, 16, 32, 64)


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


# Make a case's calls as simple as they can be while they still fail in the same way. Every trial is a compile, so
# candidates come likeliest first, and none is tried twice. Two invariants hold throughout: `calls` fails, and it is
# only ever replaced by something simpler that lies in the declared range.


def _complexity(calls: Calls) -> tuple[object, ...]:
    """The one definition of simpler: fewer calls, then fewer restarts, then simpler points, earliest first."""
    return len(calls), sum(call.restart for call in calls), [_weight(call.sizes) for call in calls]


def _weight(point: Point) -> tuple[int, ...]:
    """The sort key of `Search.smallest`: fewest ranks, then the least sum of sizes, then the smallest last size."""
    sizes = [value for name, value in point.items() if name not in ("cp", "rank")]
    return point.get("cp", 1), point.get("rank", 0), sum(sizes), *sizes[::-1]


class Shrinker:
    """Shrinks `calls`. `fail` gets up to `width` candidates and says which fail alike; it may raise to stop."""

    def __init__(
        self, calls: Calls, search: Search, fail: Callable[[Sequence[Calls]], Iterable[bool]], width: int = 1
    ) -> None:
        self.calls = calls
        self.trials = 0
        self._search = search
        self._range = search.range
        self._fail = fail
        self._width = width
        self._tried: set[str] = set()
        self._simplest: list[Point] = []

    def shrink(self) -> None:
        before = None
        while self.calls != before:
            before = self.calls
            self._drop_calls()
            self._lower_equal_sizes()
            for at, call in enumerate(self.calls):
                if not call.saved:
                    self._simplify(at)

    def _adopt_first(self, candidates: Iterable[Calls | None]) -> bool:
        """Take the earliest candidate that fails, so that the result does not depend on the width."""
        fresh = (
            each
            for each in candidates
            if each and _complexity(each) < _complexity(self.calls) and repr(each) not in self._tried
        )
        while batch := list({repr(each): each for each in islice(fresh, self._width)}.values()):
            results = list(zip(batch, self._fail(batch), strict=True))
            self.trials += len(batch)
            self._tried.update(repr(each) for each, fails in results if not fails)
            if failing := next((each for each, fails in results if fails), None):
                self.calls = failing
                return True
        return False

    def _drop_calls(self) -> None:
        while self._adopt_first(self._with_fewer_calls()):
            pass
        while self._adopt_first(self._with({at: replace(call, restart=False)}) for at, call in enumerate(self.calls)):
            pass

    def _with_fewer_calls(self) -> Iterator[Calls]:
        # Most faults need only the call that compiled and the one that failed.
        count = len(self.calls)
        yield _without(self.calls, range(count - 1))
        yield _without(self.calls, range(1, count - 1))
        length = count // 2
        while length:
            for start in range(0, count - 1, length):
                yield _without(self.calls, range(start, min(start + length, count - 1)))
            length //= 2

    def _simplify(self, at: int) -> None:
        simpler: list[Calls | None] = []
        for point in self._simplest_points():
            if _weight(point) >= _weight(self.calls[at].sizes):
                # Every simpler point is listed, so whatever is left after them is the exact minimum.
                self._adopt_first(simpler)
                return
            simpler.append(self._moved({at: point}))
        if not self._adopt_first(simpler):
            self._adopt_first(self._moved({at: point}) for point in self._on_fewer_ranks(self.calls[at].sizes))
            for size in self._range.sizes:
                self._lower([(at, size)])

    def _simplest_points(self) -> Iterator[Point]:
        for index in range(SIMPLEST_POINTS):
            if index == len(self._simplest):
                point = self._search.smallest(*(negate(self._range.is_point(each)) for each in self._simplest))
                if point is None:
                    return
                self._simplest.append(point)
            yield self._simplest[index]

    def _on_fewer_ranks(self, point: Point) -> Iterator[Point]:
        for placement in self._range.placements:
            # First what this rank saw, as a whole request.
            yield from (sizes | placement for sizes in (self._range.local_sizes(point), point))

    def _lower_equal_sizes(self) -> None:
        """Lower equal sizes together, since a fault may need them to stay equal."""
        groups: dict[int, list[tuple[int, Size]]] = {}
        for at, call in enumerate(self.calls):
            for size in () if call.saved else self._range.sizes:
                if call.sizes[size.name] > size.low:
                    groups.setdefault(call.sizes[size.name], []).append((at, size))
        for value, group in groups.items():
            if len(group) > 1 and all(self.calls[at].sizes[size.name] == value for at, size in group):
                self._lower(group)

    def _lower(self, group: Sequence[tuple[int, Size]]) -> None:
        """Move these sizes, which are equal, down together."""
        first, size = group[0]
        values = size.values

        def position() -> int:
            return bisect_left(values, self.calls[first].sizes[size.name])

        def lower_to(indices: Iterable[int]) -> bool:
            return self._adopt_first(self._set(group, values[at]) for at in indices if 0 <= at < position())

        # torch treats 0 and 1 apart, so the smallest ordinary size is among the first four.
        if lower_to(range(4)):
            return
        passing = 3
        while position() - passing > 1:
            if not lower_to([middle := (passing + position()) // 2]):
                passing = middle
        while lower_to([position() - stride for stride in _STRIDES]):
            pass

    def _set(self, group: Sequence[tuple[int, Size]], value: int) -> Calls | None:
        points = {}
        for at in dict(group):
            names = [size.name for index, size in group if index == at]
            wanted = self.calls[at].sizes | dict.fromkeys(names, value)
            # Where `where` forbids it, the other sizes make up for it.
            fixed = [f"{whole(name)} == {value}" for name in names]
            point = wanted if wanted in self._range else self._search.nearest(wanted, *fixed)
            if point is None:
                return None
            points[at] = point
        return self._moved(points)

    def _moved(self, points: dict[int, Point]) -> Calls | None:
        if not all(point in self._range for point in points.values()):
            return None
        return self._with({at: replace(self.calls[at], sizes=point) for at, point in points.items()})

    def _with(self, changed: dict[int, CaseCall]) -> Calls:
        return tuple(changed.get(at, call) for at, call in enumerate(self.calls))


def _without(calls: Calls, dropped: range) -> Calls:
    """The calls without those in `dropped`. A restart among those moves to the next call that stays."""
    if not dropped:
        return calls
    restart = dropped.start > 0 and any(call.restart for call in calls[dropped.start : dropped.stop + 1])
    return (*calls[: dropped.start], replace(calls[dropped.stop], restart=restart), *calls[dropped.stop + 1 :])
