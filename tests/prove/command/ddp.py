import time

import torch
import torch.distributed as dist


class Net(torch.nn.Linear):
    def forward(self, x):
        return x @ self.weight


dist.init_process_group("gloo")
model = torch.compile(torch.nn.parallel.DistributedDataParallel(Net(4, 4, bias=False)))
for _ in range(2):
    model(torch.ones(3, 4)).backward(torch.ones(3, 4))
dist.destroy_process_group()
# A gloo thread that frees its last tensor during Python's shutdown aborts the process.
time.sleep(0.5)
