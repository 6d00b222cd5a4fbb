"""Do once, before workers fork, what each of them would otherwise do alone."""

import ctypes
import os
from contextlib import suppress
from importlib import import_module

import torch

from magicc.torchapi.hooks import find

_MODULES = (
    "torch._dynamo",
    "torch._dynamo.backends.debugging",
    "torch._functorch.aot_autograd",
    "torch._inductor.compile_fx",
    "torch._inductor.scheduler",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.triton",
    "torch._inductor.runtime.triton_heuristics",
)
_CACHED_FUNCTIONS = (
    "torch._inductor.codecache:torch_key",
    "torch._inductor.runtime.triton_compat:triton_key",
    "torch._dynamo.trace_rules:get_torch_obj_rule_map",
)
_CUDA_NOT_INITIALIZED = 3


def preload() -> bool:
    """Import the compiler and hash torch. Returns whether a forked child can still use CUDA."""
    # Asking the CUDA driver whether there is a GPU would start it, and it does not survive a fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for module in _MODULES:
        with suppress(ImportError):
            import_module(module)
    for name in _CACHED_FUNCTIONS:
        # Only a saving: whatever fails here is done, or reported, by the worker that needs it.
        with suppress(Exception):
            getattr(*find(name))()
    del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]
    return not _cuda_has_started()


def _cuda_has_started() -> bool:
    if torch.version.cuda is None:
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED)
