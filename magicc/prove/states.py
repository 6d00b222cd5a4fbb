"""Graphs that differ in what they assume of the program's own state, and not in any number.

A graph has thousands of such guards, and nearly all are alike in every graph. Only the rest are fitted to the sizes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from magicc.prove.entries import Run
from magicc.trace.records import Condition, Frame, GraphState, GuardInput, Sample, Visit
from magicc.trace.sources import format_source


class States:
    def __init__(self, runs: Sequence[Run]) -> None:
        """Each run is the requests of one process."""
        at_sites: dict[str, dict[int, GraphState]] = defaultdict(dict)
        self._entries: dict[str, list[GraphState]] = defaultdict(list)
        for run in runs:
            states = _by_graph(run)
            for state in states.values():
                if state.is_entry:
                    self._entries[state.frame].append(state)
            for visit in (visit for sample in run for visit in sample.visits):
                ran = {id(states[each.graph]): states[each.graph] for each in visit.stretches if each.graph in states}
                for site in visit.sites:
                    at_sites[site] |= ran
        self._differing = {site: _differing(ran.values()) for site, ran in at_sites.items()}

    def sampled(self, run: Run) -> list[Sample]:
        """The run, with each label that differs at a site as one more of the numbers that the frame was given there."""
        states = _by_graph(run)
        return [
            replace(sample, visits=tuple(each for visit in sample.visits for each in self._visits(visit, states)))
            for sample in run
        ]

    def guarded(self, frame: Frame, site: str, values: Mapping[str, int]) -> Frame:
        """The frame with a condition for each of those labels. `values` come from a call that its graph took."""
        labels = [label for label in self._differing.get(site, ()) if label in values]
        if not labels:
            return frame
        inputs = {
            f"q{at}": GuardInput(label, "form", values[label], is_global_state=True)
            for at, label in enumerate(labels, len(frame.guard_inputs))
        }
        conditions = [Condition(f"{name} == {each.value}", "static", "default") for name, each in inputs.items()]
        return replace(frame, guard_inputs=frame.guard_inputs | inputs, conditions=(*frame.conditions, *conditions))

    def doubts(self) -> Iterator[str]:
        """The frame that takes the request's arguments runs before all else, so only earlier requests explain these."""
        for frame, states in self._entries.items():
            for label in _differing(states):
                yield f"a request changes {format_source(label)}, which a guard of {frame} reads"

    def _visits(self, visit: Visit, states: Mapping[int, GraphState]) -> Iterator[Visit]:
        if not any(self._differing[site] for site in visit.sites):
            yield visit
            return
        for site in visit.sites:
            stretches = []
            for stretch in visit.stretches:
                state = states[stretch.graph].values if stretch.graph in states else {}
                more = {label: state[label] for label in self._differing[site] if label in state}
                stretches.append(replace(stretch, values=stretch.values | more))
            yield Visit(visit.frame, (site,), tuple(stretches))


def _by_graph(run: Run) -> dict[int, GraphState]:
    return {state.graph: state for sample in run for state in sample.states}


def _differing(states: Iterable[GraphState]) -> list[str]:
    first: dict[str, int] = {}
    pairs = (pair for state in states for pair in state.values.items())
    return sorted({label for label, value in pairs if first.setdefault(label, value) != value})
