"""What `load` returns for a module: the same model, whose `forward` is served."""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import nn


def stand_in(model: Any, serve: Callable[..., Any]) -> Any:
    """An instance of a subclass of the model's class that shares all of its state.

    So `generate` and every other method that calls `self` reaches `serve`, while `model` itself stays eager.
    """
    if not isinstance(model, nn.Module):
        return serve
    cls = type(model)

    def forward(*args: Any, **kwargs: Any) -> Any:
        return serve(*args, **kwargs)

    with suppress(AttributeError):  # transformers reads the signature to choose what it passes
        functools.update_wrapper(forward, model.forward, updated=())
    members = {
        **{name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")},
        "_orig_mod": property(lambda _: model),  # as on what torch.compile returns
        "_magicc_serve": property(lambda _: serve),
        "_magicc_forward": [forward],
    }
    served = object.__new__(type(cls)(cls.__name__, (_Served, cls), members))  # type: ignore[misc]
    object.__setattr__(served, "__dict__", vars(model))
    return served


class _Served:
    _orig_mod: Any
    _magicc_serve: Callable[..., Any]
    _magicc_forward: list[Callable[..., Any]]

    def __init_subclass__(cls) -> None:
        """Keeps the subclass out of any registry that the model's class has."""

    @property
    def forward(self) -> Callable[..., Any]:
        return self._magicc_forward[0]

    @forward.setter
    def forward(self, function: Callable[..., Any]) -> None:
        # Not in the shared state, or a wrapper of the old `forward` would end up calling itself.
        self._magicc_forward[0] = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)  # the model's own call runs its hooks

    def __reduce_ex__(self, protocol: Any) -> Any:
        return stand_in, (self._orig_mod, self._magicc_serve)
