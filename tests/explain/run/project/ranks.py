"""Rank 1 gets a share that the bundle does not cover, and is killed afterwards."""

import os
import signal

import torch
import torch.distributed as dist
from model import Block

dist.init_process_group("gloo")
block = Block()
block.compile()
with torch.no_grad():
    for rows in (5, 100 if dist.get_rank() else 6):
        dist.all_reduce(block(torch.ones(rows, 4)).sum())
dist.barrier()
if dist.get_rank():
    os.kill(os.getpid(), signal.SIGKILL)
