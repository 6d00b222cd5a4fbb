"""Share GPU tensors between processes, and build a model without taking GPU memory."""

import ctypes
import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

Handle = tuple[Callable[..., torch.Tensor], tuple[Any, ...]]  # called in another process, it gives the tensor

_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_PORTABLE_AND_MAPPED = 3  # CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP


def ipc_handle(tensor: torch.Tensor) -> Handle:
    """Any number of processes can open it, for as long as this one lives and keeps the tensor."""
    rebuild, arguments = reduce_tensor(tensor.detach())
    # torch counts the borrowers in a file, which a killed process would leave behind. It does without the file.
    if counter := inspect.signature(rebuild).bind(*arguments).arguments["ref_counter_handle"]:
        Path("/dev/shm", counter.decode().lstrip("/")).unlink(missing_ok=True)
    return rebuild, arguments


@contextmanager
def gpu_tensors_in_host_memory() -> Iterator[None]:
    """Code in the block runs on the GPU as ever, but the tensors that it makes lie in pinned host memory.

    Those that outlive the block are then moved to the card.
    """
    pool = torch.cuda.MemPool(_host_allocator()[0])
    with torch.cuda.use_mem_pool(pool):
        yield
    torch.cuda.synchronize()
    torch._C._cuda_clearCublasWorkspaces()
    gc.collect()
    segments = [range(each["address"], each["address"] + each["total_size"]) for each in pool.snapshot()]
    for tensor in gc.get_objects():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cuda and tensor.layout == torch.strided:
            storage = tensor.untyped_storage()
            if any(storage.data_ptr() in segment for segment in segments):
                storage.resize_(storage.nbytes())  # allocates anew and copies, so that every view moves with it
    torch.cuda.synchronize()
    del pool
    torch.cuda.empty_cache()


@cache
def _host_allocator() -> tuple[Any, Any]:
    """torch's allocator, and the callback that must live as long."""
    driver = ctypes.CDLL("libcuda.so.1")

    def allocate(size: int, device: int, stream: int) -> int | None:
        address = ctypes.c_void_p()
        driver.cuMemHostAlloc(ctypes.byref(address), ctypes.c_size_t(size), _PORTABLE_AND_MAPPED)
        return address.value

    # torch passes the address first, and the driver's function takes no notice of the other arguments.
    callback = _Allocate(allocate)
    addresses: list[Any] = [ctypes.cast(each, ctypes.c_void_p).value for each in (callback, driver.cuMemFreeHost)]
    return torch._C._cuda_customAllocator(*addresses), callback
