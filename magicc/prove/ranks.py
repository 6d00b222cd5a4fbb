"""Find requests that make only some ranks compile, and for `--real-ranks` send requests to real process groups."""

import itertools
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.environment import Environment, gpu_index
from magicc.cluster.torchrun import RankLostError, Ranks
from magicc.config.records import Config
from magicc.errors import CannotRunError, InputError
from magicc.procs.gpus import visible_gpus
from magicc.procs.job import Call, Placement, Setup
from magicc.prove.cover import Cover
from magicc.prove.orders import Probe, probe_of
from magicc.prove.outcomes import at
from magicc.prove.session import Session
from magicc.prove.verdicts import Sent, check_of
from magicc.report.records import Finding
from magicc.shapes.expr import any_of, negate
from magicc.shapes.point import Mode, Point, format_point, format_ranks, plural
from magicc.shapes.range import Range, as_on_rank
from magicc.shapes.search import Search
from magicc.trace.outcome import Outcome

Request = list[Probe]  # as each rank has it


@dataclass(frozen=True)
class Uneven:
    mode: Mode
    request: Point  # on a rank that has no graph for it
    waiting: int  # a rank that has one
    first: Point | None = None  # the one request that came before, on the same rank as `request`


def uneven_after_first(cover: Cover) -> Iterator[Uneven]:
    """Find a request on which only some ranks compile, when each has just the graph of one first request."""
    groups: dict[tuple[Mode, tuple[tuple[str, int], ...]], dict[int, str]] = defaultdict(dict)
    for served in cover.served:
        point = served.trace.point
        if cover.search.range.has_collectives and all(frame.frame.guarded for frame in served.frames):
            groups[served.trace.mode, tuple((point | {"rank": 0}).items())][point["rank"]] = served.condition
    for (mode, items), conditions in groups.items():
        if uneven := _uneven(cover.search, mode, dict(items)["cp"], conditions):
            yield replace(uneven, first=dict(items) | {"rank": uneven.request["rank"]})


def uneven_in_cover(cover: Cover, modes: Sequence[Mode]) -> Iterator[Uneven]:
    """Find a request on which only some ranks compile, when each has all of its graphs."""
    declared = cover.search.range
    for mode, cp in itertools.product(modes, declared.parallel.sizes if declared.parallel else ()):
        conditions: dict[int, list[str]] = {rank: [] for rank in range(cp)}
        for served in cover.parts(mode):
            if served.trace.point["cp"] == cp:
                conditions[served.trace.point["rank"]].append(served.condition)
        covered = {rank: any_of(each) for rank, each in conditions.items()}
        if declared.has_collectives and (uneven := _uneven(cover.search, mode, cp, covered)):
            yield uneven


def uneven_finding(declared: Range, uneven: Uneven, compiling: Sequence[int] = ()) -> Finding:
    """`compiling` are all the ranks that were seen to compile, where the request was run."""
    ranks = list(compiling) or [uneven.request["rank"]]
    waiting = [rank for rank in range(uneven.request["cp"]) if rank not in ranks] if compiling else [uneven.waiting]
    finding = Finding(
        "uneven-compile",
        "one request makes some ranks compile while the others wait in a collective",
        "warning",
        effect="recompile",
        seen=f"a compile on {format_ranks(ranks)}, and none on {format_ranks(waiting)}",
        because="each rank checks its own guards, and a compile can outlast the process group's timeout",
        fix="serve every rank from a bundle that covers the range",
        history=(uneven.first,) if uneven.first else (),
    )
    return at(finding, declared, uneven.request, uneven.mode)


def _uneven(search: Search, mode: Mode, cp: int, served: Mapping[int, str]) -> Uneven | None:
    """`served` has, for each rank, the condition under which it needs no compile."""
    parallel = search.range.parallel
    assert parallel is not None
    for rank, condition in served.items():
        others = {other: as_on_rank(text, parallel, other) for other, text in served.items() if other != rank}
        rank_condition = search.range.rank_condition({"cp": cp, "rank": rank})
        if others and (request := search.smallest(rank_condition, negate(condition), any_of(others.values()))):
            waiting = next(other for other, text in others.items() if search.range.satisfies(request, text))
            return Uneven(mode, request, waiting)
    return None


def require_ranks(config: Config) -> None:
    if config.context_parallel is None:
        hint = "leave --real-ranks out, or declare `context_parallel`"
        raise InputError("usage", "--real-ranks needs a config with ranks", location=config.place(""), hint=hint)


