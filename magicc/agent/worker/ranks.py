"""Put a worker in its place among the ranks."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from magicc.bundle.environment import gpu_index
from magicc.config.records import Command, Config
from magicc.procs.job import Placement

_PULSE_SECONDS = 0.2


def rank_variables(placement: Placement, config: Config) -> dict[str, str]:
    """What torchrun would set. Each rank sees its GPU under the one index that the graphs are built for."""
    variables = {
        "RANK": str(placement.rank),
        "WORLD_SIZE": str(placement.cp),
        "LOCAL_RANK": str(gpu_index(config.device)),
        "LOCAL_WORLD_SIZE": str(placement.cp),
        "MASTER_ADDR": os.environ.get("MASTER_ADDR", "127.0.0.1"),
        "MASTER_PORT": os.environ.get("MASTER_PORT", "29500"),
    }
    return variables | ({} if placement.gpus is None else {"CUDA_VISIBLE_DEVICES": placement.gpus})


def join_group(placement: Placement, config: Config) -> None:
    import torch.distributed as dist

    from magicc.dynamo.groups import reserve_rank

    def start_pulse() -> None:
        if placement.rendezvous:
            threading.Thread(target=_keep_pulse, args=(Path(placement.pulse),), daemon=True).start()

    # The parent gives up first, and can then say which rank was late.
    reserve_rank(placement, 2 * config.timeout + 3600, start_pulse)
    # A program joins when it asks to: its data loaders and helper scripts import torch too, and are no ranks.
    if not isinstance(config.model, Command):
        dist.init_process_group()


def _keep_pulse(file: Path) -> None:
    from magicc.dynamo.groups import collectives_entered

    draft = file.with_name(f"{file.name}.{os.getpid()}")
    with suppress(OSError, RuntimeError):
        while True:
            draft.write_text(str(collectives_entered()))
            draft.replace(file)
            time.sleep(_PULSE_SECONDS)
