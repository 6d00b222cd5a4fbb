"""The part of a draft that says what the requests are: sizes, conditions, ranks, inputs and modes."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from magicc.config.records import Config, ContextParallel, Point, Reference, Size
from magicc.errors import InputError
from magicc.record.arguments import OF_THE_PROGRAM, Argument, arguments_of, of_kind
from magicc.record.draft import ranges
from magicc.record.draft.calls import Calls
from magicc.record.draft.declared import UndeclarableError, declare
from magicc.record.draft.function import function_source
from magicc.record.draft.names import PROCESSES, VARIANT, Names
from magicc.record.draft.ranks import Sharing, find_sharing
from magicc.record.draft.variants import Sent, Variant, group, solve
from magicc.shapes.expr import any_of, evaluate, names_in
from magicc.shapes.words import plural

INPUTS_FILE = "magicc_inputs.py"
MAX_VARIANTS = 8
MAX_SIZES = 48
_MOST_GRAPHS = 1024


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
    return find_sharing(variant, calls.orders)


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
    """At a guess. torch compiles sizes of 0 and 1 apart from the rest, and often large ones too."""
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
