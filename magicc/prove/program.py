"""Which requests a program's graphs serve, given the relations between its frames' numbers and the sizes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from magicc.location import Location
from magicc.prove.binding import Bound, BoundFrame, Scope, over_sources
from magicc.prove.entries import FIRST, HELD, STEP, Entry, Fitted, Run, fit_entries, for_request, is_size
from magicc.prove.records import Relation
from magicc.prove.signature import Signature
from magicc.prove.states import States
from magicc.shapes.expr import all_of, any_of, conjuncts, names_in, negate, substitute, tidy
from magicc.shapes.point import Point, format_point, plural
from magicc.shapes.search import Search
from magicc.trace.records import Condition, Frame, Sample, Trace
from magicc.trace.sources import format_source

_MAX_CORNER_SIZES = 4  # of more sizes than this, each is taken to its ends alone
_LEAST_FIRSTS = 4


@dataclass(frozen=True)
class Gap:
    """Requests of which more must be sampled before a relation counts."""

    search: Search
    condition: str
    why: str
    count: int  # of further samples


@dataclass(frozen=True)
class FreeHole:
    """A value of a free number that no graph accepts."""

    point: Point  # a request that may bring it about
    why: str


def corners(search: Search) -> list[Point]:
    declared = search.range
    low = {size.name: size.low for size in declared.sizes}
    high = {size.name: size.high for size in declared.sizes}
    varying = [name for name in low if low[name] != high[name]]
    counts = range(len(varying) + 1) if len(varying) <= _MAX_CORNER_SIZES else (0, 1, len(varying) - 1, len(varying))
    groups = [group for count in counts for group in itertools.combinations(varying, count)]
    placements = declared.placements if declared.has_collectives else [declared.placements[0], declared.placements[-1]]
    targets = [low | {name: high[name] for name in group} | each for each in placements for group in groups]
    points = [search.nearest(target) for target in targets]
    return [point for at, point in enumerate(points) if point is not None and point not in points[:at]]


class ProgramCover:
    """For one mode, and the frames that do not take the request's own arguments."""

    def __init__(self, search: Search, signature: Signature, traces: Sequence[Trace], survey: Sequence[Run]) -> None:
        self._search = search
        self._signature = signature
        self._states = States([*survey, *(trace.rounds for trace in traces)])
        self._traces = [self._sampled(trace) for trace in traces]
        self._survey = [self._states.sampled(run) for run in survey]
        self._points = [*(sample.point for run in survey for sample in run), *(trace.point for trace in traces)]
        self.entries = fit_entries(search, self._survey, [trace.rounds for trace in self._traces], signature.varying)

    @property
    def samples(self) -> int:
        return len(self._points)

    def bind(self, trace: Trace, index: int) -> BoundFrame | None:
        """A frame as it was called when it was compiled. None if its graph never ran."""
        trace = self._sampled(trace)
        for sample, entry in itertools.product(trace.rounds, self.entries):
            for step, stretch in entry.stretches(sample):
                if stretch.graph == index:
                    frame = self._states.guarded(trace.frames[index], entry.site, stretch.values)
                    fixed = _fresh(entry) | {STEP: str(step)}
                    meanings = _meanings(entry, frame, sample.is_first, fixed)
                    known = {name: text for name, text in meanings.items() if not names_in(text) & entry.free.keys()}
                    bound = list(_bound(entry, frame, sample.is_first, fixed))
                    tied = [each for each in bound if not names_in(each.text) & entry.free.keys()]
                    untied = [each for each in frame.conditions if not names_in(each.text) <= known.keys()]
                    return BoundFrame(
                        frame,
                        Scope(trace, frame, self._signature, {}, known, ()),
                        guards=tuple(each for each in tied if each.origin.kind != "assert"),
                        asserts=tuple(each for each in tied if each.origin.kind == "assert"),
                        doubts=tuple(f"the guard `{code}` could not be read" for code in frame.unread),
                        untied=frozenset(over_sources(each.text, frame) for each in untied),
                    )
        return None

    def guards(self, trace: Trace) -> Iterator[Bound]:
        """Where the trace's own graphs take every call that is made. Free numbers are left to `free_holes`."""
        trace = self._sampled(trace)
        calls = [
            (sample, entry, negate(for_request(entry.when, sample.is_first)), self._frames_at(entry, trace, sample))
            for sample, entry in itertools.product(trace.rounds, self.entries)
            if entry.position != "middle" and entry.entered
        ]
        same_route = all_of(absent for _, _, absent, frames in calls if not frames)
        for sample, entry, if_absent, frames in calls:
            absent = "False" if frames and self._search.any(same_route, if_absent) is None else if_absent
            groups = [list(_guards(entry, frame, sample.is_first, _fresh(entry))) for frame in frames]
            groups = [[each for each in group if not names_in(each.text) & entry.free.keys()] for group in groups]
            if len(groups) == 1:
                yield from (Bound(any_of([absent, each.text]), each.origin, each.frame) for each in groups[0])
            else:
                frame = frames[0] if frames else self._frame_named(entry.frame)
                text = any_of([absent, *(all_of(each.text for each in group) for group in groups)])
                yield Bound(
                    text, Condition("True", "guard", "traced", frame.location if frame.location.line else None), frame
                )

    def frames_at(self, point: Point) -> set[str]:
        """The frames that the request enters, whether or not it is the first of its process."""
        satisfies = self._search.range.satisfies
        return {
            entry.frame
            for entry in self.entries
            if entry.entered and all(satisfies(point, for_request(entry.when, first)) for first in (True, False))
        }

    @cached_property
    def free_holes(self) -> list[FreeHole]:
        holes = []
        for entry, first in itertools.product(self.entries, (True, False)):
            if entry.free or entry.entered is None:
                fixed = _fresh(entry) if first else {}
                accepted = [
                    all_of(each.text for each in _guards(entry, frame, first, fixed))
                    for frame in self._graphs_at(entry, first)
                ]
                search, within = self._within(entry, first)
                usual = self._search.range.typical() | {name: free.size.low for name, free in entry.free.items()}
                if point := search.nearest(usual, within, *map(negate, accepted)):
                    holes.append(self._free_hole(entry, point, first))
        return holes

    def gaps(self, read_only: bool) -> Iterator[Gap]:
        """With `read_only`, only those in relations that a compiled graph's guards depend on."""
        unsampled = all_of(negate(self._search.range.is_point(point)) for point in self._points)
        for entry, source, fitted in self._fitted(read_only):
            search, within = (self._search, "True") if source is None else self._within(entry, first=False)
            if source in entry.present and fitted is entry.values.get(source or ""):
                within = all_of([within, for_request(f"({entry.present[source].expression}) == 1", first=False)])
            name = f"whether {entry.frame} is called" if source is None else _format(entry, source)
            wishes = [(for_request(gap, first=False), 1) for gap in fitted.gaps]
            for condition, count in [*wishes, *([("True", HELD)] if fitted.held < HELD else [])]:
                wanted = all_of([within, condition, unsampled])
                if search.any(wanted) is not None:
                    yield Gap(search, wanted, f"{name} was not settled by {plural(fitted.samples, 'request')}", count)

    def doubts(self) -> Iterator[str]:
        for corner in corners(self._search):
            if corner not in self._points:
                yield f"no request was run at {format_point(corner)}, where other frames may be reached"
        yield from self._states.doubts()
        for entry in self.entries:
            for source in sorted(self._read(entry) - entry.values.keys()):
                yield f"{_format(entry, source)} has no relation to the sizes that could be found"
        for entry, _, fitted in self._fitted(read_only=True):
            if FIRST in names_in(fitted.expression) | names_in(entry.when) and 0 < entry.firsts < _LEAST_FIRSTS:
                yield f"{entry.frame} differs in a process's first request, of which {entry.firsts} were seen"
        yield from (gap.why for gap in self.gaps(read_only=True))
        yield from (hole.why for hole in self.free_holes)

    def relations(self) -> list[Relation]:
        """Those that say something: no constants, no checksums, and no strides, which follow from the sizes."""
        found = [
            Relation(entry.frame, _format_source(source), _format_fit(entry, fitted), fitted.samples, fitted.held)
            for entry, source, fitted in self._fitted(read_only=True)
            if names_in(fitted.expression) and (source is None or (is_size(source) and "._base" not in source))
            if source is None or fitted is entry.values.get(source)
        ]
        return list({(each.frame, each.source, each.expression): each for each in found}.values())

    def is_surprised(self) -> bool:
        """Whether a compiled request gave some frame other numbers than the survey alone predicts."""
        alone = fit_entries(self._search, self._survey, [], self._signature.varying)
        samples = [sample for trace in self._traces for sample in trace.rounds]
        is_new_site = bool(_sites(samples) - _sites(itertools.chain(*self._survey)))
        return is_new_site or not all(entry.predicts(sample) for sample in samples for entry in alone)

    def _fitted(self, read_only: bool) -> Iterator[tuple[Entry, str | None, Fitted]]:
        """The source is None for how often the entry is made."""
        for entry in self.entries:
            if entry.entered:
                yield entry, None, entry.entered
            read, seen = self._read(entry), set()
            for source, fitted in (*entry.values.items(), *entry.present.items()):
                is_new = names_in(fitted.expression) or (fitted.held, fitted.samples) not in seen
                if is_new and (source in read or not read_only):
                    seen.add((fitted.held, fitted.samples))
                    yield entry, source, fitted

    def _read(self, entry: Entry) -> set[str]:
        return {
            frame.guard_inputs[name].source
            for first in (True, False)
            for frame in self._graphs_at(entry, first)
            for condition in frame.conditions
            for name in names_in(condition.text)
        }

    def _graphs_at(self, entry: Entry, first: bool) -> list[Frame]:
        """A graph counts only where it was seen to run: it has guards on much that is not a number."""
        rounds = [(trace, sample) for trace in self._traces for sample in trace.rounds if sample.is_first == first]
        return [frame for trace, sample in rounds for frame in self._frames_at(entry, trace, sample)]

    def _frames_at(self, entry: Entry, trace: Trace, sample: Sample) -> list[Frame]:
        ran = {stretch.graph: stretch.values for _, stretch in entry.stretches(sample)}
        return [self._states.guarded(trace.frames[index], entry.site, values) for index, values in ran.items()]

    def _sampled(self, trace: Trace) -> Trace:
        return replace(trace, rounds=tuple(self._states.sampled(trace.rounds)))

    def _within(self, entry: Entry, first: bool) -> tuple[Search, str]:
        """The search over the sizes and the entry's free numbers, and the condition that it is made."""
        search = self._search.with_sizes(tuple(free.size for free in entry.free.values()))
        conditions = [entry.when, *(free.bounds for free in entry.free.values())]
        return search, all_of(for_request(each, first) for each in conditions)

    def _free_hole(self, entry: Entry, found: Point, first: bool) -> FreeHole:
        point = {name: value for name, value in found.items() if name not in entry.free}
        free = {name: found[name] for name, each in entry.free.items() if not (first and each.fresh)}
        sources = {fitted.expression: source for source, fitted in reversed(entry.values.items())}
        names = {name: "the step" if name == STEP else format_source(sources[name]) for name in free}
        values = ", ".join(f"{names[name]} is {value}" for name, value in free.items())
        why = f"no graph takes a call of {entry.frame} at {format_point(point)}{values and ' if ' + values}"
        afresh = [f"({entry.free[name].fresh}) == {value}" for name, value in free.items() if entry.free[name].fresh]
        return FreeHole(self._search.nearest(point, *afresh) or point, why)

    def _frame_named(self, name: str) -> Frame:
        """Only its name is known until it has been compiled."""
        frames = (frame for trace in self._traces for frame in trace.frames if frame.name == name)
        return next(frames, Frame(name, Location(name), {}, (), is_entry=False))


