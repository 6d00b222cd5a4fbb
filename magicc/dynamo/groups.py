"""Process groups: a fake one to compile in, and real ones to check with."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import FileStore

from magicc.dynamo.hooks import Around, find, wrap
from magicc.procs.job import Seat

FAKE_STORE = "torch.testing._internal.distributed.fake_pg:FakeStore"  # importing it registers the backend
MAKE_GROUP = "torch.distributed.distributed_c10d:_new_process_group_helper"
COLLECTIVES_ENTERED = "torch.distributed:ProcessGroup._get_sequence_number_for_group"


def reserve_seat(seat: Seat, seconds: float, on_joining: Callable[[], None]) -> None:
    """From now on `init_process_group` takes `seat`, whatever it is asked for, or does nothing if that is done."""

    def join(original: Around, *_: Any, **__: Any) -> None:
        if not dist.is_initialized():
            store = FileStore(seat.rendezvous, seat.cp) if seat.rendezvous else getattr(*find(FAKE_STORE))()
            original(seat.backend, store=store, rank=seat.rank, world_size=seat.cp, timeout=timedelta(seconds=seconds))
            on_joining()

    def on_this_backend(original: Around, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments["backend"] = dist.Backend(seat.backend)
        return original(*call.args, **call.kwargs)

    # A subgroup that names NCCL would wait for ranks that do not exist, or refuse ranks that share a GPU.
    if seat.backend != "nccl":
        wrap(MAKE_GROUP, on_this_backend)
    for module in (dist, dist.distributed_c10d, dist.device_mesh):
        if hasattr(module, "init_process_group"):
            wrap(f"{module.__name__}:init_process_group", join)


def collectives_entered() -> int:
    """In all of this process's groups."""
    count = getattr(*find(COLLECTIVES_ENTERED))
    return sum(count(group) for group in list(dist.distributed_c10d._world.pg_map))
