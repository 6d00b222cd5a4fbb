"""What a package takes for granted about the live model: its layers, weights and hooks, and all that Dynamo guards."""

import enum
import functools
import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType
from typing import Any

import torch
from torch import nn

from magicc.dynamo.modules import forward_hook_tables, layout_check, member_tables
from magicc.dynamo.portable.guards import Match
from magicc.dynamo.portable.objects import MismatchError, is_fixed
from magicc.dynamo.portable.snapshot import Snapshot
from magicc.dynamo.portable.state import ProcessState
from magicc.serve.native.records import Package, Weight

_PLAIN = (bool, int, float, str, type(None), enum.Enum, torch.dtype)
_MAX_DEPTH = 4
_TRAINING = re.compile(r"(\.training|\['training'\])$")
Slot = tuple[dict[str, Any], str]  # a value, as the table that holds it and its key there


def layers_of(model: Any) -> dict[str, nn.Module]:
    return dict(model.named_modules(remove_duplicate=False)) if isinstance(model, nn.Module) else {}


def weight_slots(layers: dict[str, nn.Module]) -> dict[str, Slot]:
    """Parameters, buffers and plain tensor attributes, under each of their names."""
    return {
        join(path, name): (table, name)
        for path, layer in layers.items()
        for table in (*member_tables(layer)[1:], vars(layer))
        for name, value in table.items()
        if isinstance(value, torch.Tensor)
    }


def describe_weight(tensor: torch.Tensor) -> Weight:
    return Weight(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.stride())


def describe_layer(layer: nn.Module) -> str:
    return type(layer).__qualname__ + " with a forward of its own" * ("forward" in vars(layer))


def describe_attribute(value: Any, depth: int = 0) -> str | None:
    """Text that differs when the value does, or None if it is not a plain one."""

    def listed(items: Iterable[Any]) -> str:
        return f"[{', '.join(describe_attribute(item, depth + 1) or '?' for item in items)}]"

    if isinstance(value, _PLAIN):
        return repr(value)
    if depth > _MAX_DEPTH or isinstance(value, nn.Module):
        return None
    if isinstance(value, dict | list | tuple):
        return listed(value.items() if isinstance(value, dict) else value)
    if isinstance(value, set | frozenset):
        return listed(sorted(value, key=repr))
    if isinstance(value, functools.partial):
        return listed([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell)]
        return value.__qualname__ + listed([*cells, *(value.__defaults__ or ())])
    return getattr(value, "__qualname__", None) if callable(value) else None


def _is_filled(cell: CellType) -> bool:
    return not repr(cell).endswith("empty>")


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class Binding:
    """The live model's tensors as a package's inputs, valid for as long as `is_current` says so."""

    def __init__(self, model: Any, package: Package, device: torch.device) -> None:
        layers = layers_of(model)
        weights = weight_slots(layers)
        self.tensors = [table[key] for table, key in (weights[name] for name in package.weights if name in weights)]
        hooks = {path: forward_hook_tables(layer) for path, layer in layers.items()}
        members = [table for layer in layers.values() for table in member_tables(layer)]
        self._slots: list[Slot] = [*weights.values(), *((table, key) for table in members for key in table)]
        self.differences = [
            *_layer_differences(layers, package),
            *_weight_differences(weights, package, device),
            *(f"{path or 'the model'} has a forward hook" for path, tables in hooks.items() if any(tables)),
            *(["a global forward hook is registered"] if any(forward_hook_tables(None)) else []),
        ]
        self.training: list[str] = []
        for name, expected in (package.attributes or {}).items():
            actual = describe_attribute(self._follow(layers, name) if name else model)
            if actual != expected:
                found = self.training if name.rpartition(".")[2] == "training" else self.differences
                found.append(f"{name or 'the function'} is {actual} here and {expected} in the bundle")
        slots = {(id(table), key): (table, key) for table, key in self._slots}.values()
        self._tables, self._keys = [table for table, _ in slots], [key for _, key in slots]
        self._values = list(map(dict.get, self._tables, self._keys))
        self._layers = list(layers.values())
        self._classes = list(map(type, self._layers))
        # A new layer, weight, hook or attribute changes the length of one of these.
        self._counted: list[Any] = [
            *members,
            *map(vars, self._layers),
            *itertools.chain(*hooks.values(), forward_hook_tables(None)),
        ]
        self._counts = list(map(len, self._counted))
        self._containers = [(value, value.copy()) for value in self._values if isinstance(value, list | dict | set)]
        self._have_same_layout = layout_check(self.tensors)

    def is_current(self) -> bool:
        """Runs before every call, so it keeps its loops in C."""
        return (
            all(map(operator.is_, map(dict.get, self._tables, self._keys), self._values))
            and list(map(len, self._counted)) == self._counts
            and list(map(type, self._layers)) == self._classes
            and self._have_same_layout(*self.tensors)
            and all(value == copy for value, copy in self._containers)
        )

    def _follow(self, layers: dict[str, nn.Module], name: str) -> Any:
        """The attribute's value. Each table on the way to it is watched from now on."""
        path, rest = name.rpartition(".")[0], [name.rpartition(".")[2]]
        while path and path not in layers:
            path, _, part = path.rpartition(".")
            rest.insert(0, part)
        value: Any = layers.get(path)
        for part in rest:
            self._slots.append((getattr(value, "__dict__", {}), part))
            value = getattr(value, part, ...)
        return value


