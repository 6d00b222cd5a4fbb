"""The part of a draft that says what the requests are: sizes, conditions, ranks, inputs and modes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from magicc.config.inputs import DTYPES
from magicc.config.records import (
    Config,
    ConstantInput,
    ContextParallel,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    Point,
    Reference,
    Size,
    TensorInput,
)
from magicc.config.sizes import SPLITS
from magicc.errors import InputError
from magicc.record.draft import ranges
from magicc.record.draft.calls import Calls
from magicc.record.draft.function import function_source
from magicc.record.draft.variants import PROCESSES, VARIANT, Names, Sent, Variant, group, solve
from magicc.record.records import RecordedRequest
from magicc.shapes.expr import MAX_LENGTH, any_of, evaluate, names_in
from magicc.shapes.point import plural
from magicc.shapes.splits import local_size_expressions
from magicc.trace.call import OF_THE_PROGRAM, Argument, arguments_of, of_kind

INPUTS_FILE = "magicc_inputs.py"
MAX_VARIANTS = 8
MAX_SIZES = 48
_MOST_GRAPHS = 1024
# A mapping with one of these would be read as something else.
_SPECIAL_KEYS = {"shape", "constant", "per_rank", "dtype", "unbacked", "requires_grad"}


@dataclass(frozen=True)
class Draft:
    config: Config
    files: dict[str, str]  # beside the config
    calls: int  # the recorded calls that it declares
    notes: tuple[str, ...]
    relations: tuple[str, ...]  # in words
    points: dict[Sent, Point]  # empty where ranks share a request


def draft_requests(base: Config, calls: Calls, needed: Collection[Sent] = ()) -> Draft:
    """If some calls are `needed`, the draft has just their variants, and a point for each."""
    every = group(calls.counts, calls.forms, every_float=bool(needed))
    at_hand = _objects(arguments_of(calls.forms[calls.first[0].form]))
    possible = [each for each in every if _objects(each.roots) <= at_hand] or every
    variants = [each for each in every if any(sent in each.calls for sent in needed)] or possible[:MAX_VARIANTS]
    names = Names(calls.region.parameters)
    sharing = None if needed or len(every) > 1 else _shared(variants[0], names, calls)
    for variant in [] if sharing else variants:
        solve(variant, names, calls.measured, calls.world_size)
    if len(every_size := dict.fromkeys(name for variant in variants for name in variant.sizes)) > MAX_SIZES:
        raise InputError(
            "too-many-sizes",
            f"{len(every_size)} numbers vary on their own in the calls of {calls.region.name}; a draft has {MAX_SIZES}",
            hint="write the config yourself, with an `inputs` function that derives them from a few sizes",
        )
    exact = calls.region.options.get("dynamic") is False
    seen = [
        [(point, 1) for point in sharing.requests] if sharing else [(v.points[s], n) for s, n in v.calls.items()]
        for v in variants
    ]
    sizes = ranges.sizes_of([pair for pairs in seen for pair in pairs], every_size, exact=exact)
    where = []
    for at, (variant, pairs) in enumerate(zip(variants, seen, strict=True)):
        conditions = _conditions(variant, pairs, sizes, sharing, exact)
        where += [any_of([f"{VARIANT} != {at}", each]) if len(variants) > 1 else each for each in conditions]
    if needed:
        # Room to shrink in. A request that the model cannot take fails in another way, and so does not count.
        sizes, where = {name: ranges.lowered(size) for name, size in sizes.items()}, []
    extra = [Size(VARIANT, 0, len(variants) - 1)] if len(variants) > 1 else []
    parallel = sharing.parallel if sharing else None
    if calls.has_ranks and not sharing:
        # A config has ranks only by splitting something, so here each gets one of as many as there are.
        extra.append(Size(PROCESSES, calls.world_size, calls.world_size))
        parallel = ContextParallel((calls.world_size,), (PROCESSES,), collectives=True)
    config = replace(base, sizes=(*sizes.values(), *extra), where=tuple(where), context_parallel=parallel)
    points = {} if sharing else dict(_points(variants, config))
    first = sharing.requests[0] if sharing else points.get(calls.first)
    modes = tuple(dict.fromkeys(calls.mode(request) for variant in variants for request, _ in variant.calls))
    graphs = len(modes) * sum(_graphs(pairs, sizes, exact) for pairs in seen) * calls.world_size
    config = replace(
        config, first=first or None, modes=modes, max_graphs=max(base.max_graphs, min(graphs, _MOST_GRAPHS))
    )
    files = {}
    try:
        if len(variants) > 1:
            raise UndeclarableError("the calls differ in more than their sizes")
        config = replace(config, inputs=declare(variants[0], config, calls.context.inference))
    except UndeclarableError as why:
        declared = [size.name for size in config.sizes]
        files[INPUTS_FILE] = function_source(variants, declared, names, base.device, calls.context.inference, str(why))
        config = replace(config, inputs=Reference(INPUTS_FILE, "inputs"))
    notes = tuple(
        dict.fromkeys(_notes(variants, possible[MAX_VARIANTS:], [each for each in every if each not in possible]))
    )
    relations = tuple(dict.fromkeys(text for variant in variants for text in _relations(variant)))
    return Draft(config, files, sum(variant.calls.total() for variant in variants), notes, relations, points)


def _objects(roots: Sequence[Argument]) -> set[tuple[str, str]]:
    return {(each.path, each.part.value) for each in of_kind(roots, *OF_THE_PROGRAM)}


def _shared(variant: Variant, names: Names, calls: Calls) -> Sharing | None:
    if calls.world_size == 1 or calls.orders is None:
        return None
    solve(variant, names, calls.measured, calls.world_size, per_rank=True)
    return _find_sharing(variant, calls.orders)


def _conditions(
    variant: Variant, pairs: Sequence[tuple[Point, int]], sizes: dict[str, Size], sharing: Sharing | None, exact: bool
) -> Iterator[str]:
    own = ranges.sizes_of(pairs, variant.sizes, exact=exact)
    points = [dict(items) for items in dict.fromkeys(tuple(point.items()) for point, _ in pairs)]
    yield from (ranges.within(size) for name, size in own.items() if size != sizes[name])
    if exact:
        yield from ranges.only(points, own)
        return
    yield from ranges.limits(variant.lengths, own, points)
    if sharing:
        total, [world_size] = " + ".join(sharing.parallel.over), sharing.parallel.sizes
        if all(evaluate(total, point) % world_size == 0 for point in points):
            yield f"({total}) % {world_size} == 0"
    else:
        scalars = {
            variant.numbers[each.start] for root in variant.roots for each in root.members if each.part.kind == "int"
        }
        yield from ranges.orderings(scalars, own, points)


def _points(variants: Sequence[Variant], config: Config) -> Iterator[tuple[Sent, Point]]:
    lowest, parallel = {size.name: size.low for size in config.sizes}, config.context_parallel
    for at, variant in enumerate(variants):
        for sent, point in variant.points.items():
            placement = {"cp": parallel.sizes[0], "rank": sent[1]} if parallel else {}
            yield sent, lowest | point | ({VARIANT: at} if len(variants) > 1 else {}) | placement


def _graphs(pairs: Sequence[tuple[Point, int]], sizes: dict[str, Size], exact: bool) -> int:
    """Guess the number of graphs. torch compiles sizes of 0 and 1 apart from the rest, and often large ones too."""
    if exact:
        return len({tuple(point.values()) for point, _ in pairs})
    return 2 * math.prod(1 + (0 in sizes[name].values) + (1 in sizes[name].values) for name in pairs[0][0])


def _relations(variant: Variant) -> Iterator[str]:
    for each in of_kind(variant.roots, "tensor", "int"):
        stem = variant.stems[each]
        numbers = {at: (f"{stem}.shape[{dim}]", f"{stem}_dim{dim}") for dim, at in enumerate(each.sizes)}
        for at, (spelt, own) in (numbers if each.part.kind == "tensor" else {each.start: (stem, stem)}).items():
            if names_in(expression := variant.numbers.get(at, "0")) and expression not in (own, f"{own}_size"):
                yield f"{spelt} == {expression}"


def _notes(variants: Sequence[Variant], dropped: Sequence[Variant], impossible: Sequence[Variant]) -> Iterator[str]:
    if impossible:
        count = plural(sum(each.calls.total() for each in impossible), "call")
        classes = ", ".join(sorted({name for each in impossible for _, name in _objects(each.roots)}))
        yield f"left out {count} with an object that the first call lacks and magicc cannot make ({classes})"
    if dropped:
        count = plural(sum(each.calls.total() for each in dropped), "call")
        yield f"left out {count} in {plural(len(dropped), 'rarer variant')}: other dtypes, flags or list lengths"
    for variant in variants:
        for each in of_kind(variant.roots, "float"):
            if len(values := Counter(request.numbers[each.start] for request, _ in variant.calls)) > 1:
                fixed = f"the draft fixes it at {variant.floats[each.start]}, and another value may compile again"
                yield f"{variant.stems[each]} is a float with {len(values)} values; {fixed}"
        for each in of_kind(variant.roots, "object"):
            yield f"{variant.stems[each]} is a {each.part.value}, and every request gets the one of the first call"


class UndeclarableError(Exception):
    """The config's `inputs` cannot express the call. The message says what needs an inputs function."""


