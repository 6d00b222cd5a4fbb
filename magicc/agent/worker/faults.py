"""An exception as a fault of the model, or as magicc's own."""

import traceback
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

import torch

from magicc.dynamo import places
from magicc.dynamo.faults import is_out_of_memory as is_out_of_memory
from magicc.dynamo.faults import read_fault, require_disk_space
from magicc.dynamo.queries import root_cause
from magicc.errors import CannotRunError
from magicc.trace.outcome import Fault

_PACKAGE = Path(__file__).parents[2]
_MODEL_CALLS: set[CodeType] = set()
_Function = TypeVar("_Function", bound=Callable[..., Any])


def calls_the_model(function: _Function) -> _Function:
    """Mark a function that calls the model: errors below it are the model's, unless a patch of ours raised them."""
    _MODEL_CALLS.add(function.__code__)
    return function


def fault_of(error: BaseException, *, compiled: bool) -> Fault:
    require_disk_space(root_cause(error))
    traceback.print_exception(error)  # into the log
    return read_fault(error, compiled=compiled)


def fault_of_call(error: BaseException, *, compiled: bool) -> Fault:
    """The error as a fault of the model. If magicc is to blame, this raises an internal error instead."""
    fault = fault_of(error, compiled=compiled)
    if isinstance(error, torch.AcceleratorError) or fault.is_lack_of_memory:  # these surface anywhere
        return fault
    is_in_model = any(frame.f_code in _MODEL_CALLS for frame, _ in traceback.walk_tb(error.__traceback__))
    if is_in_model and not is_raised_by_magicc(error):
        return fault
    frames = [*traceback.extract_tb(error.__traceback__), *traceback.extract_tb(root_cause(error).__traceback__)]
    ours = [places.place(each.filename, each.lineno) for each in frames if each.filename.startswith(f"{_PACKAGE}/")]
    raise CannotRunError(
        "internal",
        f"magicc itself failed, which says nothing about the model: {fault}",
        location=ours[-1] if ours else None,
        hint="this is a bug in magicc: please report it, with the traceback from the log",
    ) from error


def is_raised_by_magicc(error: BaseException) -> bool:
    """Whether our own code raised it. `serve` does not count, nor does a patch that only passed a call on."""
    for frame, line in [*traceback.walk_tb(root_cause(error).__traceback__)][-1:]:
        file = frame.f_code.co_filename
        is_ours = file.startswith(f"{_PACKAGE}/") and not file.startswith(f"{_PACKAGE}/serve/")
        return is_ours and frame.f_code not in _MODEL_CALLS and "*args" not in (places.place(file, line).text or "")
    return False
