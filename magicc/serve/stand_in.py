"""What `load` returns for a module or a callable object: the same model, whose calls are served."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from torch import nn


def stand_in(model: Any, serve: Callable[..., Any]) -> Any:
    """An instance of a subclass of the model's class that shares all of its state.

    So `generate` and every other method that calls `self` reaches `serve`, while `model` itself stays eager.
    """
    cls: Any = type(model)
    if not (isinstance(cls.__call__, FunctionType) and hasattr(model, "__dict__")):
        return serve  # a function has no methods that call it
    members = {
        **{name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")},
        "_orig_mod": property(lambda _: model),  # as on what torch.compile returns
        "_magicc_serve": property(lambda _: serve),
        **{name: _rebound(name) for name, each in vars(model).items() if getattr(each, "__self__", None) is model},
    }
    if isinstance(model, nn.Module):

        def forward(*args: Any, **kwargs: Any) -> Any:
            return serve(*args, **kwargs)

        # transformers reads the signature to choose what it passes.
        members["_magicc_forward"] = [functools.update_wrapper(forward, model.forward, updated=())]
        members.pop("forward", None)
    mixin = _ServedModule if isinstance(model, nn.Module) else _Served
    served = object.__new__(type(cls)(cls.__name__, (mixin, cls), members))
    object.__setattr__(served, "__dict__", vars(model))
    return served


def _rebound(name: str) -> property:
    """For an attribute that holds one of the model's own bound methods, as after `self.step = self.forward`."""

    def get(served: Any) -> Any:
        method, model = vars(served)[name], served._orig_mod
        entries = (model.__call__, model.forward) if isinstance(model, nn.Module) else (model.__call__,)
        if not (isinstance(method, MethodType) and method.__self__ is model):
            return method
        return served.__call__ if method in entries else MethodType(method.__func__, served)

    return property(get, lambda served, value: vars(served).update({name: value}))


class _Served:
    _orig_mod: Any
    _magicc_serve: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        """Keeps the subclass out of any registry that the model's class has."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._magicc_serve(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return stand_in, (self._orig_mod, self._magicc_serve)


class _ServedModule(_Served):
    _magicc_forward: list[Callable[..., Any]]

    @property
    def forward(self) -> Callable[..., Any]:
        return self._magicc_forward[0]

    @forward.setter
    def forward(self, function: Callable[..., Any]) -> None:
        # Not in the shared state, or a wrapper of the old `forward` would end up calling itself.
        self._magicc_forward[0] = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)  # the model's own call runs its hooks
