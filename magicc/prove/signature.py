"""The guard inputs of a request's arguments, as expressions over its sizes."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from magicc.bundle.files import read_checked
from magicc.bundle.records import Manifest
from magicc.bundle.staging import SIGNATURE
from magicc.codec import decode, encode
from magicc.config.records import (
    ConstantInput,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    Point,
    TensorInput,
)
from magicc.procs.job import Sign, Signed
from magicc.shapes.expr import ExpressionError, all_of, any_of, evaluate, holds, names_in, negate, tidy
from magicc.shapes.inference import infer_expression
from magicc.shapes.range import as_on_rank
from magicc.shapes.search import Search
from magicc.trace.records import Piece

MAX_PIECES = 32
MAX_MEASURED = 512  # a range up to this size is measured at every point
MEASURED_SAMPLES = 24
FORMAT = 1
_RANGE_KEYS = ("sizes", "where", "context_parallel")


@dataclass(frozen=True)
class Signature:
    """The pieces cover the range and do not overlap."""

    pieces: tuple[Piece, ...]
    enumerated: bool = False
    doubt: str | None = None
    # The paths through an `inputs` function. They can differ in what it does besides its result.
    branches: tuple[str, ...] = ()

    def piece_at(self, local_sizes: Point) -> Piece | None:
        return next((piece for piece in self.pieces if holds(piece.when, local_sizes)), None)

    @cached_property
    def varying(self) -> tuple[str, ...]:
        """The distinct expressions of the dimensions and integers that depend on a size."""
        expressions = (
            expression
            for piece in self.pieces
            for name, expression in piece.values.items()
            if name.rpartition(".")[2].startswith(("size[", "value")) and names_in(expression)
        )
        return tuple(dict.fromkeys(expressions))


def declared_signature(inputs: ListInput | MappingInput) -> Signature:
    """Forms are left out: with declared inputs they are the same at every point."""
    root = "args" if isinstance(inputs, ListInput) else "kwargs"
    pieces = []
    for cp in next(_rank_counts(inputs), [1]):
        values = {"args.length": "0"} | dict(_declared(root, inputs, cp))
        pieces.append(Piece(f"cp == {cp}", {name: tidy(expression) for name, expression in values.items()}))
    return Signature(_merged(pieces))


def _rank_counts(declared: Input) -> Iterator[Sequence[int]]:
    """The lengths that each `per_rank` list takes."""
    match declared:
        case PerRankInput(parallel=parallel):
            yield parallel.sizes
        case ListInput(items):
            yield from (counts for item in items for counts in _rank_counts(item))
        case MappingInput(named):
            yield from (counts for item in named.values() for counts in _rank_counts(item))


def function_signature(search: Search, sign: Callable[[Sign], Signed]) -> Signature:
    """Run the `inputs` function on symbols, once for each branch that it takes in the range."""
    pieces: list[Piece] = []
    modest = search.range.modest()
    while (point := search.nearest(modest, *(negate(piece.when) for piece in pieces))) is not None:
        local_sizes = search.range.local_sizes(point)
        measured, signed = sign(Sign(local_sizes, symbolic=False)).piece, sign(Sign(local_sizes, symbolic=True))
        piece = _confirmed(signed.piece, measured, local_sizes)
        if piece is None or len(pieces) == MAX_PIECES:
            obstacle = "it branches on every size" if piece else signed.obstacle or "its result was another"
            return _measured_signature(search, sign, obstacle)
        pieces.append(piece)
    return Signature(_merged(pieces), branches=tuple(piece.when for piece in pieces))


def _confirmed(symbolic: Piece | None, measured: Piece | None, local_sizes: Point) -> Piece | None:
    if symbolic is None or measured is None:
        return None
    try:
        piece = Piece(tidy(symbolic.when), {name: tidy(text) for name, text in symbolic.values.items()})
    except ExpressionError:
        return None
    values = {name: str(evaluate(text, local_sizes)) for name, text in piece.values.items()}
    return piece if holds(piece.when, local_sizes) and values == measured.values else None


def _merged(pieces: list[Piece]) -> tuple[Piece, ...]:
    groups: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for piece in pieces:
        groups.setdefault(tuple(piece.values.items()), []).append(piece.when)
    return tuple(Piece(any_of(whens) if len(groups) > 1 else "True", dict(values)) for values, whens in groups.items())


def _measured_signature(search: Search, sign: Callable[[Sign], Signed], obstacle: str) -> Signature:
    declared = search.range
    everywhere = declared.count <= MAX_MEASURED
    points = list(declared) if everywhere else search.random_points(MEASURED_SAMPLES, 0)
    points += filter(None, [] if everywhere else [search.smallest(), search.nearest(declared.modest())])
    seen = []
    for local_sizes in map(declared.local_sizes, points):
        piece = sign(Sign(local_sizes, symbolic=False)).piece
        assert piece is not None
        seen.append((local_sizes, piece.values))
    inferred = {
        name: infer_expression([(local_sizes, int(values[name])) for local_sizes, values in seen if name in values], ())
        for name in dict.fromkeys(name for _, values in seen for name in values)
    }
    known = {name: expression for name, expression in inferred.items() if expression is not None}
    if not everywhere:
        doubt = f"the inputs function cannot run on symbols ({obstacle}), so it was measured at {len(seen)} points"
        return Signature((Piece("True", known),), doubt=doubt)
    pieces = [
        Piece(
            all_of(f"{name} == {value}" for name, value in local_sizes.items()),
            {name: known.get(name, value) for name, value in values.items()},
        )
        for local_sizes, values in seen
    ]
    return Signature(_merged(pieces), enumerated=True)


def _declared(path: str, declared: Input, cp: int) -> Iterator[tuple[str, str]]:
    match declared:
        case TensorInput(shape=shape):
            for dim, size in enumerate(shape):
                yield f"{path}.size[{dim}]", size
                yield (
                    f"{path}.stride[{dim}]",
                    " * ".join(["1", *(f"max({later}, 1)" for later in shape[dim + 1 :])]),
                )
            yield f"{path}.offset", "0"
        case IntInput(expression):
            yield f"{path}.value", expression
        case ListInput(items):
            yield f"{path}.length", str(len(items))
            for at, item in enumerate(items):
                yield from _declared(f"{path}[{at}]", item, cp)
        case MappingInput(named):
            yield f"{path}.length", str(len(named))
            for name, item in named.items():
                yield from _declared(f"{path}[{name!r}]", item, cp)
        case PerRankInput(expression, parallel):
            each = (IntInput(as_on_rank(expression, parallel, rank)) for rank in range(cp))
            yield from _declared(path, ListInput(tuple(each)), cp)
        case ConstantInput():
            pass


def dump_signature(signature: Signature) -> bytes:
    return json.dumps({"format": FORMAT, **encode(signature)}).encode()


def parse_signature(content: bytes) -> Signature | None:
    """Read `signature.json`. Returns None for a later format."""
    fields = json.loads(content)
    return decode(Signature, fields) if fields["format"] <= FORMAT else None


def stored_signature(parts: Sequence[tuple[Path, Manifest]], document: Mapping[str, Any]) -> Signature | None:
    """That of a part with the range of this config. Outside its own range, the function may take other branches."""
    for bundle, manifest in parts:
        if SIGNATURE in manifest.files and all(manifest.config.get(key) == document.get(key) for key in _RANGE_KEYS):
            return parse_signature(read_checked(bundle, manifest, SIGNATURE))
    return None
