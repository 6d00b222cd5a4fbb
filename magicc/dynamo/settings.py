"""Read and set torch's settings by their dotted names."""

from importlib import import_module
from typing import Any

import torch

from magicc.errors import InputError, did_you_mean

_SETTER_PREFIXES = ("set_", "use_", "enable_", "allow_")


def read_setting(name: str) -> Any:
    owner, attribute = _locate(name)
    return getattr(owner, attribute)


def is_compiler_setting(name: str) -> bool:
    """Whether naming it would import the compiler."""
    return name.startswith(("torch._", "torch.fx.", "torch.compiler."))


def has_setting(name: str) -> bool:
    try:
        _locate(name)
    except InputError:
        return False
    return True


def apply_setting(name: str, value: Any) -> None:
    """Set `name` for every thread. A setter such as `torch.set_default_dtype` is called with the value."""
    owner, attribute = _locate(name)
    current = getattr(owner, attribute)
    entry = _config_entry(owner, attribute)
    if entry is None and callable(current):
        if not attribute.startswith(_SETTER_PREFIXES):
            raise InputError("config", f"`{name}` is not a setting", hint="name a flag or a `set_` function")
        dtype = getattr(torch, str(value).removeprefix("torch."), None)
        _attempt(name, value, current, dtype if isinstance(dtype, torch.dtype) else value)
        return
    _check_type(name, current, value)
    _attempt(name, value, setattr, owner, attribute, value)
    if entry is not None:
        # torch 2.13 keeps an assignment to the thread that made it, and services call models from others.
        entry.env_value_default = value


def _attempt(name: str, value: Any, action: Any, *args: Any) -> None:
    try:
        action(*args)
    except (TypeError, ValueError, RuntimeError, AttributeError, AssertionError) as error:
        raise InputError(
            "config", f"torch refuses {value!r} for `{name}`: {error}", hint="see torch's docs for its values"
        ) from None


def _check_type(name: str, current: Any, value: Any) -> None:
    # torch accepts anything, and the text "false" would switch a flag on.
    if isinstance(current, bool) and not isinstance(value, int | None):
        raise InputError("config", f"`{name}` is a flag, not {value!r}", hint="write true or false")
    if type(current) in (int, float) and not isinstance(value, int | float | None):
        raise InputError("config", f"`{name}` is a number, not {value!r}", hint=f"its default is {current}")


def _locate(name: str) -> tuple[Any, str]:
    parts = name.split(".")
    owner: Any = torch
    for depth, part in enumerate(parts[1:], start=1):
        try:
            inner = getattr(owner, part)
        except (AttributeError, AssertionError):
            try:
                inner = import_module(".".join(parts[: depth + 1]))
            except ImportError:
                known = ".".join(parts[:depth])
                raise InputError(
                    "config",
                    f"torch {torch.__version__} has no setting `{name}`",
                    hint=did_you_mean(part, _members(owner)) or f"`{known}` has no `{part}`",
                ) from None
        if depth == len(parts) - 1:
            return owner, part
        owner = inner
    raise InputError("config", f"`{name}` is not a setting", hint="give its whole dotted name")


def _config_entries(owner: Any) -> tuple[dict[str, Any], str]:
    """The entries of one of torch's config modules, and the prefix of this section of it."""
    state = getattr(owner, "__dict__", {})
    if "_prefix" in state:
        return state["_config"]._config, state["_prefix"]
    entries = state.get("_config")
    return (entries if isinstance(entries, dict) else {}), ""


def _config_entry(owner: Any, attribute: str) -> Any:
    entries, prefix = _config_entries(owner)
    return entries.get(prefix + attribute)


def _members(owner: Any) -> list[str]:
    entries, prefix = _config_entries(owner)
    return [key.removeprefix(prefix).split(".")[0] for key in entries if key.startswith(prefix)] or dir(owner)
