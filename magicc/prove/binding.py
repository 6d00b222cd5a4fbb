"""Put a frame's conditions in terms of the declared sizes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from magicc.prove.signature import Signature
from magicc.shapes.expr import all_of, any_of, conjuncts, evaluate, holds, names_in, substitute, tidy
from magicc.shapes.inference import Observation, deciding_sizes, infer_by_branch, infer_expression
from magicc.trace.records import PRESENCE, Condition, Frame, GuardInput, Piece, Trace


@dataclass(frozen=True)
class Bound:
    text: str  # over the sizes
    origin: Condition
    frame: Frame

    @property
    def guard_inputs(self) -> list[GuardInput]:
        return [
            guard_input for name, guard_input in self.frame.guard_inputs.items() if name in names_in(self.origin.text)
        ]

    @property
    def guard(self) -> str:
        return over_sources(self.origin.text, self.frame)

    @property
    def float_source(self) -> str | None:
        """The float whose value this builds into the graph."""
        return next((source for source, value in floats_of(self.frame).items() if value in self.guard_inputs), None)


@dataclass(frozen=True)
class BoundFrame:
    frame: Frame
    scope: "Scope"
    guards: tuple[Bound, ...]  # the graph is reused where all of these hold
    asserts: tuple[Bound, ...]
    doubts: tuple[str, ...]  # why the guards may not be the whole truth
    untied: frozenset[str] = frozenset()  # constants of the graph that no expression over the sizes explains

    @property
    def condition(self) -> str:
        return all_of(guard.text for guard in self.guards)


def over_sources(text: str, frame: Frame) -> str:
    """For display: an expression over a frame's guard inputs, with Dynamo's names for them."""
    return re.sub(r"\bq\d+\b", lambda name: frame.guard_inputs[name[0]].source, text)


def floats_of(frame: Frame) -> dict[str, GuardInput | None]:
    """Each float of the request by its source, with the guard input that stands for its value if that is built in."""
    by_source = {guard_input.source: guard_input for guard_input in frame.guard_inputs.values()}
    floats = (found[1] for source in by_source if (found := re.fullmatch(r"float\((.+)\)", source)))
    return {source: by_source.get(f"form({source})") for source in floats}


class Binder:
    """Binds arguments through the signature, and any other guard input by what `traces` saw of it."""

    def __init__(self, signature: Signature, traces: Iterable[Trace]) -> None:
        self._signature = signature
        self._seen: dict[tuple[str, object, str], list[Observation]] = defaultdict(list)
        for trace in traces:
            for frame in trace.frames:
                for guard_input in frame.guard_inputs.values():
                    seen = self._seen[trace.mode, frame.identity, guard_input.source]
                    if (trace.local_sizes, guard_input.value) not in seen:
                        seen.append((trace.local_sizes, guard_input.value))

    def bind(self, trace: Trace) -> tuple[BoundFrame, ...]:
        return tuple(self._bind_frame(scope) for scope in self.scopes(trace))

    def scopes(self, trace: Trace) -> list["Scope"]:
        """What each frame's guard inputs are, in the order of the frames."""
        likely = list(self._signature.varying)
        scopes = []
        for frame in trace.frames:
            scope = self._scope(trace, frame, likely)
            home = self._signature.piece_at(trace.local_sizes) or self._signature.pieces[0]
            likely = [*filter(None, (scope.within(home, output) for output in frame.outputs)), *likely]
            scopes.append(scope)
        return scopes

    def _scope(self, trace: Trace, frame: Frame, likely: Sequence[str]) -> "Scope":
        home = self._signature.piece_at(trace.local_sizes)
        arguments, known, doubts = {}, {}, []
        for name, guard_input in frame.guard_inputs.items():
            given = _meaning(home or self._signature.pieces[0], guard_input.argument or "")
            # The model may have changed an argument in place before this frame saw it.
            if given is not None and (home is None or evaluate(given, trace.local_sizes) == guard_input.value):
                arguments[name] = guard_input.argument or ""
                continue
            seen = self._seen[trace.mode, frame.identity, guard_input.source]
            constant = all(value == guard_input.value for _, value in seen)
            if guard_input.unmeasured and not self._is_declared:
                if guard_input.unmeasured == "branch" and (by_branch := self._by_branch(guard_input.value, seen)):
                    known[name] = by_branch
                    continue
            elif constant and (guard_input.is_global_state or (guard_input.trait == "form" and frame.is_entry)):
                known[name] = str(guard_input.value)
                continue
            doubts.append(f"{guard_input.source} in {frame.name} was inferred from {len(seen)} calls")
            guess = infer_expression(seen, likely, varies=guard_input.symbol is not None)
            guess = guess or infer_by_branch(seen, self._signature.branches)
            if guess is None and guard_input.symbol is None and (sizes := deciding_sizes(seen)):
                # A constant of the graph such as 1 / n: the graph serves only its own n.
                here = all_of(f"{size} == {trace.local_sizes[size]}" for size in sizes)
                guess = f"{guard_input.value} if {here} else {guard_input.value + 1}"
            if guess:
                known[name] = guess
        return Scope(trace, frame, self._signature, arguments, known, tuple(doubts))

    @property
    def _is_declared(self) -> bool:
        """Whether the config lists the inputs, so that requests differ in nothing but their numbers."""
        return not (self._signature.branches or self._signature.enumerated or self._signature.doubt)

    def _by_branch(self, value: int, seen: Sequence[Observation]) -> str | None:
        """`value` on the branches of the `inputs` function where it was seen, and another on those yet to be traced."""
        branches = self._signature.branches
        found = {branch: {each for local_sizes, each in seen if holds(branch, local_sizes)} for branch in branches}
        if not any(found.values()) or any(len(values) > 1 for values in found.values()):
            return None
        here = [branch for branch in branches if found[branch] == {value}]
        return str(value) if len(here) == len(branches) else f"{value} if {any_of(here)} else {value + 1}"

    def _bind_frame(self, scope: "Scope") -> BoundFrame:
        frame, bound, untied = scope.frame, [], set()
        doubts = [*unseen_code(frame), *(f"the guard `{code}` could not be read" for code in frame.unread)]
        for condition in frame.conditions:
            text = scope.condition(condition.text)
            if text is None:
                guard = over_sources(condition.text, frame)
                doubts.append(f"the guard `{guard}` in {frame.name} could not be tied to the sizes")
                untied |= {guard} if condition.kind == "static" else set()
            else:
                bound += [Bound(part, condition, frame) for part in conjuncts(text)]
        return BoundFrame(
            frame,
            scope,
            guards=tuple(each for each in bound if each.origin.kind != "assert"),
            asserts=tuple(each for each in bound if each.origin.kind == "assert"),
            doubts=(*doubts, *scope.doubts),
            untied=frozenset(untied),
        )


