"""Take arguments and outputs apart into the flat tensors that a package takes and returns."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from magicc.agent.worker.arguments import is_integer, is_strided
from magicc.dynamo.export import ExportError
from magicc.serve.native.records import Part

Leaves = dict[str, Any]  # tensors and ints by their path


def take_apart(path: str, value: Any, leaves: Leaves, *, is_output: bool = False) -> Part:
    def items_of(pairs: Any) -> tuple[Part, ...]:
        return tuple(take_apart(f"{path}[{key!r}]", item, leaves, is_output=is_output) for key, item in pairs)

    if is_strided(value):
        leaves[path] = value
        return Part("tensor", [str(value.dtype).removeprefix("torch."), value.dim()])
    if is_integer(value) and not (is_output and isinstance(value, int)):
        leaves[path] = value
        return Part("int")
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return Part("constant", value)
    if type(value) in (list, tuple):
        return Part("list" if type(value) is list else "tuple", items=items_of(enumerate(value)))
    if type(value) is dict and all(type(key) in (str, int) for key in value):
        return Part("dict", items=items_of(value.items()), keys=tuple(value))
    if is_output and (named := _fields(value)) is not None:
        name = f"{type(value).__module__}:{type(value).__qualname__}"
        return Part("object", name, items_of(named.items()), tuple(named))
    raise ExportError(f"{path} is a {type(value).__name__}, which a native graph cannot take or return")


def put_together(part: Part, path: str, leaf: Callable[[str], Any]) -> Any:
    """The arguments again, with each tensor and int replaced."""
    if part.kind in ("tensor", "int"):
        return leaf(path)
    if part.kind == "constant":
        return part.value
    keys = part.keys if part.kind == "dict" else range(len(part.items))
    items: Iterator[Any] = (
        put_together(item, f"{path}[{key!r}]", leaf) for key, item in zip(keys, part.items, strict=True)
    )
    return (
        dict(zip(keys, items, strict=True))
        if part.kind == "dict"
        else list(items)
        if part.kind == "list"
        else tuple(items)
    )


def as_tensor(leaf: Any, device: str) -> torch.Tensor:
    """An int leaves a package as the length of a tensor without data."""
    return leaf if isinstance(leaf, torch.Tensor) else torch.empty((leaf, 0), dtype=torch.uint8, device=device)


def _fields(value: Any) -> dict[str, Any] | None:
    """The keywords that make the value again. Hugging Face's outputs are dataclasses."""
    if "<locals>" in type(value).__qualname__:
        return None
    if dataclasses.is_dataclass(value) and all(field.init for field in dataclasses.fields(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return dict(value) if type(value).__name__ == "OrderedDict" and all(type(key) is str for key in value) else None
