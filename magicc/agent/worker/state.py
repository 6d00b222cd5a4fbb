"""What a graph assumes of the program besides numbers: which layers it has, what is None, whether autocast is on.

Each assumption gets a label and a checksum that are the same in every process, so that two graphs can be compared.
"""

import enum
import re
from typing import Any

import torch

from magicc.agent.worker.arguments import form_of, is_strided
from magicc.dynamo.guard_kinds import Reading, Source, SourceGuard, Step
from magicc.dynamo.symbols import symbolic_expression
from magicc.trace.call import checksum

_TABLES = ("_modules", "_parameters", "_buffers")
_IN_A_TABLE = re.compile(rf"\.(?:{'|'.join(_TABLES)})\['(\w+)'\]")
_ABSENT = object()


def guarded_state(guard: SourceGuard) -> dict[str, int]:
    """For a guard on the program's own value."""
    source, value, asked = guard.source, guard.source.value, guard.operand
    name = _label(source.name)
    # Always the type, so that None and a tensor differ under one label, whichever kinds of guard they have.
    is_attribute = source.base is not None and source.step is Step.ATTRIBUTE
    is_own = source.base is not None and is_attribute and _is_own(source.base.value, source.key)
    state: dict[str, Any] = {f"type({name})": (type(value).__qualname__, is_own)}
    match guard.reading:
        case Reading.TENSOR:
            is_weight = isinstance(value, torch.nn.Parameter) and is_strided(value)  # others' sizes are numbers
            fixed = [int(size) for size in guard.sizes if is_weight and symbolic_expression(size) is None]
            state[f"value({name})"] = (form_of(value, is_argument=False), fixed)
        case Reading.VALUE | Reading.IDENTITY if named := _name_of(value):
            state[f"value({name})"] = named
        case Reading.LENGTH if not isinstance(value, list):
            state[f"value(len({name}))"] = len(value)
        case Reading.KEYS:
            state[f"list({name})"] = [key if isinstance(key, str) else None for key in value]  # a hook's key is an id
        case Reading.ATTRIBUTE:
            state |= _attribute(source, asked)
        case Reading.MEMBER if source.base and is_attribute and source.key == "__dict__":
            state |= _attribute(source.base, asked)
        case Reading.MEMBER if isinstance(asked, str | int):
            state[f"({asked!r} in {name})"] = asked in value
            if isinstance(value, dict) and asked not in value and source.key not in _TABLES:
                state[f"type({name}[{asked!r}])"] = None
    return {label: checksum(repr(each)) for label, each in state.items()}


def torch_modes() -> dict[str, int]:
    """The switches of the process that every graph is guarded on."""
    devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    modes = {
        "grad mode": (torch.is_grad_enabled(), torch.is_inference_mode_enabled()),
        "autocast": [(device, torch.get_autocast_dtype(device)) for device in devices],
        "default dtype": torch.get_default_dtype(),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "threads": torch.get_num_threads(),
    }
    return {f"value({name})": checksum(repr(each)) for name, each in modes.items()}


def _label(source: str) -> str:
    """One name for an attribute, in whichever of a module's tables it is."""
    return _IN_A_TABLE.sub(r".\1", source)


def _attribute(owner: Source, name: str) -> dict[str, Any]:
    """Once an object has an attribute, a graph guards that in place of its absence. So both go by one label."""
    found = getattr(owner.value, name, _ABSENT)
    kind = None if found is _ABSENT else (type(found).__qualname__, _is_own(owner.value, name))
    return {f"type({_label(owner.name)}.{name})": kind}


def _is_own(owner: Any, name: str) -> bool:
    """As opposed to its class's default."""
    return name in getattr(owner, "__dict__", ())


def _name_of(value: Any) -> object:
    """Never a `repr` of just any object, which may hold an address or a path."""
    if isinstance(value, enum.Enum | torch.dtype | torch.device):
        return str(value)
    if callable(value) and not isinstance(value, torch.nn.Module):
        code = getattr(value, "__code__", None)
        return getattr(value, "__qualname__", None), code and code.co_firstlineno
    return None
