"""List the dimensions that operations line up while Dynamo traces."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from magicc.dynamo import places
from magicc.dynamo.frames import CompiledFrame
from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.symbols import as_first_seen, symbolic_expression
from magicc.location import Location
from magicc.trace.records import Broadcast

_ADDED_TO_PRODUCT = {"addmm", "baddbmm", "addbmm", "addmv"}
# These broadcast like pointwise operations, without their tag.
_AMONG_OPERANDS = {"copy", "masked_fill", "masked_scatter", "masked_select", "linalg_cross", "where", "dist", "normal"}
_AMONG_OPERANDS |= {"mse_loss", "smooth_l1_loss", "huber_loss", "floor_divide", "complex", "polar", "rsub"}


class BroadcastWatch:
    """Sees operations as the fake tensors do, so matmul, attention and the like arrive as their `expand`."""

    def __init__(self) -> None:
        self._pairs: list[tuple[str, Any, Any, Location | None]] = []
        self._depth = 0
        Patch.FAKE_DISPATCH.listen(self._dispatch)

    def take(self, compiled: CompiledFrame) -> list[Broadcast]:
        """The broadcasts of the frame just compiled whose stretching dimension stayed dynamic."""
        found = []
        for operation, stretched, target, location in self._pairs:
            if symbolic_expression(stretched) is not None:
                sizes = tuple(compiled.over_sources(size) for size in map(as_first_seen, (stretched, target)))
                found.append(Broadcast(operation, sizes, location))
        self._pairs.clear()
        return list(dict.fromkeys(found))

    def _dispatch(self, original: Around, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch._guards import TracingContext

        self._depth += 1
        try:
            result = original(mode, op, types, args, kwargs)
        finally:
            self._depth -= 1
        if self._depth == 0 and hasattr(op, "overloadpacket"):
            name = op.overloadpacket.__name__.strip("_")
            for shape, other in _aligned_shapes(name, op, [*args, *(kwargs or {}).values()]):
                for size, target in zip(shape[::-1], other[::-1], strict=False):
                    if isinstance(size, torch.SymInt) and as_first_seen(size) != as_first_seen(target):
                        self._pairs.append((name, size, target, places.in_stack(TracingContext.extract_stack())))
        return result


def _aligned_shapes(name: str, op: Any, args: list[Any]) -> Iterator[Sequence[Sequence[Any]]]:
    """The pairs of operand shapes that are lined up. A result's shape is of no use: it already equals them."""
    shapes = [arg.shape for arg in args if isinstance(arg, torch.Tensor)]
    if name.startswith("expand"):
        asked = [
            own if type(size) is int and size == -1 else size
            for own, size in zip(shapes[0][::-1], args[1][::-1], strict=False)
        ]
        yield from itertools.permutations([shapes[0], asked[::-1]])
    elif name in _ADDED_TO_PRODUCT:
        yield shapes[0], (*shapes[1][:-1], *shapes[2][-1:]) if name != "addmv" else shapes[1][:1]
    elif name == "addr":
        yield shapes[0], (*shapes[1], *shapes[2])
    elif torch.Tag.pointwise in op.tags or name in _AMONG_OPERANDS:
        yield from itertools.permutations(shapes, 2)
    elif name.startswith("index") and isinstance(args[1], list | tuple):
        indices = [index for index in args[1] if index is not None and index.dtype != torch.bool]
        yield from itertools.permutations([index.shape for index in indices], 2)
        if name.startswith("index_put") and len(indices) == len(args[1]) and indices:
            yield args[2].shape, (*indices[0].shape, *args[0].shape[len(indices) :])
    elif name.startswith("scaled_dot_product"):
        query, key = shapes[:2]
        for mask in shapes[3:]:
            yield mask, (*query[:-1], key[-2])
