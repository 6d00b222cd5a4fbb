"""What each frame of a program is given, as relations to the declared sizes.

Python between frames has no guards to read, so these are fitted to samples, and then held against other samples.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from magicc.config.records import Size
from magicc.shapes.expr import evaluate, holds, names_in, substitute, tidy
from magicc.shapes.fitting import Fit, fit
from magicc.shapes.point import Point
from magicc.shapes.search import Search
from magicc.trace.records import Sample, Stretch, Visit

FIRST = "_first"  # 1 for the first request of a process, and otherwise 0
STEP = "_step"  # the index of a loop whose length varies
HELD = 8  # requests that a relation must predict without having been fitted to them
_MAX_KNOWN = 24
_MAX_UNROLLED = 64
_MAX_COUNT = 2**31 - 1  # of a number that rises from request to request

Position = int | Literal["every", "first", "middle", "last"]
Run = Sequence[Sample]


@dataclass(frozen=True)
class Fitted:
    expression: str
    gaps: tuple[str, ...]
    samples: int
    held: int


@dataclass(frozen=True)
class Free:
    """A number that the sizes only bound: a loop's index, a cache that grows, or a count of data or of requests."""

    size: Size
    bounds: str
    fresh: str | None = None  # its value where no earlier request was larger


@dataclass(frozen=True)
class _Row:
    sample: Sample
    variables: Point
    values: dict[str, int]
    previous: dict[str, int]  # the same entry's, in the process's request before
    number: int | None  # of the sample in the survey; None if it comes from a compile


@dataclass
class Entry:
    """One kind of call of a frame: at one site, and at one place in the loop there."""

    frame: str
    site: str
    position: Position
    when: str = "True"
    entered: Fitted | None = None  # None: the sizes do not decide it, so it counts as always made
    values: dict[str, Fitted] = field(default_factory=dict)  # by source
    present: dict[str, Fitted] = field(default_factory=dict)  # for a source that only some calls have
    free: dict[str, Free] = field(default_factory=dict)  # by the name that expressions use
    unbound: set[str] = field(default_factory=set)  # sources that fit nothing
    firsts: int = 0  # the distinct first requests that made it

    def stretches(self, sample: Sample) -> Iterator[tuple[int, Stretch]]:
        """Where the sample has this entry, each with its step."""
        visit = _visit(sample, self.site)
        last = _count(visit) - 1
        spans = {"every": (0, last), "first": (0, 0), "middle": (1, last - 1), "last": (max(last, 1), last)}
        low, high = (self.position, self.position) if isinstance(self.position, int) else spans[self.position]
        for stretch in visit.stretches if visit else ():
            start, end = max(low, stretch.start), min(high, stretch.start + stretch.steps - 1)
            if start <= end:
                yield from ((step, stretch) for step in sorted({start, end if self.position == "middle" else start}))

    def predicts(self, sample: Sample) -> bool:
        """Whether the sample has the tensors and the numbers that its settled relations say."""
        for step, stretch in self.stretches(sample):
            variables = _variables(sample) | {STEP: step}
            for source in {*self.values, *stretch.values} - self.unbound:
                fitted, present = self.values.get(source), self.present.get(source)
                if any(each and not self._is_settled(each) for each in (fitted, present)):
                    continue
                is_expected = bool(fitted and (present is None or holds(present.expression, variables)))
                if is_expected != (source in stretch.values):
                    if ".size()" in source:  # such as a view's base. Which other values are read depends on the graph.
                        return False
                elif fitted and is_expected and evaluate(fitted.expression, variables) != stretch.values[source]:
                    return False
        return True

    def _is_settled(self, fitted: Fitted) -> bool:
        return fitted.held == HELD and names_in(fitted.expression) & self.free.keys() <= {STEP}


def fit_entries(search: Search, survey: Sequence[Run], compiled: Sequence[Run], known: Sequence[str]) -> list[Entry]:
    """`known` expressions are likely parts of relations."""
    return _Fitter(search, survey, compiled, known).entries()


