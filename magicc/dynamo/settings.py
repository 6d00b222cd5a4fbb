"""Read and set torch's settings by their dotted names, and find those that a program has changed."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import torch

from magicc.dynamo.patches import Patch
from magicc.errors import InputError, did_you_mean

_SETTER_PREFIXES = ("set_", "use_", "enable_", "allow_")
_CONFIG_MODULES = (
    "torch._dynamo.config",
    "torch._inductor.config",
    "torch._functorch.config",
    "torch.fx.experimental._config",
    "torch.compiler.config",
)
# torch fills these in by itself, or keeps its bookkeeping there.
_TORCHS_OWN = ("compile_threads", "_save_config_ignore", "_cache_config_ignore_prefix", "skipfiles_inline_module")
_matmul, _cuda = torch.backends.cuda.matmul, torch.backends.cuda
# Each with its default, and the way to read it.
_FLAGS: dict[str, tuple[Any, Callable[[], Any]]] = {
    "torch.set_default_dtype": ("float32", lambda: str(torch.get_default_dtype()).removeprefix("torch.")),
    "torch.set_float32_matmul_precision": ("highest", torch.get_float32_matmul_precision),
    "torch.use_deterministic_algorithms": (False, torch.are_deterministic_algorithms_enabled),
    "torch.backends.cudnn.allow_tf32": (True, lambda: torch.backends.cudnn.allow_tf32),
    "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction": (
        True,
        lambda: _matmul.allow_fp16_reduced_precision_reduction,
    ),
    "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction": (
        True,
        lambda: _matmul.allow_bf16_reduced_precision_reduction,
    ),
    "torch.backends.cuda.enable_flash_sdp": (True, _cuda.flash_sdp_enabled),
    "torch.backends.cuda.enable_mem_efficient_sdp": (True, _cuda.mem_efficient_sdp_enabled),
    "torch.backends.cuda.enable_math_sdp": (True, _cuda.math_sdp_enabled),
}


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


def changed_settings() -> dict[str, Any]:
    changed = {}
    for name, (default, read) in _FLAGS.items():
        # Reading a TF32 flag raises once a program has used both the old and the new way to set it.
        with suppress(RuntimeError):
            if (value := read()) != default:
                changed[name] = value
    for module in _CONFIG_MODULES:
        if config := sys.modules.get(module):
            values = Patch.CONFIG_AS_DICT.find()(config, ignored_prefixes=list(_TORCHS_OWN), skip_default=True)
            # A setting that torch has patched and restored counts as set from then on.
            defaults = {name: config._config[name].default for name in values}
            changed |= {f"{module}.{name}": value for name, value in values.items() if value != defaults[name]}
    return changed