def declare(variant: Variant, config: Config, inference: bool) -> ListInput | MappingInput:
    """A variant as a config's `inputs`. `inference` is whether it is called under `torch.inference_mode`."""
    args, kwargs = variant.roots
    device = config.device
    if any(len(length) > MAX_LENGTH for length in variant.lengths):
        raise UndeclarableError("a size is too long an expression for a config")
    if args.members and kwargs.members:
        raise UndeclarableError("the call has both positional and keyword arguments")

    def declared(argument: Argument) -> Input:
        part = argument.part
        if argument in variant.per_rank and part.kind == "list" and config.context_parallel:
            return PerRankInput(variant.per_rank[argument], config.context_parallel)
        if part.kind == "tensor":
            return _tensor(variant, argument, device, inference)
        if part.kind == "int":
            return IntInput(variant.numbers[argument.start])
        if part.kind == "constant":
            return ConstantInput(part.value)
        if part.kind == "float" and math.isfinite(variant.floats[argument.start]):
            return ConstantInput(variant.floats[argument.start])
        if part.kind == "list" or argument is args:
            return ListInput(tuple(map(declared, argument.members)))
        if part.kind == "dict" and all(type(key) is str and key not in _SPECIAL_KEYS for key in part.keys):
            return MappingInput({member.key: declared(member) for member in argument.members})
        what = {"alias": "a tensor that is passed twice", "object": f"a {part.value}"}.get(part.kind, f"a {part.kind}")
        raise UndeclarableError(f"{variant.stems.get(argument, argument.path)} is {what}")

    inputs = declared(kwargs if kwargs.members else args)
    assert isinstance(inputs, ListInput | MappingInput)
    return inputs


