"""Process groups: a fake one to compile in, and real ones to check with."""

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore

from magicc.dynamo.patches import Around, Patch
from magicc.procs.job import Placement


def reserve_rank(placement: Placement, seconds: float, on_joining: Callable[[], None]) -> None:
    """Make `init_process_group` join as `placement` whatever its arguments, and do nothing the second time."""

    def join(original: Around, *_: Any, **__: Any) -> None:
        if not dist.is_initialized():
            store = FileStore(placement.rendezvous, placement.cp) if placement.rendezvous else Patch.FAKE_STORE.find()()
            original(
                placement.backend,
                store=store,
                rank=placement.rank,
                world_size=placement.cp,
                timeout=timedelta(seconds=seconds),
            )
            on_joining()

    def on_this_backend(original: Around, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(Patch.MAKE_GROUP.find()).bind(*args, **kwargs)
        call.arguments["backend"] = dist.Backend(placement.backend)
        return original(*call.args, **call.kwargs)

    # A subgroup that names NCCL would wait for ranks that do not exist, or refuse ranks that share a GPU.
    if placement.backend != "nccl":
        Patch.MAKE_GROUP.listen(on_this_backend)
    for patch in (Patch.INIT_GROUP, Patch.INIT_GROUP_IN_C10D, Patch.INIT_GROUP_IN_MESH):
        patch.listen(join)
    if not placement.rendezvous:
        _reduce_nothing()


def _reduce_nothing() -> None:
    """DDP fails on the empty result of a fake all-reduce. It reduces outside any graph, so no graph changes."""
    register = Patch.REDUCER_HOOK.find()

    def keep_gradients(state: None, bucket: Any) -> Any:
        future: Any = torch.futures.Future()
        future.set_result(bucket.buffer())
        return future

    def make_reducer(original: Around, module: Any, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        register(module.reducer, None, keep_gradients)

    Patch.MAKE_REDUCER.listen(make_reducer)
    for patch in (Patch.REDUCER_HOOK, Patch.BUILT_IN_REDUCER_HOOK):
        patch.listen(lambda *args, **kwargs: None)


def collectives_entered() -> int:
    """How many collectives this process has entered, in all of its groups."""
    count = Patch.COLLECTIVES_ENTERED.find()
    return sum(count(group) for group in list(dist.distributed_c10d._world.pg_map))
