"""How context parallelism divides a packed sequence among ranks."""

from collections.abc import Sequence

from magicc.config.records import Split
from magicc.shapes.expr import tidy


def local_size_expressions(split: Split, lengths: Sequence[str], cp: int, rank: int) -> list[str]:
    """One rank's local size of each modality, as expressions over the modalities' whole `lengths`."""
    if split == "per-modality":
        return [f"({length} + {cp - 1 - rank}) // {cp}" for length in lengths]
    if cp == 1 and split != "zigzag":
        return list(lengths)
    total = f"({' + '.join(lengths)})"
    if split == "contiguous":
        edges = [f"{edge} * ({total} // {cp}) + min({edge}, {total} % {cp})" for edge in (rank, rank + 1)]
        spans = [(edges[0], edges[1])]
    else:
        chunks = cp if split == "padded" else 2 * cp
        width = f"(({total} + {chunks - 1}) // {chunks})"
        owned = [rank] if split == "padded" else [rank, chunks - 1 - rank]
        spans = [(f"{chunk} * {width}", f"{chunk + 1} * {width}") for chunk in owned]
    local_sizes = []
    for at in range(len(lengths)):
        start, end = " + ".join(["0", *lengths[:at]]), " + ".join(lengths[: at + 1])
        # The last modality takes the padding, so it has no end of its own.
        is_last = at == len(lengths) - 1
        overlaps = [
            f"max(0, {stop if is_last else f'min({stop}, {end})'} - max({begin}, {start}))" for begin, stop in spans
        ]
        local_sizes.append(tidy(" + ".join(overlaps)))
    return local_sizes
