"""A `Config` as JSON data in the user's own syntax.

Defaults are written out, so that a stored config keeps its meaning if a default changes. The order of `sizes`
and of keyword inputs matters: do not sort the keys when storing it.
"""

import math
import re
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from magicc.config.records import (
    DECIDED_BY_A_PROGRAM,
    Command,
    Config,
    ConstantInput,
    ContextParallel,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    Reference,
    Size,
    TensorInput,
)


def to_document(config: Config) -> dict[str, Any]:
    model, parallel = config.model, config.context_parallel
    document = {
        config.model_key: str(model) if isinstance(model, Reference) else None,
        "command": _command(model) if isinstance(model, Command) else None,
        "model_args": config.model_args or None,
        "device": config.device,
        "dtype": config.dtype,
        "sizes": {size.name: _size(size) for size in config.sizes} or None,
        "where": list(config.where) or None,
        "context_parallel": parallel and _parallel(parallel),
        "first": config.first,
        "inputs": str(config.inputs) if isinstance(config.inputs, Reference) else _input(config.inputs),
        "compile": False if config.compile is None else config.compile,
        "guards": config.guards,
        "modes": list(config.modes),
        "threads": config.threads,
        "settings": config.settings or None,
        "env": config.env or None,
        "caches": list(config.caches) or None,
        "tolerance": _present(asdict(config.tolerance)) or None,
        "pins": config.pins,
        "max_graphs": config.max_graphs,
        "timeout": config.timeout,
        "gpu_indices": list(config.gpu_indices) or None,
        "ignore": [_present({"code": each.code, "place": each.place, "reason": each.reason}) for each in config.ignore]
        or None,
    }
    if config.is_program:
        document |= dict.fromkeys(DECIDED_BY_A_PROGRAM)
    return deepcopy(_present(document))


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _command(program: Command) -> dict[str, Any]:
    return _present({"run": list(program.argv), "cwd": program.cwd, "region": program.region})


def _parallel(parallel: ContextParallel) -> dict[str, Any]:
    fields = {"sizes": list(parallel.sizes), "over": list(parallel.over), "split": parallel.split}
    return _present(fields | {"collectives": parallel.collectives or None})


def _size(size: Size) -> Any:
    if size.listed:
        return list(size.listed)
    if size.step > 1:
        return {"min": size.low, "max": size.high, "step": size.step}
    return size.low if size.low == size.high else f"{size.low}..{size.high}"


def _input(value: Input) -> Any:
    match value:
        case TensorInput():
            return _tensor(value)
        case IntInput(expression):
            return _expression(expression)
        case PerRankInput(expression):
            return {"per_rank": _expression(expression)}
        case ConstantInput(constant):
            return {"constant": constant} if isinstance(constant, str) else constant
        case ListInput(items):
            return [_input(item) for item in items]
        case MappingInput(named):
            return {name: _input(item) for name, item in named.items()}


def _tensor(tensor: TensorInput) -> dict[str, Any]:
    infinite = isinstance(tensor.fill, float) and math.isinf(tensor.fill)
    fields = {
        "shape": [_expression(length) for length in tensor.shape],
        "dtype": tensor.dtype,
        "values": tensor.values and "..".join(tensor.values),
        "fill": str(tensor.fill).replace("inf", ".inf") if infinite else tensor.fill,
        "unbacked": list(tensor.unbacked) or None,
        "dynamic": list(tensor.dynamic) or None,
        "requires_grad": tensor.requires_grad or None,
    }
    return _present(fields)


def _expression(text: str) -> int | str:
    return int(text) if re.fullmatch("0|-?[1-9][0-9]{0,18}", text) else text
