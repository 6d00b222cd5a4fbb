"""What a package takes for granted about the live model: its layers, weights, plain attributes and hooks."""

import enum
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from magicc.records.native import Package, Weight
from magicc.torchapi.modules import forward_hook_tables, member_tables

_PLAIN = (bool, int, float, str, type(None), enum.Enum, torch.dtype)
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


def describe_attribute(value: Any) -> str | None:
    """Text that differs when the value does, or None if it is not a plain one."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(describe_attribute(item) or '?' for item in value)}]"
    return getattr(value, "__qualname__", None) if callable(value) else None


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class Binding:
    """The live model's tensors as a package's inputs, valid for as long as `is_current` says so."""

    def __init__(self, model: Any, package: Package, device: torch.device) -> None:
        layers = layers_of(model)
        weights = weight_slots(layers)
        self._slots: list[Slot] = [weights[name] for name in package.weights if name in weights]
        self.tensors = [table[name] for table, name in self._slots]
        hooks = {path: forward_hook_tables(layer) for path, layer in layers.items()}
        self._hooks = [*(table for tables in hooks.values() for table in tables), *forward_hook_tables(None)]
        self.differences = [
            *_layer_differences(layers, package),
            *_weight_differences(weights, package, device),
            *(f"{path or 'the model'} has a forward hook" for path, tables in hooks.items() if any(tables)),
            *(["a global forward hook is registered"] if any(forward_hook_tables(None)) else []),
        ]
        self.training: list[str] = []
        for name, expected in package.attributes.items():
            actual = describe_attribute(self._follow(layers, name))
            if actual != expected:
                found = self.training if name.rpartition(".")[2] == "training" else self.differences
                found.append(f"{name} is {actual} here and {expected} in the bundle")
        children = (member_tables(layer)[0] for layer in layers.values())
        self._slots += [(table, name) for table in children for name in table]
        self._tables, self._keys = [table for table, _ in self._slots], [key for _, key in self._slots]
        self._values = list(map(dict.get, self._tables, self._keys))
        self._addresses = list(map(torch.Tensor.data_ptr, self.tensors))
        self._containers = [(value, value.copy()) for value in self._values if isinstance(value, list | dict)]

    def is_current(self) -> bool:
        """Runs before every call, so it keeps its loops in C. `model.to()` swaps a tensor's data, hence addresses."""
        return (
            all(map(operator.is_, map(dict.get, self._tables, self._keys), self._values))
            and list(map(torch.Tensor.data_ptr, self.tensors)) == self._addresses
            and not any(self._hooks)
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
            table = getattr(value, "__dict__", {})
            self._slots.append((table, part))
            value = table.get(part, ...)
        return value


def _layer_differences(layers: dict[str, nn.Module], package: Package) -> Iterator[str]:
    classes = {path: type(layer).__qualname__ for path, layer in layers.items()}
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
