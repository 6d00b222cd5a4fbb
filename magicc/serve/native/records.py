"""AOTInductor packages, as `native/index.json` describes them. docs/reference/formats.md has each field."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from magicc.codec import STORED_AS
from magicc.shapes.point import Point


@dataclass(frozen=True)
class PackagePart:
    """The structure of an argument or an output."""

    kind: Literal["tensor", "int", "constant", "list", "tuple", "dict", "object"]
    value: Any = None  # a tensor's dtype and rank, a constant, or an object's `module:class`
    items: tuple[PackagePart, ...] = ()
    keys: tuple[Any, ...] = ()  # of a dict's or an object's items


@dataclass(frozen=True)
class Weight:
    dtype: str
    shape: tuple[int, ...]
    stride: tuple[int, ...]


@dataclass(frozen=True)
class Package:
    """Its inputs are the weights, then the tensors of the arguments, then one tensor whose shape is `carried`."""

    file: str
    local_sizes: Point = field(metadata={STORED_AS: "shares"})  # the request that it was exported at
    oblivious: bool  # exported under backed_size_oblivious
    args: PackagePart
    kwargs: PackagePart
    output: PackagePart
    # each name in `guards`, with the part of the arguments that it stands for
    guard_inputs: dict[str, str] = field(metadata={STORED_AS: "quantities"})
    guards: tuple[str, ...]
    carried: tuple[str, ...]  # the ints that vary
    weights: dict[str, Weight]
    layers: dict[str, str]  # the class of each submodule
    # Only in packages of the first release, which cannot read one without it: the plain values that the model read.
    attributes: dict[str, str] | None = None
    point: Point = field(default_factory=dict)
    model_guards: Any = None  # Dynamo's guards on all but the arguments, as `SavedGuards`


@dataclass(frozen=True)
class Index:
    packages: tuple[Package, ...]
