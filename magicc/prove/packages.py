"""Native packages as traces, so that their cover is proved as the cached graphs' is."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from magicc.config.records import Point
from magicc.location import Location
from magicc.prove.cover import Cover, Served
from magicc.prove.signature import Signature
from magicc.serve.native.records import Package
from magicc.shapes.classes import class_of, value_classes
from magicc.shapes.expr import all_of, evaluate, fixed_value, negate
from magicc.shapes.search import Search
from magicc.trace.records import Condition, Frame, GuardInput, Trace


def native_cover(search: Search, signature: Signature, packages: Sequence[Package]) -> Cover:
    return Cover(search, signature, [_trace(signature, package) for package in packages])


def varying_arguments(signature: Signature) -> tuple[str, ...]:
    """The names of the dimensions and ints that are not the same throughout the range."""
    names = dict.fromkeys(name for piece in signature.pieces for name in piece.values)
    expressions = {name: {piece.values[name] for piece in signature.pieces if name in piece.values} for name in names}
    return tuple(
        name
        for name, seen in expressions.items()
        if name.rpartition(".")[2].startswith(("size[", "value")) and (len(seen) > 1 or seen & set(signature.varying))
    )


def within_range(package: Package, search: Search, signature: Signature) -> Package:
    """Keep the package to the sizes that were declared, as nothing beyond them gets checked."""
    guards = []
    for name, argument in _varying(package, signature).items():
        values = [
            evaluate(piece.values[argument], search.range.local_sizes(point))
            for piece in signature.pieces
            if argument in piece.values
            for point in search.extremes(piece.values[argument], piece.when)
        ]
        guards.append(f"{min(values)} <= {name} <= {max(values)}")
    return replace(package, guards=(*package.guards, *guards))


def without_class(package: Package, signature: Signature, local_sizes: Point) -> Package:
    """Keep from the package every request that has its 0s and 1s where these local sizes do."""
    piece, names = signature.piece_at(local_sizes), _varying(package, signature)
    assert piece is not None
    values = {name: evaluate(piece.values[argument], local_sizes) for name, argument in names.items()}
    return replace(package, guards=(*package.guards, negate(class_of(values, list(names)))))


def fixed_size(search: Search, served: Served, most: int) -> str | None:
    """A guard that fixes a size of which the range has more than `most` values."""
    for guard in served.guards:
        if (fixed := fixed_value(guard.text)) and fixed[1] > 1:
            values = itertools.islice(value_classes(search, fixed[0], "True"), most + 1)
            if len(list(values)) > most:
                return guard.text
    return None


def fewest(search: Search, signature: Signature, packages: Sequence[Package]) -> list[Package]:
    """Drop each package whose requests the others serve too, the latest first."""
    regions = [served.condition for served in native_cover(search, signature, packages).served]
    kept = list(range(len(packages)))
    for at in kept[::-1]:
        if search.any(regions[at], all_of(negate(regions[other]) for other in kept if other != at)) is None:
            kept.remove(at)
    return [packages[at] for at in kept]


def with_every_size(package: Package, signature: Signature) -> Package:
    """The package with a name for each size that varies, even if no guard of torch's reads it."""
    piece = signature.piece_at(package.local_sizes) or signature.pieces[0]
    missing = [each for each in varying_arguments(signature) if each in piece.values]
    missing = [each for each in missing if each not in package.guard_inputs.values()]
    names = {f"q{len(package.guard_inputs) + at}": argument for at, argument in enumerate(missing)}
    return replace(package, guard_inputs=package.guard_inputs | names)


def _varying(package: Package, signature: Signature) -> dict[str, str]:
    varying = varying_arguments(signature)
    return {name: argument for name, argument in package.guard_inputs.items() if argument in varying}


def _trace(signature: Signature, package: Package) -> Trace:
    piece = signature.piece_at(package.local_sizes) or signature.pieces[0]
    # The runtime checks the arguments' whole structure, which here is their forms and lengths.
    structure = [name for name in piece.values if name.endswith((".form", ".length"))]
    fixed = {f"q{len(package.guard_inputs) + at}": argument for at, argument in enumerate(structure)}
    guard_inputs = {
        name: GuardInput(argument, "size", evaluate(piece.values.get(argument, "-1"), package.local_sizes), argument)
        for name, argument in (package.guard_inputs | fixed).items()
    }
    guards = [*package.guards, *(f"{name} == {guard_inputs[name].value}" for name in fixed)]
    conditions = tuple(Condition(guard, "guard") for guard in guards)
    frame = Frame("native", Location(package.file), guard_inputs, conditions, key=package.file)
    return Trace("inference", package.point, package.local_sizes, (frame,))
