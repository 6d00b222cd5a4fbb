"""Let idle workers compile a request's later graphs while the worker that has the request is busy with the first.

A helper runs the same request with a stand-in for every graph but its own. All that it leaves is entries in torch's
cache: the cover is still judged by the guards of the worker that runs the request whole.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from magicc.procs.job import Call, Setup
from magicc.prove.session import Session
from magicc.trace.outcome import Counts


@contextmanager
def head_start(session: Session, setup: Setup, calls: Sequence[Call]) -> Iterator[list[Counts]]:
    """Help with `calls` during the block. The list then holds the helpers' work."""
    work: list[Counts] = []
    if not (helpers := _helpers(session, setup, calls)):
        yield work
        return
    threads = ThreadPoolExecutor(1)
    try:
        with session.pool(replace(setup, backend="eager"), at_most=len(helpers)) as pool:
            outcomes = threads.submit(pool.outcomes, helpers)
            yield work
            work += [outcome.counts for outcome in outcomes.result()]  # a fault shows in the whole request too
    finally:
        threads.shutdown(wait=False)


def _helpers(session: Session, setup: Setup, calls: Sequence[Call]) -> list[Call]:
    survey = session.survey
    if setup.backend or setup.diagnose:  # a cached graph has lost the lines of its guards
        return []
    if not (survey.keeps_guards and survey.traces):  # its backend may have a cache with one slot for each region
        return []
    graphs = sum(frame.has_graph for frame in survey.traces[0].frames)
    helpers = [
        Call(call.local_sizes, call.mode, first=True, only_graph=place)
        for place in reversed(range(1, graphs))  # the last has the most time to get done
        for call in calls
        if call.mode == "inference"
    ]
    return helpers[: max(0, session.jobs - len(calls))]
