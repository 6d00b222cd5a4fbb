"""Speed up a start: do the compiler's one-time work early or side by side, and skip what a hit does not need."""

import ctypes
import functools
import gc
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property, partial
from importlib import import_module
from typing import Any

import torch

from magicc.bundle.environment import gpu_index
from magicc.collector import collector_paused
from magicc.dynamo.patches import Patch, directly

# What any compiled call imports, even one that hits.
_FOR_A_HIT = ("torch._dynamo", "torch._inductor.compile_fx")
_FOR_A_COMPILE = (
    "torch._dynamo.backends.debugging",
    "torch._inductor.scheduler",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.triton",
    "torch._inductor.runtime.triton_heuristics",
)
_IN_A_FIRST_COMPILE = (
    "sympy.combinatorics",
    "torch._dynamo.repro.after_dynamo",
    "torch._inductor.codegen.cpp_wrapper_gpu",
    "torch._inductor.codegen.cuda_combined_scheduling",
    "torch._inductor.codegen.wrapper_fxir",
    "torch._inductor.cudagraph_trees",
    "torch._inductor.fx_passes.fuse_attention",
    "torch._inductor.fx_passes.mkldnn_fusion",
    "torch.export._trace",
)
_CUDA_NOT_INITIALIZED = 3
_SWITCH_SECONDS = 1e-3
_frozen: list[bool] = []
_FROZEN_BY_PYTHON = 2000  # Python 3.12 starts with a few hundred


def preload() -> bool:
    """Import the compiler and hash torch, before workers fork. Returns whether a child can still use CUDA."""
    # Asking the CUDA driver whether there is a GPU would start it, and it does not survive a fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    with importing_compiler(with_triton=True):
        _import_all(_FOR_A_COMPILE)
        _attempt(Patch.TORCH_HASH)
        _attempt(Patch.TRACE_RULES)
        if not torch.cuda.device_count():  # with a GPU, each worker does this while it waits for the driver
            _import_all(_IN_A_FIRST_COMPILE)
            _trace_once()
    del os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"]
    return not _cuda_has_started()


@contextmanager
def importing_compiler(with_triton: bool) -> Iterator[None]:
    """Import what a hit needs, while Triton's library is hashed and the caller's own threads read files."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)  # or a thread waits 5 ms after each of its system calls
    try:
        with collector_paused():
            if with_triton:
                hash_triton_aside()
            _import_all(_FOR_A_HIT)
            yield
    finally:
        sys.setswitchinterval(interval)


@functools.cache
def hash_triton_aside() -> None:
    """Triton needs that for each kernel that it compiles or finds in its cache. A saved graph may need none."""
    if _import_all(["triton"]):
        threading.Thread(target=_attempt, args=(Patch.TRITON_HASH,)).start()


def spare_first_trace() -> None:
    """Until the first trace ends or a saved graph is loaded, keep the collector from walking what the imports made."""
    from torch._dynamo.callback import callback_handler

    if gc.get_freeze_count() > _FROZEN_BY_PYTHON:  # the program has frozen its own, and they must stay so
        return
    callback_handler.register_end_callback(thaw)
    _frozen.append(True)
    gc.freeze()


def thaw(*_: object) -> None:
    if _frozen:
        _frozen.clear()
        gc.unfreeze()


def start_gpu(device: str) -> None:
    """Make the CUDA context, and import during the wait: the driver serves the workers one at a time."""
    waiting = threading.Thread(target=_make_context, args=(gpu_index(device),))
    waiting.start()
    _import_all(_IN_A_FIRST_COMPILE)
    waiting.join()
    torch.cuda.set_device(device)


def _trace_once() -> None:
    """Dynamo fills its tables in its first trace. No kernel runs, because OpenMP threads do not survive a fork."""
    with suppress(Exception):
        torch.compile(lambda x: x.view(-1) + 1, backend="eager", dynamic=True)(torch.empty(2, 3, device="meta"))
    torch.compiler.reset()


def _make_context(index: int) -> None:
    # Through ctypes, because torch holds the GIL meanwhile. torch then adopts the same primary context.
    with suppress(OSError):
        driver, device = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(device), index) == 0:
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), device)


def _import_all(modules: Iterable[str]) -> bool:
    found = True
    for module in modules:
        try:
            import_module(module)
        except ImportError:
            found = False
    return found


def _attempt(cached_function: Patch) -> None:
    # Only a saving: whatever fails here is done, or reported, when it is needed.
    with suppress(Exception):
        cached_function.find()()


def _cuda_has_started() -> bool:
    if torch.version.cuda is None:
        return False
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALIZED)


# Leave out of a warm start the work that only a compile, or nobody, needs. Each is only a saving, so a torch that lacks
# the name just does the work.


@cache
def take_shortcuts() -> None:
    """Call it before the compiler is imported."""
    # Importing Inductor parses every matmul and attention template.
    Patch.PARSE_TEMPLATE.listen(lambda original, source: _LateTemplate(partial(original, source)), directly)
    # Every size of every node is printed with sympy, for a metric that only TORCH_TRACE shows.
    Patch.PRINT_SIZES.listen(lambda original, graph: original(graph) if _is_traced() else {}, directly)
    # A process that imports torch is started for kernels to come. The first kernel would start it too.
    Patch.WAKE_POOL.listen(lambda *args: None, directly)


class _LateTemplate:
    def __init__(self, parse: Callable[[], Any]) -> None:
        self._parse = parse

    @cached_property
    def _template(self) -> Any:
        return self._parse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copy and pickle ask before there is any state
            raise AttributeError(name)
        return getattr(self._template, name)


def _is_traced() -> bool:
    handlers = logging.getLogger("torch.__trace").handlers
    return any(getattr(handler, "root_dir", True) for handler in handlers)
