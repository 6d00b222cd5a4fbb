"""Gather a process's events into misses: one for each graph compiled, and one for work that follows no compile."""

from collections.abc import Iterator, Sequence

from magicc.explain.compiles.records import Cause, Miss
from magicc.explain.misses.causes import Explainer, Explanation, refusal_cause
from magicc.explain.misses.reasons import advice_for
from magicc.shapes.words import plural
from magicc.trace.events import Event, Finished, Lookup, Notice, Work
from magicc.trace.outcome import Counts


def misses_in(events: Sequence[Event], explainer: Explainer, refusal: Notice | None, in_bundle: bool) -> Iterator[Miss]:
    """The misses among the events of one call of a region, including those of its compile workers."""
    groups = list(_groups(events))
    for group, later in zip(groups, [*groups[1:], []], strict=False):
        first = group[0]
        lookup = first.what if isinstance(first.what, Lookup) else None
        work = [event.what for event in group if isinstance(event.what, Work) and not event.what.counts.traces]
        end = next((event.what for event in group if isinstance(event.what, Finished)), None)
        counts = sum((each.counts for each in work), Counts(graph_compiles=int(lookup is not None)))
        if not counts.missed:
            continue
        explanation = _explain(first, work, explainer, refusal)
        cause, frame = explanation.causes[0], lookup if lookup and lookup.frame else end
        yield Miss(
            reason=cause.reason,
            because=cause.because,
            fix=advice_for(cause.reason, in_bundle),
            also=explanation.causes[1:],
            frame=frame.frame if frame else None,
            location=cause.location or (frame.location if frame else None),
            backward=bool(lookup and lookup.backward),
            region=first.region,
            call=first.call,
            pid=first.pid,
            rank=first.rank,
            seconds=_seconds(lookup, work, end, later),
            counts=counts,
            nearest=explanation.nearest,
            compile_id=lookup.compile_id if lookup else None,
        )


def _groups(events: Sequence[Event]) -> Iterator[list[Event]]:
    """Split the events at each trace or lookup. Host set-up before a lookup belongs to that lookup."""
    group: list[Event] = []
    for event in events:
        is_lookup = isinstance(event.what, Lookup)
        if is_lookup and not any(isinstance(each.what, Lookup | Finished) for each in group):
            group.insert(0, event)
        elif group and (is_lookup or (isinstance(event.what, Work) and event.what.counts.traces)):
            yield group
            group = [event]
        else:
            group.append(event)
    if group:
        yield group


def _explain(first: Event, work: Sequence[Work], explainer: Explainer, refusal: Notice | None) -> Explanation:
    if refusal:
        return Explanation((refusal_cause(refusal),))
    if isinstance(first.what, Lookup):
        try:
            return explainer.explain(first.what, first.world_size)
        except Exception as error:  # the command is still running, and must not lose its parent
            return Explanation((Cause("unknown", f"comparing the entries failed: {type(error).__name__}: {error}"),))
    built = [each.subject for each in work if each.counts.kernel_builds and not each.is_host_setup]
    tuned = [each.subject for each in work if each.counts.autotunes]
    causes = []
    if built:
        causes.append(
            Cause("missing-kernel", f"no graph missed, but {plural(len(built), 'kernel')} did: {_some(built)}")
        )
    if tuned:
        causes.append(Cause("autotune", f"no autotuning result was stored for {_some(tuned)}"))
    if any(each.is_host_setup for each in work):
        causes.append(
            Cause("host-setup", "torch built its precompiled header or its probes of the CPU on this machine")
        )
    return Explanation(tuple(causes))


def _seconds(lookup: Lookup | None, work: Sequence[Work], end: Finished | None, later: Sequence[Event]) -> float | None:
    tuning = sum(each.seconds or 0 for each in work)
    if lookup and end:
        return round(end.ended - lookup.started + tuning, 3)
    if lookup:  # a backend may compile several graphs in one trace
        following = later[0].what if later else None
        return round(following.started - lookup.started, 3) if isinstance(following, Lookup) else None
    building = end.seconds if end and any(each.counts.kernel_builds for each in work) else 0
    return round(building + tuning, 3) or None


def _some(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