def _tensor(variant: Variant, tensor: Argument, device: str, inference: bool) -> TensorInput:
    part, marks, elements = tensor.part, dict(tensor.part.marks), variant.elements.get(tensor)
    obstacles = {
        "is not contiguous": tensor in variant.orders,
        "is a view with strides or an offset of its own": tensor.offset in variant.numbers,
        f"is on the {part.device} device": part.device != device,
        "is a parameter": part.parameter,
        f"is {part.value}": part.value not in DTYPES,
        "has marks that `inputs` has no key for": bool(marks.keys() - {"dynamic", "unbacked"}),
        f"was {'not ' * inference}made in inference mode": part.inference != inference,
        f"holds {elements and elements.kind}": elements is not None and elements.kind in ("counts", "offsets"),
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        raise UndeclarableError(f"{variant.stems[tensor]} {obstacle}")
    fill = elements.high if elements and elements.kind == "fill" else None
    return TensorInput(
        shape=tuple(variant.numbers[at] for at in tensor.sizes),
        dtype=part.value,
        values=(elements.low, elements.high) if elements and elements.kind == "between" else None,
        fill=fill if fill is None or names_in(fill) else int(fill),
        unbacked=marks.get("unbacked", ()),
        dynamic=marks.get("dynamic", ()),
        requires_grad=part.requires_grad,
    )


@dataclass(frozen=True)
class Sharing:
    parallel: ContextParallel
    requests: list[Point]  # whole ones, in the order in which they came


def _find_sharing(variant: Variant, orders: Sequence[Sequence[RecordedRequest]]) -> Sharing | None:
    """Find a CP split that explains the ranks' calls in `orders`, taking their nth calls for the same request."""
    world_size = len(orders)
    together = [tuple(zip(calls, range(world_size), strict=True)) for calls in zip(*orders, strict=False)]
    together = [group for group in together if all(sent in variant.points for sent in group)]
    if not (distinct := list(dict.fromkeys(together))):
        return None
    local_sizes = {group: [variant.points[sent] for sent in group] for group in distinct}
    listed = {name for expression in variant.per_rank.values() for name in names_in(expression)}
    over = [
        name
        for name in variant.sizes
        if name in listed or any(len({point[name] for point in points}) > 1 for points in local_sizes.values())
    ]
    if not over or not all(_lists_agree(variant, group) for group in distinct):
        return None
    wholes = {
        group: points[0] | {name: sum(point[name] for point in points) for name in over}
        for group, points in local_sizes.items()
    }
    for split in SPLITS:
        expressions = [local_size_expressions(split, over, world_size, rank) for rank in range(world_size)]
        if all(
            [evaluate(expression, wholes[group]) for expression in own] == [point[name] for name in over]
            for group, points in local_sizes.items()
            for own, point in zip(expressions, points, strict=True)
        ):
            parallel = ContextParallel((world_size,), tuple(over), split, collectives=True)
            return Sharing(parallel, [wholes[group] for group in together])
    return None


def _lists_agree(variant: Variant, group: Sequence[tuple[RecordedRequest, int]]) -> bool:
    return all(
        [request.numbers[member.start] for member in ints.members]
        == [evaluate(expression, variant.points[sent] | {"rank": sent[1]}) for sent in group]
        for ints, expression in variant.per_rank.items()
        for request, _ in group
    )
