"""A request. Apart from the config's records, which a service's start-up has no need to import."""

from typing import Literal

# A value for every size, plus `cp` and `rank` under context parallelism.
Point = dict[str, int]
# `grad-enabled` is a call outside `no_grad` that has nothing to differentiate. Grad mode is in the cache key.
Mode = Literal["inference", "train", "grad-enabled"]


def on_rank(size: str, rank: int) -> str:
    """The name of a size as another rank has it. Only a model with collectives can depend on one."""
    return f"{size}_on_rank{rank}"
