"""Save a real call, for a fault that sizes alone do not bring back."""

import os
from pathlib import Path
from typing import Any

import torch

from magicc.dynamo.saved import pack
from magicc.errors import InputError


def save_arguments(file: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
    """Write a call's arguments to `file`, for a `saved:` call of a case.

    Tensors keep their values, dtype, strides, aliasing, `requires_grad` and dynamic marks. A view is saved with
    all of the memory that it views. Call this before the model, which may change its arguments.
    """
    try:
        saved = pack(args, kwargs)
    except TypeError as error:
        hint = "pass tensors, numbers, text, and lists, tuples and dicts of them"
        raise InputError("unsavable", str(error), hint=hint) from None
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    torch.save(saved, file)
