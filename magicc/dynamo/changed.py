"""Find the settings that a program has changed, by the names that a config's `settings` takes."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from magicc.dynamo.patches import Patch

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
