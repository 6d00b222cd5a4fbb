"""Process groups: a fake one to compile in, and real ones to check with."""

import inspect
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import FileStore

from magicc.records.job import Seat
from magicc.torchapi.hooks import Around, find, wrap

FAKE_STORE = "torch.testing._internal.distributed.fake_pg:FakeStore"  # importing it registers the backend
MAKE_GROUP = "torch.distributed.distributed_c10d:_new_process_group_helper"
COLLECTIVES_ENTERED = "torch.distributed:ProcessGroup._get_sequence_number_for_group"


def join_group(seat: Seat, seconds: float) -> None:
    """Take `seat` in the default group. The user's own `init_process_group` then does nothing."""
    store = FileStore(seat.rendezvous, seat.cp) if seat.rendezvous else getattr(*find(FAKE_STORE))()

    def on_this_backend(original: Around, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments["backend"] = dist.Backend(seat.backend)
        return original(*call.args, **call.kwargs)

    dist.init_process_group(
        seat.backend, store=store, rank=seat.rank, world_size=seat.cp, timeout=timedelta(seconds=seconds)
    )
    if not seat.rendezvous:  # a subgroup that names NCCL would wait for ranks that do not exist
        wrap(MAKE_GROUP, on_this_backend)
    for module in ("torch.distributed", "torch.distributed.distributed_c10d"):
        wrap(f"{module}:init_process_group", lambda *args, **kwargs: None)


def collectives_entered() -> int:
    """In all of this process's groups."""
    count = getattr(*find(COLLECTIVES_ENTERED))
    return sum(count(group) for group in list(dist.distributed_c10d._world.pg_map))