def _sites(samples: Iterable[Sample]) -> set[str]:
    return {site for sample in samples for visit in sample.visits for site in visit.sites}


def _fresh(entry: Entry) -> dict[str, str]:
    return {name: free.fresh for name, free in entry.free.items() if free.fresh}


def _meanings(entry: Entry, frame: Frame, first: bool, fixed: dict[str, str]) -> dict[str, str]:
    given = tuple((fixed | {FIRST: str(int(first))}).items())
    return {
        name: _substituted(entry.values[guard_input.source].expression, given)
        for name, guard_input in frame.guard_inputs.items()
        if guard_input.source in entry.values
    }


def _bound(entry: Entry, frame: Frame, first: bool, fixed: dict[str, str]) -> Iterator[Bound]:
    """A condition on a number that has no relation is left out, which `doubts` reports."""
    meanings, given = _meanings(entry, frame, first, fixed), tuple((fixed | {FIRST: str(int(first))}).items())
    for condition in frame.conditions:
        names = sorted(names_in(condition.text))
        if all(name in meanings for name in names):
            sources = [frame.guard_inputs[name].source for name in names]
            optional = [entry.present[source].expression for source in sources if source in entry.present]
            texts = [
                *(_substituted(f"({each}) == 1", given) for each in optional),
                _substituted(condition.text, tuple((name, meanings[name]) for name in names)),
            ]
            yield from (Bound(part, condition, frame) for text in texts for part in conjuncts(text))


def _guards(entry: Entry, frame: Frame, first: bool, fixed: dict[str, str]) -> Iterator[Bound]:
    return (each for each in _bound(entry, frame, first, fixed) if each.origin.kind != "assert")


@lru_cache(maxsize=65536)
def _substituted(text: str, meanings: tuple[tuple[str, str], ...]) -> str:
    return tidy(substitute(text, dict(meanings)))


def _format(entry: Entry, source: str) -> str:
    return f"{format_source(source)} in {entry.frame}"


def _format_source(source: str | None) -> str:
    return "entered" if source is None else format_source(source)


def _format_fit(entry: Entry, fitted: Fitted) -> str:
    text = fitted.expression
    for name in sorted(names_in(text) & entry.free.keys() - {STEP}):
        free = entry.free[name]
        limit = free.bounds.partition(" <= ")[2][1:-1]
        bound = f"{free.fresh}, or an earlier request's" if free.fresh else f"any up to {limit or free.size.high}"
        text = text.replace(name, f"[{bound}]")
    return text.replace(STEP, "step").replace(FIRST, "first")