class _Fitter:
    def __init__(self, search: Search, survey: Sequence[Run], compiled: Sequence[Run], known: Sequence[str]) -> None:
        self._search = search
        self._known = dict.fromkeys(known)
        self._runs = [[(None, sample) for sample in run] for run in compiled]
        self._runs += [[(sample.number, sample) for sample in run] for run in survey]  # type: ignore[misc]
        self._samples = [sample for run in self._runs for _, sample in run]

    def entries(self) -> list[Entry]:
        entries = [entry for frame, site in self._distinct_sites() for entry in self._entries_at(frame, site)]
        for entry in entries:
            self._bind(entry)
        return entries

    def _distinct_sites(self) -> list[tuple[str, str]]:
        """One site stands for all that were alike in every request."""
        places: dict[tuple[str, str], list[tuple[int, int]]] = {}
        for number, sample in enumerate(self._samples):
            for at, visit in enumerate(sample.visits):
                for site in visit.sites:
                    places.setdefault((visit.frame, site), []).append((number, at))
        return [site for site, seen in places.items() if next(each for each in places if places[each] == seen) == site]

    def _entries_at(self, frame: str, site: str) -> list[Entry]:
        visits = [_visit(sample, site) for sample in self._samples]
        counts = [_count(visit) for visit in visits]
        is_uniform = all(len(visit.stretches) == 1 for visit in visits if visit)
        is_unrolled = len(set(counts) - {0}) == 1 and max(counts) <= _MAX_UNROLLED
        rows = [_Row(sample, _variables(sample), {}, {}, number) for run in self._runs for number, sample in run]
        if is_uniform or is_unrolled:
            entered = self._fit(rows, [min(count, 1) for count in counts])
            when = _at_least(entered, 1)
            positions: Sequence[Position] = ["every"] if is_uniform else range(max(counts))
            return [Entry(frame, site, position, when, entered) for position in positions]
        entered = self._fit(rows, counts)
        # Where data ends the loop, its length is free too, up to the longest that was seen.
        length = entered.expression if entered else str(max(counts))
        self._known[length] = None
        index = Free(Size(STEP, 1, max(1, self._most(length))), f"{STEP} <= ({length}) - 2")
        entries = [
            Entry(frame, site, "first", _at_least(entered, 1), entered),
            Entry(frame, site, "middle", _at_least(entered, 3), entered, free={STEP: index}),
            Entry(frame, site, "last", _at_least(entered, 2), entered),
        ]
        return [entry for entry in entries if entry.position != "middle" or max(counts) > 2]

    def _rows(self, entry: Entry) -> list[_Row]:
        rows = []
        for run in self._runs:
            previous: dict[str, int] = {}
            for number, sample in run:
                found = list(entry.stretches(sample))
                for step, stretch in found:
                    variables = _variables(sample) | ({STEP: step} if entry.position == "middle" else {})
                    rows.append(_Row(sample, variables, stretch.values, previous, number))
                previous = found[-1][1].values if found else previous
        return rows

    def _bind(self, entry: Entry) -> None:
        rows = self._rows(entry)
        entry.firsts = len({tuple(row.sample.point.items()) for row in rows if row.sample.is_first})
        largest: dict[str, int] = {}
        for row in rows:
            for source, value in row.values.items():
                largest[source] = max(largest.get(source, 0), abs(value))
        local: list[str] = []
        # Parts before their products, so sizes before strides and the small before the large.
        for source in sorted(largest, key=lambda source: (not is_size(source), largest[source], source)):
            having = [row for row in rows if source in row.values]
            if len(having) < len(rows):
                # Graphs of another backend or other settings may read what no graph of the survey did.
                asked = rows if any(row.number is not None for row in having) else having
                present = self._fit(asked, [int(source in row.values) for row in asked], local)
                if present is None:
                    entry.unbound.add(source)
                    continue
                entry.present[source] = present
            if fitted := self._value(entry, source, having, local):
                entry.values[source] = fitted
                names = names_in(fitted.expression)
                if names & entry.free.keys():
                    local.append(fitted.expression)
                elif names and is_size(source) and len(self._known) < _MAX_KNOWN:
                    self._known[fitted.expression] = None
            else:
                entry.unbound.add(source)
            rows = self._with_free(entry, source, rows)

    def _value(self, entry: Entry, source: str, rows: list[_Row], local: list[str]) -> Fitted | None:
        values = [row.values[source] for row in rows]
        if fitted := self._fit(rows, values, local, pieces=False):
            return fitted
        name = f"_free{len(entry.free)}"
        if carried := self._carried(source, rows):
            fresh = carried.expression
            entry.free[name] = Free(Size(name, 0, self._most(fresh)), f"{name} >= ({fresh})", fresh)
            return replace(carried, expression=name)
        if fitted := self._fit(rows, values, local):
            return fitted
        if not is_size(source):
            return None
        if _only_rises(source, rows):  # it will pass any size, however far below them the survey has seen it
            entry.free[name] = Free(Size(name, min(values), max(_MAX_COUNT, *values)), "True")
        elif limit := self._limit(rows, values):
            entry.free[name] = Free(Size(name, 0, self._most(limit)), f"{name} <= ({limit})")
        else:
            return None
        count = len({id(row.sample) for row in rows})
        return Fitted(name, (), count, count)

    @staticmethod
    def _with_free(entry: Entry, source: str, rows: list[_Row]) -> list[_Row]:
        """Once a number is free, others may follow from it."""
        name = entry.values[source].expression if source in entry.values else ""
        if name not in entry.free or name in rows[0].variables:
            return rows
        return [replace(row, variables=row.variables | {name: row.values.get(source, 0)}) for row in rows]

    def _carried(self, source: str, rows: list[_Row]) -> Fitted | None:
        """A number that is a relation, unless an earlier request has left a larger one."""
        changed = [row for row in rows if row.previous.get(source) != row.values[source]]
        if len(changed) == len(rows):
            return None
        plain = [replace(row, variables=_variables(row.sample)) for row in changed]
        found = fit([row.variables for row in plain], [row.values[source] for row in changed], [*self._known], False)
        if found is None or not names_in(found.expression) or FIRST in names_in(found.expression):
            return None
        if not all(holds(f"{row.values[source]} >= ({found.expression})", row.variables) for row in rows):
            return None
        latest = _latest(rows)
        earlier = [row for row in plain if row.number not in latest]
        before = earlier and fit(
            [row.variables for row in earlier], [row.values[source] for row in earlier], [*self._known], False
        )
        held = len(latest) if before and before.expression == found.expression else 0
        return Fitted(found.expression, found.gaps, len({id(row.sample) for row in rows}), held)

    def _limit(self, rows: list[_Row], values: list[int]) -> str | None:
        """The tightest size, or product of two, that the number never passed."""
        sizes = [*self._search.range.names, *self._known]
        limits = {}
        for text in [*sizes, *(f"({one}) * ({other})" for one, other in itertools.combinations(sizes, 2))]:
            if all(holds(f"0 <= {value} <= ({text})", row.variables) for row, value in zip(rows, values, strict=True)):
                limits[tidy(text)] = sum(evaluate(text, row.variables) for row in rows)
        return min(limits, key=lambda text: limits[text], default=None)

    def _most(self, expression: str) -> int:
        text, search = for_request(expression, first=False), self._search
        return max(int(evaluate(text, search.range.scope(point))) for point in search.extremes(text))

    def _fit(
        self, rows: list[_Row], values: list[int], local: Sequence[str] = (), pieces: bool = True
    ) -> Fitted | None:
        latest, count = _latest(rows), len({id(row.sample) for row in rows})
        if len(set(values)) == 1:
            return Fitted(str(values[0]), (), count, len(latest))
        known = (*local, *self._known)
        table = tuple((tuple(row.variables.items()), value) for row, value in zip(rows, values, strict=True))
        if (found := _fit(table, known, pieces)) is None:
            return None
        before = _fit(
            tuple(each for each, row in zip(table, rows, strict=True) if row.number not in latest), known, pieces
        )
        predicts = before and all(holds(f"({before.expression}) == {value}", dict(row)) for row, value in table)
        return Fitted(found.expression, found.gaps, count, len(latest) if predicts else 0)


