"""A KV cache goes from one call into the next, in whatever layout the compiled model left it."""

from collections.abc import Iterable

from magicc.config.records import Point
from magicc.prove.signature import Signature
from magicc.report.records import Finding
from magicc.shapes.expr import all_of
from magicc.shapes.point import format_point
from magicc.shapes.search import Search
from magicc.trace.outcome import Layout, Outcome


def carried_finding(search: Search, signature: Signature, calls: Iterable[tuple[Point, Outcome]]) -> Finding | None:
    """A tensor that a call left in its arguments, and that the range has with those sizes but never those strides."""
    for point, outcome in calls:
        for left in outcome.left:
            if _is_undeclared(search, signature, left):
                return Finding(
                    "stride",
                    f"a call leaves {left.path} in a layout that no declared request has",
                    "warning",
                    because=f"after {format_point(point)} it has shape {list(left.sizes)} and strides "
                    f"{list(left.strides)}, so a call that is given it needs a graph of its own",
                    fix="have the `inputs` function make that layout too, or make the tensor contiguous between calls",
                )
    return None


def carried_notes(search: Search, signature: Signature, calls: Iterable[tuple[Point, Outcome]]) -> list[str]:
    finding = carried_finding(search, signature, calls)
    return [f"{finding.message}: {finding.because}; {finding.fix}"] if finding else []


def _is_undeclared(search: Search, signature: Signature, left: Layout) -> bool:
    sizes = {f"{left.path}.size[{dim}]": size for dim, size in enumerate(left.sizes)}
    strides = {f"{left.path}.stride[{dim}]": stride for dim, stride in enumerate(left.strides) if left.sizes[dim] > 1}
    pieces = [piece for piece in signature.pieces if sizes.keys() | strides.keys() <= piece.values.keys()]

    def is_declared(wanted: dict[str, int]) -> bool:
        conditions = (
            all_of([piece.when, *(f"({piece.values[name]}) == {value}" for name, value in wanted.items())])
            for piece in pieces
        )
        return any(search.any(condition) is not None for condition in conditions)

    return 0 not in left.sizes and not is_declared(sizes | strides) and is_declared(sizes)
