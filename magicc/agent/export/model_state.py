"""What a call of the model reads from its own state, and whether it changes any."""

import enum
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch

from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.export import ExportError
from magicc.dynamo.queries import write_count
from magicc.serve.native.state import describe_attribute, join, layers_of, weight_slots

_MODULE_TABLES = set(vars(torch.nn.Module())) - {"training"}
_MAX_NESTING = 3
_IMMUTABLE_TYPE = 1 << 8


def require_no_side_effects(model: Any, arguments: Arguments, tensors: dict[str, torch.Tensor]) -> None:
    """A package returns its outputs and does nothing else."""

    def state() -> dict[str, object]:
        layers = layers_of(model)
        plain = {
            join(path, name): describe_attribute(value)
            for path, layer in layers.items()
            for name, value in vars(layer).items()
            if name not in _MODULE_TABLES
        }
        held = {name: id(table[key]) for name, (table, key) in weight_slots(layers).items()}
        return {**plain, **{name: (held.get(name), write_count(tensor)) for name, tensor in tensors.items()}}

    before = state()
    with torch.no_grad():
        model(*arguments.args, **arguments.kwargs)
    if changed := [name for name, value in state().items() if before.get(name) != value]:
        raise ExportError(f"a call changes {changed[0]}")


@contextmanager
def attributes_read(layers: dict[str, Any]) -> Iterator[dict[str, str]]:
    """The plain values that get read from the layers and from their config objects, by name.

    Only those are built in, so a checkpoint may differ in any other, such as the path it was loaded from.
    """
    owners: dict[int, tuple[str, Any]] = {}
    for path, layer in layers.items():
        owners.setdefault(id(layer), (path, layer))
    holders = list(owners.values())
    for _ in range(_MAX_NESTING):
        held = [(join(path, name), value) for path, holder in holders for name, value in vars(holder).items()]
        holders = [each for each in held if _is_settings(each[1]) and owners.setdefault(id(each[1]), each) is each]
    read = {join(path, "training"): repr(layer.training) for path, layer in layers.items() if not path}
    tables = {key: vars(owner) for key, (_, owner) in owners.items()}
    classes = {type(owner): type(owner).__getattribute__ for _, owner in owners.values()}
    own = {cls: vars(cls).get("__getattribute__") for cls in classes}

    def watched(original: Any) -> Any:
        def getattribute(self: Any, name: str) -> Any:
            value = original(self, name)
            if id(self) in owners and name not in _MODULE_TABLES and not name.startswith("__"):
                # A method is the class's own code, which the source's checksum covers.
                is_data = name in tables[id(self)] or not (callable(value) or _is_computed(self, name))
                if is_data and (text := describe_attribute(value)):
                    read[join(owners[id(self)][0], name)] = text
            return value

        return getattribute

    patchable = [cls for cls in classes if not cls.__flags__ & _IMMUTABLE_TYPE]
    for cls in patchable:
        cls.__getattribute__ = watched(classes[cls])
    # A type written in C cannot be watched, so all of its values count.
    for key, (path, owner) in owners.items():
        if type(owner) not in patchable:
            read |= {
                join(path, name): text for name, value in tables[key].items() if (text := describe_attribute(value))
            }
    try:
        yield read
    finally:
        for cls in patchable:
            del cls.__getattribute__
            if own[cls]:
                cls.__getattribute__ = own[cls]


def _is_settings(value: Any) -> bool:
    opaque = (torch.Tensor, dict, ModuleType, enum.Enum, logging.Logger)
    return hasattr(value, "__dict__") and not callable(value) and not isinstance(value, opaque)


def _is_computed(owner: Any, name: str) -> bool:
    """A property's own reads are seen as it runs."""
    return isinstance(getattr(type(owner), name, None), property)