@lru_cache(maxsize=4096)
def _fit(
    table: tuple[tuple[tuple[tuple[str, int], ...], int], ...], known: tuple[str, ...], pieces: bool
) -> Fit | None:
    return fit([dict(row) for row, _ in table], [value for _, value in table], known, pieces)


def for_request(text: str, first: bool) -> str:
    """The expression in a process's first request, or in a later one."""
    return tidy(substitute(text, {FIRST: str(int(first))})) if FIRST in names_in(text) else text


def _latest(rows: Sequence[_Row]) -> set[int]:
    """The survey's samples that are kept out of a fit. Some must be left to fit to."""
    numbers = sorted({row.number for row in rows if row.number is not None})
    return set(numbers[4:][-HELD:])


def _only_rises(source: str, rows: Sequence[_Row]) -> bool:
    """Whether it goes up over a process's requests and never down, as a count of steps does."""
    changes = [row.values[source] - row.previous[source] for row in rows if source in row.previous]
    return any(changes) and min(changes) >= 0


def _at_least(count: Fitted | None, least: int) -> str:
    return tidy(f"({count.expression}) >= {least}") if count else "True"


def _variables(sample: Sample) -> Point:
    return sample.local_sizes | {FIRST: int(sample.is_first)}


def _visit(sample: Sample, site: str) -> Visit | None:
    return next((visit for visit in sample.visits if site in visit.sites), None)


def _count(visit: Visit | None) -> int:
    return visit.stretches[-1].start + visit.stretches[-1].steps if visit else 0


def is_size(source: str) -> bool:
    """A dimension, a length or an integer, as opposed to what follows from those or is only a checksum."""
    return not (".stride()" in source or source.endswith("storage_offset()") or source.startswith(_CHECKSUMS))


_CHECKSUMS = ("form(", "value(", "alias(", "hasattr(", "list(", "type(", "(")
