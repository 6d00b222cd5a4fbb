"""Wrap one of torch's private functions, or say that this torch does not have it."""

import functools
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any

from magicc.errors import CannotRunError

Around = Callable[..., Any]


def find(name: str) -> tuple[Any, str]:
    """The owner and attribute of `module:dotted.name`."""
    module, _, path = name.partition(":")
    *owners, attribute = path.split(".")
    try:
        owner = functools.reduce(getattr, owners, import_module(module))
        getattr(owner, attribute)
    except (ImportError, AttributeError) as error:
        import torch

        package = module.partition(".")[0]
        release = f"torch {torch.__version__}" if package == "torch" else f"this {package}"
        raise CannotRunError(
            "missing-hook",
            f"{release} has no {module}.{path}, which magicc needs ({error})",
            hint=f"use a {package} release that magicc supports; `magicc doctor` probes every hook of torch's",
        ) from None
    return owner, attribute


def wrap(name: str, around: Around) -> None:
    """From now on, a call of `name` is `around(original, *args, **kwargs)`."""
    owner, attribute = find(name)
    original = getattr(owner, attribute)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, attribute), staticmethod)
    setattr(owner, attribute, staticmethod(wrapper) if is_static else wrapper)


def after(name: str, observe: Callable[[Any], None]) -> None:
    """From now on, `observe` sees each result of `name`."""

    def around(original: Around, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        observe(result)
        return result

    wrap(name, around)
