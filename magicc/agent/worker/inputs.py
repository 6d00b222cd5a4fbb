"""Make a request's arguments from its sizes, or load them from a file."""

import inspect
import pickle
import random
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from magicc.agent.worker.faults import is_out_of_memory
from magicc.agent.worker.model import resolve, user_code_error
from magicc.config.records import (
    Config,
    ConstantInput,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    Reference,
    TensorInput,
)
from magicc.dynamo.queries import mark_dynamic, mark_unbacked
from magicc.dynamo.saved import FORMAT, unpack
from magicc.errors import InputError
from magicc.location import Location
from magicc.shapes.expr import evaluate
from magicc.shapes.point import on_rank


@dataclass(frozen=True)
class Arguments:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    models: tuple[torch.nn.Module, ...] = ()  # those that are the program's own, such as a compiled method's `self`


class Inputs:
    def __init__(self, config: Config, device: str, first_call: Arguments | None = None) -> None:
        """`first_call` has the arguments with which a program called its region."""
        self._config = config
        self._first_call = first_call
        self._device = torch.device(device)
        declared = config.inputs
        self._function = resolve(config, "inputs", declared) if isinstance(declared, Reference) else None

    @property
    def takes_first_call(self) -> bool:
        return self._function is not None and "first_call" in inspect.signature(self._function).parameters

    def make(self, local_sizes: Mapping[str, Any], seed: int) -> Arguments:
        """The same sizes and seed give equal arguments that share no memory."""
        torch.manual_seed(seed)
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed)
        declared = self._config.inputs
        made = self._call(local_sizes) if isinstance(declared, Reference) else self._declared(declared, local_sizes)
        if self._config.is_program:
            made |= {name: local_sizes[name] for name in ("cp", "rank") if name in local_sizes}
        given = [*self._first_call.args, *self._first_call.kwargs.values()] if self._first_call else []
        return replace(
            self._as_arguments(made), models=tuple(each for each in given if isinstance(each, torch.nn.Module))
        )

    def _as_arguments(self, made: Any) -> Arguments:
        declared = self._config.inputs
        if isinstance(made, Mapping):
            return Arguments((), dict(made))
        if isinstance(made, tuple | list | torch.Tensor):
            return Arguments((made,) if isinstance(made, torch.Tensor) else tuple(made), {})
        if hasattr(made, "args") and hasattr(made, "kwargs"):
            return Arguments(tuple(made.args), dict(made.kwargs))
        raise self._error(f"{declared} returned {type(made).__name__}", "return a tuple or a dict of arguments")

    def _call(self, local_sizes: Mapping[str, Any]) -> Any:
        assert self._function is not None
        named = inspect.signature(self._function).parameters
        extras: dict[str, Any] = {
            "device": self._device,
            "cp": local_sizes.get("cp", 1),
            "rank": local_sizes.get("rank", 0),
        }
        if "ranks" in named and self._config.has_collectives:
            sizes = [size.name for size in self._config.sizes]
            extras["ranks"] = [{name: each[name] for name in sizes} for each in self._on_each_rank(local_sizes)]
        extras |= {"first_call": self._first_call} if self._first_call else {}
        keywords = {size.name: local_sizes[size.name] for size in self._config.sizes}
        try:
            return self._function(**keywords, **{name: extras[name] for name in extras if name in named})
        except Exception as error:
            if is_out_of_memory(error):
                raise
            what = f"{self._config.inputs} failed at {_format(local_sizes)}"
            raise user_code_error(self._config, "inputs", what, error) from None

    def _declared(self, declared: Input, local_sizes: Mapping[str, int]) -> Any:
        match declared:
            case TensorInput():
                return self._tensor(declared, local_sizes)
            case IntInput(expression):
                return self._evaluate(expression, local_sizes)
            case PerRankInput(expression):
                return [self._evaluate(expression, each) for each in self._on_each_rank(local_sizes)]
            case ConstantInput(value):
                return value
            case ListInput(items):
                return [self._declared(item, local_sizes) for item in items]
            case MappingInput(named):
                return {name: self._declared(item, local_sizes) for name, item in named.items()}

    def _on_each_rank(self, local_sizes: Mapping[str, Any]) -> list[dict[str, Any]]:
        parallel = self._config.context_parallel
        assert parallel is not None
        return [
            {**local_sizes, "rank": rank} | {name: local_sizes[on_rank(name, rank)] for name in parallel.over}
            for rank in range(int(local_sizes["cp"]))
        ]

    def _tensor(self, declared: TensorInput, local_sizes: Mapping[str, int]) -> torch.Tensor:
        shape = [self._evaluate(size, local_sizes) for size in declared.shape]
        if min(shape, default=0) < 0:
            raise self._error(f"the shape is {shape} at {_format(local_sizes)}", "exclude that point with `where`")
        dtype = getattr(torch, declared.dtype)
        if declared.fill is not None:
            fill = self._evaluate(declared.fill, local_sizes) if isinstance(declared.fill, str) else declared.fill
            values = torch.full(shape, fill, dtype=dtype, device=self._device)
        elif declared.values is None and (dtype.is_floating_point or dtype.is_complex):
            values = torch.randn(shape, device=self._device)
        else:
            low, high = (self._evaluate(bound, local_sizes) for bound in declared.values or ("0", "1"))
            if dtype.is_floating_point:
                values = low + (high - low) * torch.rand(shape, device=self._device)
            else:
                values = torch.randint(low, max(low, high) + 1, shape, device=self._device)
        tensor = values.to(dtype).requires_grad_(declared.requires_grad)
        for dim in declared.dynamic:
            mark_dynamic(tensor, dim)
        for dim in declared.unbacked:
            mark_unbacked(tensor, dim)
        return tensor

    def _evaluate(self, expression: str, local_sizes: Mapping[str, int]) -> Any:
        try:
            return evaluate(expression, local_sizes)
        except ZeroDivisionError:
            message = f"`{expression}` divides by zero at {_format(local_sizes)}"
            raise self._error(message, "exclude that point with `where`") from None

    def _error(self, message: str, hint: str) -> InputError:
        return InputError("config", message, location=self._config.place("inputs"), hint=hint)


def _format(local_sizes: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in local_sizes.items())


def load_arguments(file: Path, device: str) -> Arguments:
    """Read what `save_arguments` wrote. A bad file is the user's error, never a fault of the model."""
    try:
        saved = torch.load(file, weights_only=True)
        if saved["format"] <= FORMAT:
            return Arguments(*unpack(saved, device))
        problem = f"has format {saved['format']}, which is newer than this magicc's {FORMAT}"
    except pickle.UnpicklingError:
        problem = "holds more than tensors and plain values, and was not loaded, since that could run code"
    except Exception as error:
        if is_out_of_memory(error):
            raise
        problem = f"is cut short or is not a file of saved arguments ({type(error).__name__}: {error!s:.80})"
    hint = "write it with magicc.save_arguments"
    raise InputError("damaged-case", f"{file.name} {problem}", location=Location(str(file)), hint=hint)
