"""Group recorded requests that differ only in their sizes, and express each group's arguments by those."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from magicc.config.records import Point
from magicc.config.sizes import RESERVED
from magicc.record.records import Bounds, RecordedRequest
from magicc.shapes.expr import evaluate, names_in, tidy
from magicc.shapes.relations import Table, infer_relations
from magicc.trace.call import Argument, Form, arguments_of, dense_strides, is_dense, of_kind

Sent = tuple[RecordedRequest, int]  # with its rank
Measurement = tuple[Sent, Sequence[Bounds | None]]

_MAX_FLOATS = 4  # a float with no more values than this gets a variant for each
_INTEGERS = ("int", "uint", "bool")
VARIANT, PROCESSES, FIRST_CALL = "variant", "processes", "first_call"
# Also what an inputs function uses, and the words that YAML reads as flags.
_TAKEN = {
    *(*RESERVED, *keyword.kwlist, *dir(builtins), VARIANT, PROCESSES, FIRST_CALL),
    *("torch", "ranks", "each", "dataclasses", "types", "strided", "counts_of", "offsets_to", "on", "off", "yes", "no"),
}
_MAX_LENGTH = 24


@dataclass(frozen=True)
class Elements:
    # `fill` with `high`; `between` the two; `counts` that add up to `high`; `offsets` that rise from 0 to `high`
    kind: Literal["fill", "between", "counts", "offsets"]
    high: str
    low: str = "0"


def _choose_elements(seen: Sequence[tuple[Point, Bounds]], lengths: Sequence[str]) -> Elements:
    """Choose how to fill an integer tensor. `lengths` are the call's dimensions and ints, as expressions."""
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


@dataclass(eq=False)
class Variant:
    roots: tuple[Argument, Argument]
    calls: Counter[Sent] = field(default_factory=Counter)
    # From here on, what `solve` finds.
    stems: dict[Argument, str] = field(default_factory=dict)
    numbers: dict[int, str] = field(default_factory=dict)  # expressions, by their place among a call's numbers
    floats: dict[int, float] = field(default_factory=dict)
    orders: dict[Argument, list[int]] = field(default_factory=dict)  # of a permuted tensor's dimensions in memory
    per_rank: dict[Argument, str] = field(default_factory=dict)
    elements: dict[Argument, Elements] = field(default_factory=dict)
    sizes: tuple[str, ...] = ()
    points: dict[Sent, Point] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Argument]:
        return of_kind(self.roots, "tensor")

    @property
    def lengths(self) -> list[str]:
        places = [at for tensor in self.tensors for at in tensor.sizes]
        places += [each.start for each in of_kind(self.roots, "int")]
        return [self.numbers[at] for at in places if at in self.numbers]


def group(calls: Mapping[Sent, int], forms: Sequence[Form], *, every_float: bool = False) -> list[Variant]:
    """Group the calls that differ only in their sizes, the commonest group first."""
    roots = {form: arguments_of(forms[form]) for form in {request.form for request, _ in calls}}
    kinds = {form: repr((forms[form].args, forms[form].kwargs)) for form in roots}
    tensors, floats = ({form: of_kind(roots[form], kind) for form in roots} for kind in ("tensor", "float"))
    values: dict[str, set[str]] = defaultdict(set)
    for request, _ in calls:
        for each in floats[request.form]:
            values[each.path].add(repr(request.numbers[each.start]))
    variants: dict[Any, Variant] = {}
    for sent, count in calls.items():
        form, numbers = sent[0]
        few = [each for each in floats[form] if every_float or len(values[each.path]) <= _MAX_FLOATS]
        layout = tuple(is_dense(tensor, numbers) for tensor in tensors[form])
        key = (kinds[form], layout, repr([numbers[each.start] for each in few]))
        if key not in variants:
            variants[key] = Variant(roots[form])
        variants[key].calls[sent] = count
    return sorted(variants.values(), key=lambda variant: -variant.calls.total())