class ModelGuards:
    """Dynamo's guards on the model and the process. All are checked again only when something has changed."""

    def __init__(self, model: Any, package: Package) -> None:
        self._saved = package.model_guards
        self._variables = {"model": model}
        self._snapshot: Snapshot | None = None
        self._state: ProcessState | None = None
        # A package of the first release has no guards. Code that is replaced from now on can still be noticed.
        self._code = [] if self._saved else _code_tables(model)

    def difference_at_load(self) -> str | None:
        """`eval()` and `no_grad()` may come after `load`, so neither counts yet."""
        try:
            if self._saved and self._model_difference():
                Match(self._saved, self._variables, {}, None, spare=_TRAINING.search)
        except MismatchError as error:
            return _without_model(error)
        return None

    def difference(self) -> str | None:
        if not self._saved:
            changed = (name for table, name, value in self._code if table.get(name) is not value)
            return next((f"{name} has changed since the model was loaded" for name in changed), None)
        if not (self._state and self._state.is_current()):
            if differences := (state := ProcessState()).differences(self._saved["state"]):
                return differences[0]
            self._state = state
        return self._model_difference()

    def _model_difference(self) -> str | None:
        if not (self._snapshot and self._snapshot.is_current()):
            try:
                self._snapshot = Snapshot(Match(self._saved, self._variables, {}, None))
            except MismatchError as error:
                return _without_model(error)
        return None


def _without_model(error: MismatchError) -> str:
    return re.sub(r"(?<![\w.])model\.(?!py\b)", "", str(error))


def _code_tables(model: Any) -> list[tuple[Any, str, Any]]:
    """The members of the model's classes and the globals that their functions name, each with where it is kept."""
    classes = {base for layer in layers_of(model).values() for base in type(layer).__mro__[:-1]}
    classes = {cls for cls in classes if not cls.__module__.startswith("torch.")}
    members = [(vars(cls), name, each) for cls in classes for name, each in vars(cls).items()]
    functions = [each for each in (model, *(value for *_, value in members)) if isinstance(each, FunctionType)]
    return members + [
        (each.__globals__, name, each.__globals__[name])
        for each in functions
        for name in each.__code__.co_names
        if name in each.__globals__ and not is_fixed(each.__code__.co_filename)
    ]


def _layer_differences(layers: dict[str, nn.Module], package: Package) -> Iterator[str]:
    classes = {path: describe_layer(layer) for path, layer in layers.items()}
    for path in classes | package.layers:
        if (here := classes.get(path, "absent")) != (there := package.layers.get(path, "absent")):
            yield f"{path or 'the model'} is {here} here and {there} in the bundle"


def _weight_differences(slots: dict[str, Slot], package: Package, device: torch.device) -> Iterator[str]:
    for name in slots.keys() - package.weights.keys():
        yield f"{name} is not in the bundle"
    for name, expected in package.weights.items():
        tensor = slots[name][0][slots[name][1]] if name in slots else None
        if tensor is None or type(tensor) not in (torch.Tensor, nn.Parameter) or tensor.layout != torch.strided:
            yield f"{name} is {'missing' if tensor is None else 'not a plain tensor'}"
        elif tensor.device != device:
            yield f"{name} is on {tensor.device}, and the bundle is for {device}"
        elif (actual := describe_weight(tensor)) != expected:
            trait = next(
                each for each in ("shape", "dtype", "stride") if getattr(actual, each) != getattr(expected, each)
            )
            yield f"{name} has {trait} {getattr(actual, trait)} here and {getattr(expected, trait)} in the bundle"
