"""Two compiles side by side, matched by input and not by the names of their symbols."""

import re
from collections.abc import Iterator

from magicc.explain.guards.assumptions import plain_source
from magicc.explain.records import Diff, DiffRow
from magicc.prove.binding import over_sources
from magicc.shapes.expr import tidy
from magicc.trace.records import Frame, GuardInput, Trace

_SYMBOL = re.compile(r"\b[su]\d+\b")


def diff_traces(first: Trace, against: Trace) -> Diff:
    sides = [{(frame.name, frame.code): frame for frame in trace.frames} for trace in (first, against)]
    rows, merged = [], []
    for name, code in sides[0] | sides[1]:
        left, right = (side.get((name, code)) for side in sides)
        if left is None or right is None:
            rows.append(DiffRow(name, "frame", *("compiled" if frame else "not reached" for frame in (left, right))))
            continue
        meanings = [_meanings(frame) for frame in (left, right)]
        for subject in meanings[0] | meanings[1]:
            pair = [meaning.get(subject, "not read") for meaning in meanings]
            if pair[0] != pair[1] or not pair[0].endswith("(static)"):
                rows.append(DiffRow(name, subject, *pair))
        guards = [_guards(frame) for frame in (left, right)]
        for guard in dict.fromkeys([*guards[0], *guards[1]]):
            rows.append(DiffRow(name, "guard", *(guard if guard in side else "-" for side in guards)))
        merged += [*_merges(left, right, "--first"), *_merges(right, left, "--against")]
    return Diff(first.point, against.point, tuple(rows), tuple(merged))


def _sizes(frame: Frame) -> list[GuardInput]:
    """The request's own sizes and ints, with the tensors first."""
    own = [each for each in frame.guard_inputs.values() if not each.is_global_state and each.source != "args.length"]
    return sorted((each for each in own if each.trait in ("size", "value", "length")), key=lambda each: each.trait)


def _meanings(frame: Frame) -> dict[str, str]:
    """For each size: its own symbol's range, what it was replaced by, or its constant."""
    owners: dict[str, str] = {}
    for guard_input in _sizes(frame):
        if guard_input.symbol and _SYMBOL.fullmatch(guard_input.symbol):
            owners.setdefault(guard_input.symbol, plain_source(guard_input.source))
    meanings = {}
    for guard_input in _sizes(frame):
        name, symbol = plain_source(guard_input.source), guard_input.symbol
        if symbol is None:
            meanings[name] = f"{guard_input.value} (static)"
        elif owners.get(symbol) == name:
            kind = "unbacked" if symbol.startswith("u") else "symbol"
            meanings[name] = f"{kind} in {frame.ranges.get(symbol, 'any range')}"
        else:
            meanings[name] = "= " + _SYMBOL.sub(lambda found: owners.get(found[0], found[0]), symbol)
    return meanings


def _guards(frame: Frame) -> list[str]:
    """Guards and asserts, without the constants and lower bounds that the sizes' rows already show."""
    return [
        plain_source(over_sources(tidy(condition.text), frame)) + (" (assert)" if condition.kind == "assert" else "")
        for condition in frame.conditions
        if condition.kind != "static" and not re.fullmatch(r"q\d+ (>=|==) \d", tidy(condition.text))
    ]


def _merges(frame: Frame, other: Frame, flag: str) -> Iterator[str]:
    elsewhere = _groups(other)
    for group in _groups(frame):
        if len(group) > 1 and not any(set(group) <= set(each) for each in elsewhere):
            yield f"{' and '.join(group)} became one size in the {flag} compile"


def _groups(frame: Frame) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for guard_input in _sizes(frame):
        if guard_input.symbol:
            groups.setdefault(guard_input.symbol, []).append(plain_source(guard_input.source))
    return list(groups.values())
