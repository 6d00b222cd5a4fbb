"""Two CP groups in a world of four. Every rank has values of its own, so another group gives other results."""

import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

sys.path.insert(0, sys.argv[1])
from ulysses import block

dist.init_process_group("gloo")
group = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "cp")).get_group("cp")
model = block(group=group)
compiled = torch.compile(model, dynamic=True, fullgraph=True)
torch.manual_seed(dist.get_rank())
with torch.no_grad():
    for lengths in ([5, 4], [16, 16]):
        x = torch.randn(lengths[group.rank()], 128)
        torch.testing.assert_close(compiled(x, lengths), model(x, lengths), rtol=1e-4, atol=1e-4)
print("matches eager")
dist.barrier()
dist.destroy_process_group()
# A gloo thread that frees its last tensor during Python's shutdown aborts the process.
time.sleep(0.5)
