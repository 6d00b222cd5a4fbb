"""Group recorded requests that differ only in their sizes, and express each group's arguments by those."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from magicc.config.records import Point
from magicc.record.arguments import Argument, arguments_of, dense_strides, is_dense, of_kind
from magicc.record.draft.elements import Elements, choose_elements
from magicc.record.draft.names import Names
from magicc.record.records import Bounds, Form, RecordedRequest
from magicc.shapes.relations import Table, infer_relations

Sent = tuple[RecordedRequest, int]  # with its rank
Measurement = tuple[Sent, Sequence[Bounds | None]]

_MAX_FLOATS = 4  # a float with no more values than this gets a variant for each
_INTEGERS = ("int", "uint", "bool")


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
    """The commonest first."""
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
        tensor: choose_elements(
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
    """The dimension that is each rank's own item of the list."""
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
