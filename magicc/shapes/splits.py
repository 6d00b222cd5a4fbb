"""How context parallelism divides a packed sequence among ranks. Configs and drafts accept each split named here."""

from collections.abc import Sequence
from typing import Literal, assert_never

from magicc.shapes.expr import tidy

Split = Literal["contiguous", "padded", "zigzag", "per-modality"]


def local_size_expressions(split: Split, lengths: Sequence[str], cp: int, rank: int) -> list[str]:
    """One rank's local size of each modality, as expressions over the modalities' whole `lengths`."""
    total = f"({' + '.join(lengths)})"
    match split:
        case "per-modality":
            return [f"({length} + {cp - 1 - rank}) // {cp}" for length in lengths]
        case "contiguous" | "padded" if cp == 1:
            return list(lengths)
        case "contiguous":
            begin, stop = (f"{edge} * ({total} // {cp}) + min({edge}, {total} % {cp})" for edge in (rank, rank + 1))
            return _overlaps(lengths, [(begin, stop)])
        case "padded":
            return _overlaps(lengths, _chunks(total, cp, [rank]))
        case "zigzag":
            return _overlaps(lengths, _chunks(total, 2 * cp, [rank, 2 * cp - 1 - rank]))
    assert_never(split)


def _chunks(total: str, count: int, owned: Sequence[int]) -> list[tuple[str, str]]:
    """Where each `owned` chunk begins and stops, once the sequence is padded to `count` equal chunks."""
    width = f"(({total} + {count - 1}) // {count})"
    return [(f"{chunk} * {width}", f"{chunk + 1} * {width}") for chunk in owned]


def _overlaps(lengths: Sequence[str], spans: Sequence[tuple[str, str]]) -> list[str]:
    """How much of each modality lies in these spans of the packed sequence."""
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
