"""Fills a plain cache, or with the argument `again`, meets it with changes. Each region's line names its step."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.cpp_builder import run_compile_cmd
from torch.distributed._functional_collectives import all_gather_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore

torch._inductor.config.cpp.vec_isa_ok = False  # the headers for vectors take most of a build
torch._inductor.config.cpp_cache_precompile_headers = False
is_again = sys.argv[1:] == ["again"]


def gather(x):
    return all_gather_tensor(x, 0, dist.group.WORLD)


def square(x):
    return x @ x.t()


def batched(x):
    return torch.bmm(x, x)


@torch.compile  # hit
def affine(x):
    return torch.addmm(x, x, x)


@torch.compile  # kernel
def shifted(x):
    return x + 1


affine(torch.ones(3, 3))
shifted(torch.ones(3))
dist.init_process_group("fake", rank=0, world_size=4 if is_again else 2, store=FakeStore())
torch.compile(gather)(torch.ones(3))  # world size
dist.destroy_process_group()
for rows in [9] if is_again else [3, 5]:
    torch.compile(square)(torch.ones(rows, 4))  # order
torch.compile(batched)(torch.ones(2, 3, 3, dtype=torch.float64 if is_again else torch.float32))  # dtype

if is_again:
    # Triton's kernels are built in these processes. A C file stands in for one, since there may be no GPU.
    torch.compile(lambda x: x, backend="eager")(torch.ones(1))  # pool
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pooled.c").write_text("int kernel;")
        torch._inductor.config.compile_threads = 2
        AsyncCompile.process_pool().submit(run_compile_cmd, "gcc -c pooled.c -o pooled.o", folder).result()
        subprocess.run(["gcc", "-c", "pooled.c", "-o", "own.o"], cwd=folder, check=True)
