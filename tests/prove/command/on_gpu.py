"""A compiled function, a Triton kernel outside it, an NVRTC kernel of torch's, and PTX for the driver."""

import ctypes

import torch
import triton
import triton.language as tl

PTX = b".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry nothing() { ret; }\n"


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], key=["count"])
@triton.jit
def double(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at, at < count), at < count)


x = torch.ones(1000, device="cuda")
y = torch.empty_like(x)
double[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, y, 1000)
assert torch.compile(lambda y: y.sum())(y).item() == 2000
assert torch.special.i1(x).isfinite().all()
assert ctypes.CDLL("libcuda.so.1").cuModuleLoadData(ctypes.byref(ctypes.c_void_p()), PTX) == 0
