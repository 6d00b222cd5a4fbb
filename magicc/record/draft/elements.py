"""Choose elements for an integer tensor that the model can take at every size: ids, indices, counts and offsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from magicc.config.records import Point
from magicc.record.records import Bounds
from magicc.shapes.expr import evaluate, names_in, tidy


@dataclass(frozen=True)
class Elements:
    # `fill` with `high`; `between` the two; `counts` that add up to `high`; `offsets` that rise from 0 to `high`
    kind: Literal["fill", "between", "counts", "offsets"]
    high: str
    low: str = "0"


def choose_elements(seen: Sequence[tuple[Point, Bounds]], lengths: Sequence[str]) -> Elements:
    """`lengths` are the dimensions and ints of the call, as expressions."""
    if not seen:
        return Elements("fill", "0")
    columns = {length: [evaluate(length, point) for point, _ in seen] for length in dict.fromkeys(lengths)}
    varying = {length: column for length, column in columns.items() if names_in(length)}
    lows, highs = [each.low for _, each in seen], [each.high for _, each in seen]

    def equal_to(values: Sequence[int | None]) -> str | None:
        return next((length for length, column in columns.items() if column == values and max(column) > 1), None)

    if {*lows, *highs} in ({0}, {1}):
        return Elements("fill", str(highs[0]))
    if all(each.ascending and each.low == 0 for _, each in seen) and (end := equal_to(highs)):
        return Elements("offsets", end)
    # The sum of a mask says how much of it is set, which no model relies on.
    if min(lows) >= 0 and max(highs) > 1 and (total := equal_to([each.total for _, each in seen])):
        return Elements("counts", total)
    if lows == highs and (value := equal_to(highs)):
        return Elements("fill", value)
    # A few negative values among others are markers, such as a label of -100, and those in between are not valid.
    low = max(min(lows), 0) if max(highs) >= 0 else min(lows)
    caps = []
    for length, column in varying.items():
        room = min(size - high for size, high in zip(column, highs, strict=True))
        if room >= 0 and min(column) <= max(highs):
            caps.append(tidy(f"{length} - 1") if room else length)
    if not caps:
        return Elements("fill", str(low)) if low == max(highs) else Elements("between", str(max(highs)), str(low))
    # Lengths are at least 1 and reach their dimension; indices start at 0 and stay under it.
    start = min(low, 1) if set(caps) <= varying.keys() else min(low, 0)
    is_reached = len(caps) == 1 and [evaluate(caps[0], point) for point, _ in seen] == highs
    return Elements("between", caps[0] if is_reached else f"min({', '.join(caps[:4])}, {max(highs)})", str(start))
