"""Which of the user's lines made an input tensor, and which marked it dynamic."""

import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from magicc.dynamo import places
from magicc.dynamo.patches import Around, Patch
from magicc.location import Location


class Origins(TorchFunctionMode):
    """Notes which line makes or marks each tensor. Enter it while the inputs are made."""

    def __init__(self) -> None:
        super().__init__()
        self._made = WeakIdKeyDictionary()
        self._marked = WeakIdKeyDictionary()
        Patch.MARK_DYNAMIC.listen(self._mark)

    def made(self, tensor: torch.Tensor) -> Location | None:
        place: Location | None = self._made.get(tensor)
        return place

    def marked(self, tensor: torch.Tensor, dim: int) -> Location | None:
        place: Location | None = self._marked.get(tensor, {}).get(dim)
        return place

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result not in self._made:
            self._made[result] = _caller()
        return result

    def _mark(self, original: Around, tensor: torch.Tensor, index: Any, *args: Any, **kwargs: Any) -> Any:
        for dim in index if isinstance(index, list | tuple) else [index]:
            self._marked.setdefault(tensor, {})[dim] = _caller()
        return original(tensor, index, *args, **kwargs)


def _caller() -> Location | None:
    return places.innermost((frame.f_code.co_filename, line) for frame, line in [*traceback.walk_stack(None)][::-1])