@dataclass(frozen=True)
class Scope:
    """The meaning of one frame's guard inputs."""

    trace: Trace
    frame: Frame
    signature: Signature
    arguments: dict[str, str]  # guard input to its name in the signature
    known: dict[str, str]  # guard input to its expression, for those that are not arguments
    doubts: tuple[str, ...]

    def condition(self, text: str) -> str | None:
        """A condition over guard inputs as one over the sizes, or None if a guard input in it is unknown."""
        if not names_in(text) <= self.arguments.keys() | self.known.keys():
            return None
        cases: dict[str, list[Piece]] = defaultdict(list)
        for piece in self.signature.pieces:
            # A guard on something that the request lacks fails.
            cases[self.within(piece, text) or "False"].append(piece)
        if len(cases) == 1:
            return next(iter(cases))
        return any_of(all_of([any_of(piece.when for piece in pieces), case]) for case, pieces in cases.items())

    def within(self, piece: Piece, text: str) -> str | None:
        """An expression over guard inputs as one over the sizes, where `piece` applies."""
        meanings = {
            name: self.known.get(name) or _meaning(piece, self.arguments.get(name, "")) for name in names_in(text)
        }
        if None in meanings.values():
            return None
        return tidy(substitute(text, {name: str(meaning) for name, meaning in meanings.items()}))


def format_graph_break(frame: Frame) -> str:
    return f"the graph breaks at {str(frame.graph_break).rpartition('-packages/')[2]}"


def _meaning(piece: Piece, argument: str) -> str | None:
    if argument.endswith(PRESENCE):
        return str(int(f"{argument.removesuffix(PRESENCE)}.form" in piece.values))
    return piece.values.get(argument)


def unseen_code(frame: Frame) -> list[str]:
    """Python that runs outside a graph has no guards, so nothing says where else it may lead."""
    if frame.graph_break:
        return [f"{format_graph_break(frame)}, and the code between graphs has no guards to read"]
    return [] if frame.is_entry else [f"{frame.name} is called from code that is not compiled"]