class RealRanks:
    def __init__(self, session: Session, bundle: Path, cover: Cover, backend: str) -> None:
        assert session.config.context_parallel is not None
        self._session = session
        self._bundle = bundle
        self._cover = cover
        self._placements = {
            cp: _placements(cp, session.environment, backend) for cp in session.config.context_parallel.sizes
        }
        self.orders: list[str] = []
        self.findings: list[Finding] = []
        self.notes: list[str] = []

    def send(self, probes: Sequence[Probe]) -> list[Sent]:
        """Send the requests to real process groups, and stop at the first rank that dies, hangs or raises."""
        sent: list[Sent] = []
        for cp, placements in self._placements.items():
            requests = self._requests(probes, cp)
            if not requests:
                self.notes.append(f"no request reaches all {cp} ranks and is covered on each, so cp={cp} was not run")
                continue
            self.orders.append(order := f"{plural(cp, 'real rank')}, {placements[0].backend}")
            self._session.progress.stage(f"Sending requests to {order}", len(requests))
            while requests:
                sent += self._send_to_one_group(placements, order, requests)
                last, fault = sent[-1].probe.point, sent[-1].outcome.fault
                if sent[-1].is_too_large:
                    self.notes.append(f"skipped on real ranks, for lack of memory: {format_point(last)}")
                elif fault and fault.kind != "wrong-result":
                    left = [plural(len(requests), "more request")] if requests else []
                    left += [f"cp={size}" for size in self._placements if size > cp]
                    if left:
                        self.notes.append(f"real ranks stopped at rank {last['rank']}; not run: {', '.join(left)}")
                    return sent
        return sent

    def _send_to_one_group(self, placements: list[Placement], order: str, requests: list[Request]) -> list[Sent]:
        """Takes from `requests` until there is none or the group breaks."""
        session, sent, request = self._session, [], requests[0]
        empty = tempfile.mkdtemp(dir=session.scratch)
        with Ranks(
            placements, {**session.config.environ, "TMPDIR": empty, "TRITON_HOME": empty}, session.launcher.log
        ) as ranks:
            try:
                ranks.set_up(Setup(session.config, bundle=str(self._bundle)))
                while requests:
                    request = requests[0]
                    calls = [
                        Call(session.range.local_sizes(probe.point), probe.mode, "both", seed=rank)
                        for rank, probe in enumerate(request)
                    ]
                    outcomes = ranks.call(calls, session.config.timeout)
                    sent += [Sent(order, *pair) for pair in zip(requests.pop(0), outcomes, strict=True)]
                    self._notice_uneven(request, outcomes)
                    sizes = {name: request[0].point[name] for name in session.range.names}
                    statuses = dict.fromkeys(check_of(each).status for each in sent[-len(request) :])
                    session.progress.step(f"{format_point(sizes)}: {', '.join(statuses)}")
            except RankLostError as lost:
                sent.append(Sent(order, requests.pop(0)[lost.rank], Outcome(lost.fault)))
        return sent

    def _requests(self, probes: Sequence[Probe], cp: int) -> list[Request]:
        config, declared = self._session.config, self._session.range
        # Without pins, a hit depends on the first request.
        leading = [(config.first | {"cp": cp}, "first")] if config.first and config.pins == "off" else []
        # `where` may keep every probe away from this CP size.
        usual = self._session.search.nearest(declared.typical(), f"cp == {cp}")
        chosen = [(point, mode, why) for point, why in leading for mode in config.modes]
        chosen += [(probe.point, probe.mode, probe.why) for probe in probes if probe.point["cp"] == cp]
        chosen += [(usual, mode, "every rank") for mode in config.modes if usual]
        requests: dict[tuple[object, ...], Request] = {}
        for point, mode, why in chosen:
            on_ranks = [each for rank in range(cp) if (each := point | {"rank": rank}) in declared]
            request = [probe for each in on_ranks if (probe := probe_of(self._cover, each, mode, why))]
            if len(request) == cp:
                requests.setdefault((mode, *(point[name] for name in declared.names)), request)
        return list(requests.values())

    def _notice_uneven(self, request: Request, outcomes: Sequence[Outcome]) -> None:
        compiling = [rank for rank, outcome in enumerate(outcomes) if outcome.counts.missed]
        if self._session.config.has_collectives and 0 < len(compiling) < len(request):
            probe, waiting = request[compiling[0]], min(set(range(len(request))) - set(compiling))
            self.findings.append(
                uneven_finding(self._session.range, Uneven(probe.mode, probe.point, waiting), compiling)
            )


def _placements(cp: int, environment: Environment, backend: str) -> list[Placement]:
    """Each rank sees its card under the bundle's index. With fewer cards than ranks they share, which needs gloo."""
    index = gpu_index(environment.device)
    views = [view for view, _ in visible_gpus(os.environ).views(index, environment.gpu)] if environment.gpu else []
    if backend == "nccl" and cp > len(views):
        raise CannotRunError(
            "no-device",
            f"NCCL needs a GPU for each of {plural(cp, 'rank')}, and the bundle can use {len(views)} here",
            hint="pass `--backend gloo`, which lets ranks share a device",
        )
    backend = ("nccl" if cp <= len(views) else "gloo") if backend == "auto" else backend
    return [Placement(cp, rank, backend, gpus=views[rank % len(views)] if views else None) for rank in range(cp)]