def solve(
    variant: Variant, names: Names, measured: Iterable[Measurement], world_size: int, *, per_rank: bool = False
) -> None:
    """With `per_rank`, a list with each rank's value of some dimension is not made of sizes of its own."""
    rows, stems = list(variant.calls), names.of(variant.roots)
    numbers = list(zip(*(request.numbers for request, _ in rows), strict=True))
    ranks = tuple(rank for _, rank in rows)
    lists = [each for root in variant.roots for each in root if each is not root and _is_ints(each)]
    dimensions = [at for tensor in variant.tensors for at in tensor.sizes]
    owners = {each: _owner(each, numbers, ranks, dimensions) for each in lists if len(each.members) == world_size}
    owners = {each: at for each, at in owners.items() if per_rank and at is not None}
    skipped = {member for each in owners for member in each.members}
    places: dict[int, str] = {}
    for each in of_kind(variant.roots, "tensor", "int"):
        if each.part.kind == "tensor":
            places |= _named(names, each, stems[each], "dim", each.sizes)
        elif each not in skipped:
            places[each.start] = names.unique(each.path, stems[each])
    layout: dict[int, str] = {}
    variant.orders = {}
    for tensor in variant.tensors:
        if order := _order(tensor, rows):
            variant.orders[tensor] = order
        elif not is_dense(tensor, rows[0][0].numbers) or any(numbers[tensor.offset]):
            layout |= _named(names, tensor, stems[tensor], "stride", tensor.strides)
            layout[tensor.offset] = names.unique(f"{tensor.path}.offset", f"{stems[tensor]}_offset")
    places |= layout
    table = Table(
        {name: numbers[at] for at, name in places.items()},
        tuple(tuple(places[member.start] for member in each.members) for each in lists if each not in owners),
        frozenset(layout.values()),
        ranks if world_size > 1 else (),
        world_size,
    )
    relations = infer_relations(table)
    variant.stems, variant.sizes = stems, tuple(relations.sizes)
    variant.numbers = {at: relations.expressions[name] for at, name in places.items()}
    variant.per_rank = {each: variant.numbers[at] for each, at in owners.items() if at is not None}
    variant.points = {
        sent: {name: column[row] for name, column in relations.sizes.items()} for row, sent in enumerate(rows)
    }
    commonest = variant.calls.most_common(1)[0][0][0]
    variant.floats = {each.start: commonest.numbers[each.start] for each in of_kind(variant.roots, "float")}
    seen = [(variant.points[sent] | {"rank": sent[1]}, bounds) for sent, bounds in measured if sent in variant.points]
    variant.elements = {
        tensor: _choose_elements(
            [(point, own) for point, each in seen for own in each[at : at + 1] if own], variant.lengths
        )
        for at, tensor in enumerate(variant.tensors)
        if str(tensor.part.value).startswith(_INTEGERS)
    }


def _named(names: Names, tensor: Argument, stem: str, trait: str, places: range) -> dict[int, str]:
    return {at: names.unique(f"{tensor.path}.{trait}{dim}", f"{stem}_{trait}{dim}") for dim, at in enumerate(places)}


def _is_ints(argument: Argument) -> bool:
    kinds = {member.part.kind for member in argument.members}
    return argument.part.kind in ("list", "tuple") and len(argument.members) > 1 and kinds == {"int"}


def _owner(
    ints: Argument, numbers: Sequence[Sequence[int]], ranks: Sequence[int], dimensions: Sequence[int]
) -> int | None:
    """The dimension whose value on each rank is that rank's item of the list."""
    own = tuple(numbers[ints.members[rank].start][row] for row, rank in enumerate(ranks))
    return next((at for at in dimensions if numbers[at] == own and len(set(own)) > 1), None)


def _order(tensor: Argument, rows: Sequence[Sent]) -> list[int] | None:
    """For a transposed or channels-last tensor: its dimensions from the outermost in memory."""
    layouts = [
        ([numbers[at] for at in tensor.sizes], [numbers[at] for at in tensor.strides], numbers[tensor.offset])
        for (_, numbers), _ in rows
    ]
    shape, strides, _ = max(layouts, key=lambda layout: sum(size > 1 for size in layout[0]))
    order = sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] < 2))
    fits = all(
        not offset and [strides[dim] for dim in order] == dense_strides([shape[dim] for dim in order])
        for shape, strides, offset in layouts
    )
    return order if fits and order != sorted(order) else None


class Names:
    """Names sizes after their arguments. A place has the same name in every variant, and no two places share one."""

    def __init__(self, parameters: Sequence[str]) -> None:
        self._parameters = parameters
        self._given: dict[str, str] = {}

    def of(self, roots: Sequence[Argument]) -> dict[Argument, str]:
        """A stem for each argument and member."""
        args, kwargs = roots
        stems = {member: _word(member.key) for member in kwargs.members}
        for at, member in enumerate(args.members):
            stems[member] = _word(self._parameters[at]) if at < len(self._parameters) else f"arg{at}"
        for argument in (each for root in roots for member in root.members for each in member):
            for member in argument.members:
                stems[member] = _word(member.key if isinstance(member.key, str) else f"{stems[argument]}_{member.key}")
        return stems

    def unique(self, place: str, wanted: str) -> str:
        if place not in self._given:
            name, used = f"{wanted}_size" if wanted in _TAKEN else wanted, set(self._given.values())
            numbered = (f"{name}_{count}" for count in range(2, len(used) + 3))
            self._given[place] = name if name not in used else next(each for each in numbered if each not in used)
        return self._given[place]


def _word(text: object) -> str:
    word = re.sub(r"[^A-Za-z0-9]+", "_", str(text)).strip("_")[-_MAX_LENGTH:].lstrip("_")
    return word if word[:1].isalpha() else f"arg{word}"
