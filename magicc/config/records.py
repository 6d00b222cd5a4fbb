"""A validated config. Expressions are canonical text from `magicc.shapes.expr`.

These records go to workers but never to disk: bundles and cases store the config in the user's own syntax.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from magicc.config.variables import expand_home
from magicc.location import Location
from magicc.shapes.point import Mode as Mode
from magicc.shapes.point import Point as Point
from magicc.shapes.splits import Split

# The keys that `program:` leaves no room for, each with what does that job.
DECIDED_BY_A_PROGRAM = {
    "inputs": "the function that it returns makes its own inputs from the sizes",
    "compile": "it calls torch.compile itself",
    "modes": "it sets its own grad mode",
    "dtype": "it chooses its own dtypes",
}

GRAPHS_PER_RANK = 64
OWN_PYTHON = "{python}"  # as the first word of a command: the interpreter that runs magicc


@dataclass(frozen=True)
class Reference:
    """`FILE:NAME` (relative to the config's folder) or `MODULE:NAME`."""

    target: str
    name: str
    kind: Literal["reference"] = "reference"

    @property
    def is_file(self) -> bool:
        return self.target.endswith(".py")

    def __str__(self) -> str:
        return f"{self.target}:{self.name}"


@dataclass(frozen=True)
class Command:
    """`command:`, for a model that only the user's program can build."""

    argv: tuple[str, ...]
    cwd: str = "."  # relative to the config's folder
    region: str | None = None  # the compiled region to drive; None: the first that the program calls
    kind: Literal["program"] = "program"

    def __str__(self) -> str:
        return shlex.join(self.argv)


@dataclass(frozen=True)
class Size:
    name: str
    low: int
    high: int  # always one of the values
    step: int = 1
    listed: tuple[int, ...] = ()  # ascending; when given, the only values

    @property
    def values(self) -> Sequence[int]:
        return self.listed or range(self.low, self.high + 1, self.step)


@dataclass(frozen=True)
class ContextParallel:
    sizes: tuple[int, ...]  # ascending
    over: tuple[str, ...]
    split: Split = "contiguous"
    collectives: bool = False  # the ranks talk to each other inside the model


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[str, ...]
    dtype: str = "float32"  # an attribute of torch
    values: tuple[str, str] | None = None  # inclusive bounds, as expressions
    fill: bool | int | float | str | None = None  # text is an expression
    unbacked: tuple[int, ...] = ()  # dimensions, counted from the front
    dynamic: tuple[int, ...] = ()
    requires_grad: bool = False
    kind: Literal["tensor"] = "tensor"


@dataclass(frozen=True)
class IntInput:
    expression: str
    kind: Literal["int"] = "int"


@dataclass(frozen=True)
class PerRankInput:
    """A list with the expression's value on each rank."""

    expression: str
    parallel: ContextParallel
    kind: Literal["per-rank"] = "per-rank"


@dataclass(frozen=True)
class ConstantInput:
    value: bool | float | str | None
    kind: Literal["constant"] = "constant"


@dataclass(frozen=True)
class ListInput:
    items: tuple[Input, ...]
    kind: Literal["list"] = "list"


@dataclass(frozen=True)
class MappingInput:
    items: dict[str, Input]
    kind: Literal["mapping"] = "mapping"


Input = TensorInput | IntInput | PerRankInput | ConstantInput | ListInput | MappingInput


@dataclass(frozen=True)
class Tolerance:
    """How far a result may differ from eager's. None stands for the default of the result's dtype."""

    rtol: float | None = None
    atol: float | None = None


@dataclass(frozen=True)
class Ignore:
    """Findings that the config accepts."""

    code: str
    reason: str
    file: str | None = None  # from the config's folder, or from site-packages; None: anywhere
    line: int | None = None

    @property
    def place(self) -> str | None:
        return self.file and str(Location(self.file, self.line))


@dataclass(frozen=True)
class Config:
    folder: str  # absolute
    model: Reference | Command
    inputs: Reference | ListInput | MappingInput
    sizes: tuple[Size, ...] = ()
    model_args: dict[str, Any] = field(default_factory=dict)
    device: str = "auto"
    dtype: str | None = None
    where: tuple[str, ...] = ()
    context_parallel: ContextParallel | None = None
    first: Point | None = None
    compile: dict[str, Any] | None = field(default_factory=dict)  # None: the model compiles itself
    guards: Literal["kept", "dropped"] = "kept"
    modes: tuple[Mode, ...] = ("inference",)
    threads: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    caches: tuple[str, ...] = ()  # variables that name further compilers' cache folders
    tolerance: Tolerance = Tolerance()
    pins: Literal["auto", "off"] = "auto"
    max_graphs: int = GRAPHS_PER_RANK
    timeout: float = 900.0  # seconds for one call, its compile included
    gpu_indices: tuple[int, ...] = ()  # the GPUs that a bundle must serve; none: only that of `device`
    ignore: tuple[Ignore, ...] = ()
    # `program:`. Then `model` builds a function that serves a request, and `inputs` gives that the sizes as keywords.
    is_program: bool = False
    edits: dict[str, str] = field(default_factory=dict)  # the text that `fix` tries in place of each of these files
    # Where each key was written: "" is the file, then "model", "where.0", "settings.torch.a.b", "inputs.0"...
    places: dict[str, Location] = field(default_factory=dict, compare=False)

    @property
    def environ(self) -> dict[str, str]:
        """`env` for a process on this host."""
        return expand_home(self.env)

    @property
    def has_collectives(self) -> bool:
        return self.context_parallel is not None and self.context_parallel.collectives

    @property
    def default_max_graphs(self) -> int:
        """With collectives, each rank of each CP size is a process with graphs of its own."""
        parallel = self.context_parallel
        return GRAPHS_PER_RANK * (sum(parallel.sizes) if parallel and parallel.collectives else 1)

    @property
    def model_key(self) -> str:
        return "program" if self.is_program else "model"

    def place(self, key: str) -> Location | None:
        """Where `key` was written, or else its nearest parent."""
        while key and key not in self.places:
            key = key.rpartition(".")[0]
        return self.places.get(key)
