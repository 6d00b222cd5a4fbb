"""A small job for its log: `python job.py [KEY=VALUE...]`. Its graph builds no kernel."""

import sys
from pathlib import Path

import torch
import torch._inductor.config
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

given = dict(word.split("=") for word in sys.argv[1:])
dist.init_process_group("fake", rank=int(given.get("rank", 0)), world_size=2, store=FakeStore())


@torch.compile
def project(x):
    return x @ x.t()


@torch.compile
def tuned(x):
    return x.t() @ x


@torch.compile
def unchanged(x):
    return x @ x @ x


@torch.compile(backend="eager")
def labelled(x, label):
    return x + len(label)


project(torch.ones(int(given.get("rows", 4)), 4))
with torch._inductor.config.patch(epilogue_fusion="unfused" not in given):
    tuned(torch.ones(4, 4))
unchanged(torch.ones(4, 4))
for label in ("plain", "<script>alert(1)</script>\x1b[31m")[: 1 + int(given.get("rank", 0))]:
    labelled(torch.ones(4), label)
Path(given["save"]).write_bytes(torch.compiler.save_cache_artifacts()[0])
