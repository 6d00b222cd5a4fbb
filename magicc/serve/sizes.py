"""Helpers that keep sizes symbolic, for use in model code."""

import inspect
import operator
from collections.abc import Sequence
from typing import Any

import torch

from magicc.dynamo.names import OBLIVIOUS
from magicc.dynamo.places import is_model_code
from magicc.dynamo.queries import graph_may_break, has_compiled, mark_dynamic, mark_unbacked
from magicc.dynamo.settings import read_setting

_started_dynamic: set[tuple[str, int]] = set()


def size_carrier(sizes: Sequence[int] | torch.Tensor) -> torch.Tensor:
    """A tensor whose shape is `sizes` and that holds no data. Pass it to compiled code in place of the ints.

    Each dimension is an unbacked symbol there, so none is specialized for being 0, 1 or equal to another.
    Called inside compiled code it breaks the graph, so that the code after it gets the new symbols. Under
    `fullgraph=True` it cannot, and the sizes stay what they were.
    """
    if torch.compiler.is_compiling() and not graph_may_break():
        return _without_data(sizes.tolist() if isinstance(sizes, torch.Tensor) else list(sizes))
    return _marked_carrier(sizes)  # type: ignore[no-any-return]


def require_dynamic(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    """Mark `dim` dynamic and return the tensor. Raises ValueError if a first call would make it static anyway.

    torch compiles a size of 0 or 1 as a constant whatever its marks say. Such a size is accepted once this line
    has passed on a larger one and that has been compiled.
    """
    if not torch.compiler.is_compiling() or graph_may_break():
        _require_dynamic(tensor, dim)
    return tensor


def _without_data(sizes: list[int]) -> torch.Tensor:
    # Strides of 0 do not depend on the sizes, so there is nothing to guard in them.
    return torch.empty_strided(sizes, [0] * len(sizes), dtype=torch.uint8, device="cpu")


# Dynamo refuses to trace a mark, and `is_compiling()` alone would skip it.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _marked_carrier(sizes: Sequence[int] | torch.Tensor) -> torch.Tensor:
    given = sizes.tolist() if isinstance(sizes, torch.Tensor) else sizes
    # magicc itself calls an `inputs` function with symbols.
    numbers: list[Any] = [size if isinstance(size, torch.SymInt) else operator.index(size) for size in given]
    if any(number < 0 for number in numbers):
        raise ValueError(f"a size cannot be negative: {numbers}")
    carrier = _without_data(numbers)
    for dim in range(len(numbers)):
        mark_unbacked(carrier, dim)
    return carrier


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _require_dynamic(tensor: torch.Tensor, dim: int) -> None:
    size, caller = tensor.size(dim), _caller()
    if size > 1:
        _started_dynamic.add(caller)
    elif not (caller in _started_dynamic and has_compiled()) and not read_setting(OBLIVIOUS):
        raise ValueError(
            f"dimension {dim} has size {size} in the first call, so torch.compile would make it static although it "
            "is marked dynamic. Send a request of size 2 or more first, or set backed_size_oblivious."
        )
    mark_dynamic(tensor, dim % tensor.dim())


def _caller() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame and not is_model_code(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
