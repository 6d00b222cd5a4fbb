"""`validate --traffic`: hold each recorded request against a bundle's guards. Nothing is run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from magicc.config.records import Command, Config, Input, ListInput, MappingInput, Mode, Point, Reference
from magicc.errors import InputError, did_you_mean
from magicc.prove.cover import Cover
from magicc.prove.session import Session
from magicc.record.draft.calls import mode_of
from magicc.record.draft.matching import declared_differences, deduce, first_conflict, first_unrecorded
from magicc.record.draft.ranges import format_values
from magicc.record.read import Recording, read_calls
from magicc.record.records import RecordedRequest
from magicc.report.records import Finding, Stray, Traffic, TrafficCount
from magicc.shapes.expr import holds, names_in
from magicc.shapes.point import plural
from magicc.trace.call import Context, arguments_of, format_call, guard_inputs_of, of_kind
from magicc.trace.records import Piece

MAX_STRAYS = 5  # of each status
MAX_QUESTIONS = 10_000  # to the solver, which is asked where sizes do not follow one by one

Placement = tuple[int, int]  # world size and rank


def check_traffic(recording: Path, config: Config) -> Recording:
    """Refuse a bad recording while no worker has started."""
    if config.is_program:
        raise InputError(
            "usage",
            "--traffic cannot judge a `program`: a recording has the calls of its regions, and not its requests' sizes",
            hint="send the traffic to `magicc run --bundle BUNDLE --strict -- COMMAND`, which reports each miss",
        )
    read = read_calls(recording)
    if isinstance(config.model, Command) and (name := config.model.region) and name not in read.calls:
        hint = did_you_mean(name, read.calls) or f"it has {', '.join(list(read.calls)[:12])}"
        raise InputError("usage", f"{recording} has no call of {name}, which the bundle was warmed for", hint=hint)
    return read


def judge_traffic(session: Session, cover: Cover, recording: Path | Recording) -> Traffic:
    config = session.config
    read = check_traffic(recording, config) if isinstance(recording, Path) else recording
    session.progress.stage("Matching the recorded requests")
    judge = _TrafficJudge(config, cover, read)
    named = config.model.region if isinstance(config.model, Command) else None
    # A factory's model has no name among the regions, so it is the one whose calls fit its inputs best.
    traffic = max(
        map(judge.region, [named] if named else read.calls),
        key=lambda each: (each.recorded.requests - each.unmatched.requests, each.recorded.requests),
    )
    return replace(traffic, notes=(*read.gaps, *_notes(config, cover, read, traffic.region)))


def traffic_findings(traffic: Traffic) -> list[Finding]:
    if not (left := traffic.recorded.requests - traffic.covered.requests):
        return []
    message = f"the bundle does not cover {left:,} of the {plural(traffic.recorded.requests, 'recorded request')}"
    fix = "declare them in the config and warm again; `magicc init --from` drafts one that has them all"
    commonest = max(traffic.strays, key=lambda stray: stray.requests)
    return [Finding("uncovered-traffic", message, "warning", because=commonest.reason, fix=fix)]


class _TrafficJudge:
    def __init__(self, config: Config, cover: Cover, recording: Recording) -> None:
        self._config = config
        self._cover = cover
        self._range = cover.search.range
        self._recording = recording
        self._roots = cache(lambda form: arguments_of(recording.forms[form]))
        self._questions = 0

    def region(self, name: str) -> Traffic:
        logs = [log for log in self._recording.logs if log.calls[name]]
        counts: Counter[tuple[RecordedRequest, Placement | None]] = Counter()
        for log in logs:
            placement = (log.process.world_size, log.process.rank) if self._config.context_parallel else None
            counts.update({(request, placement): count for request, count in self._recording.requests(log, name)})
        usual = self._recording.forms[logs[0].order[name][0].form].context
        judged = [(count, self._judge(*key, usual)) for key, count in counts.most_common()]
        strays = [replace(stray, requests=count) for count, stray in judged if stray]
        uncovered, unmatched = ([s for s in strays if s.status == status] for status in ("uncovered", "unmatched"))
        recorded = TrafficCount(self._recording.calls[name], len(counts))
        covered = TrafficCount(sum(count for count, stray in judged if not stray), len(judged) - len(strays))
        if unread := recorded.requests - counts.total():
            unmatched.append(Stray("unmatched", unread, "", "the recording has too many shapes to read", "inference"))
        tallies = (TrafficCount(sum(stray.requests for stray in each), len(each)) for each in (uncovered, unmatched))
        return Traffic(
            str(self._recording.folder),
            name,
            covered.requests / recorded.requests,
            recorded,
            covered,
            next(tallies),
            next(tallies),
            (*uncovered[:MAX_STRAYS], *unmatched[:MAX_STRAYS]),
        )

    def _judge(self, request: RecordedRequest, placement: Placement | None, usual: Context) -> Stray | None:
        roots, mode = self._roots(request.form), mode_of(self._recording, request)
        stray = Stray("unmatched", 0, "", "", mode, rank=placement and placement[1])
        reason = next(self._undeclared(request), None)
        if reason is None:
            guard_inputs = guard_inputs_of(roots, request.numbers)
            located = [self._locate(piece, guard_inputs, placement) for piece in self._cover.signature.pieces]
            # A point of the range is best, and then sizes outside it.
            point, local_sizes, reason = min(located, key=lambda each: (each[0] is None, each[1] is None))
            if local_sizes is not None:
                stray = replace(stray, status="uncovered", sizes=local_sizes)
            if point is not None:
                reason = self._unserved(point, mode, self._recording.forms[request.form].context, usual)
        return None if reason is None else replace(stray, arguments=format_call(roots, request.numbers), reason=reason)

    def _undeclared(self, request: RecordedRequest) -> Iterator[str]:
        inputs = self._config.inputs
        if not isinstance(inputs, Reference):
            declared: list[Input] = [ListInput(()), MappingInput({})]
            declared[isinstance(inputs, MappingInput)] = inputs
            device = self._config.device.partition(":")[0]
            for each, root in zip(declared, self._roots(request.form), strict=True):
                yield from declared_differences(each, root, request.numbers, device)

    def _locate(
        self, piece: Piece, guard_inputs: dict[str, int], placement: Placement | None
    ) -> tuple[Point | None, Point | None, str | None]:
        """A point of the range with these arguments; their sizes, in the range or not; and why there is no point."""
        parallel, names = self._range.parallel, self._range.names
        # Without collectives the ranks of a request may be any group of the program's.
        given = {"cp": placement[0], "rank": placement[1]} if placement and parallel and parallel.collectives else {}
        local_sizes = deduce(piece.values, guard_inputs, given)
        known = (piece.values, guard_inputs, local_sizes)
        if conflict := first_conflict(*known) or first_unrecorded(*known):
            return None, None, conflict
        own = {name: local_sizes[name] for name in names if name in local_sizes}
        if not parallel and len(own) == len(names):
            point = own if own in self._range and holds(piece.when, own) else None
        elif self._questions < MAX_QUESTIONS:
            self._questions += 1
            stated = {piece.values[name]: value for name, value in guard_inputs.items() if name in piece.values}
            equations = [
                f"({text}) == {value}" for text, value in stated.items() if names_in(text) - local_sizes.keys()
            ]
            point = self._cover.search.any(piece.when, *(f"{n} == {v}" for n, v in local_sizes.items()), *equations)
            if point is None and equations:
                return None, None, "no sizes in the range make the config's inputs into these"
        else:
            return None, None, f"it was not tried, after the {MAX_QUESTIONS:,} commonest shapes"
        if point is None:
            return None, own, self._outside(own | given)
        return point, {name: self._range.local_sizes(point)[name] for name in names}, None

    def _outside(self, local_sizes: Point) -> str:
        parallel = self._range.parallel
        if parallel and local_sizes.get("cp", parallel.sizes[0]) not in parallel.sizes:
            return f"the config has no cp={local_sizes['cp']}"
        whole = {name: value for name, value in local_sizes.items() if not parallel or name not in parallel.over}
        for size in self._range.sizes:
            if whole.get(size.name, size.low) not in size.values:
                return f"{size.name}={whole[size.name]} is outside {format_values(size)}"
        for condition in self._config.where:
            if names_in(condition) <= whole.keys() and not holds(condition, whole):
                return f"`where` leaves it out: {condition}"
        return "no declared request gives these sizes" + (" to a rank" if parallel else " with such arguments")

    def _unserved(self, point: Point, mode: Mode, context: Context, usual: Context) -> str | None:
        # A worker has the program's surroundings at its first call, and a factory's model has none.
        usual = usual if isinstance(self._config.model, Command) else Context(training=context.training)
        differences = {
            "it differs in autocast from what was warmed": context.autocast != usual.autocast,
            "it differs in torch.inference_mode from what was warmed": context.inference != usual.inference,
            "the module's training flag differs from the first call's": context.training != usual.training,
            f"the mode {mode} was not warmed": not self._cover.parts(mode),
        }
        if reason := next((text for text, differs in differences.items() if differs), None):
            return reason
        if self._cover.serving(point, mode):
            return None
        blocker = self._cover.blocker(point, mode)
        return f"the nearest graph assumes {blocker.text}" if blocker else "no graph was warmed for it"


def _notes(config: Config, cover: Cover, recording: Recording, region: str) -> Iterator[str]:
    if others := {name: count for name, count in recording.calls.items() if name != region}:
        named: Sequence[str] = [*list(others)[:3], "..."] if len(others) > 3 else list(others)
        yield f"{plural(sum(others.values()), 'call')} of other regions ({', '.join(named)}) are not counted"
    roots = [root for form in recording.forms if form.region == region for root in arguments_of(form)]
    if classes := sorted({each.part.value for each in of_kind(roots, "object")}):
        yield f"what an argument of class {' or '.join(classes[:4])} holds is not recorded, and so was not compared"
    commands = {recording.head.command[1:], *(log.process.argv[1:] for log in recording.logs)}
    if isinstance(config.model, Command) and config.model.argv[1:] not in commands:
        yield "the recording is of another command, which is taken to have the same model, autocast and settings"
    if doubts := cover.doubts():
        yield f"the share is an estimate, because {doubts[0]}"
    threads = {log.state.threads for log in recording.logs if log.state} - {config.threads}
    if threads and config.threads and config.device == "cpu":
        yield f"the program ran {plural(min(threads), 'thread')}; it hits only with the bundle's {config.threads}"
