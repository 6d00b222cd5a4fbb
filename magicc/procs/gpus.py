"""This machine's GPUs, and how to show a worker one of them under another's index."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace

VISIBLE = "CUDA_VISIBLE_DEVICES"
_SLICE_BYTES_PER_GB = 900 << 20  # a profile's name is rounded up


@dataclass(frozen=True)
class Gpu:
    name: str  # as CUDA_VISIBLE_DEVICES takes it
    model: str | None  # None: not known, or a MIG slice
    free_bytes: int


@dataclass(frozen=True)
class Gpus:
    """The visible GPUs, in order."""

    cards: tuple[Gpu, ...] = ()
    # CUDA numbers unlike cards by their speed, and nvidia-smi by their slot.
    is_cuda_order: bool = True

    def views(self, index: int, model: str | None) -> list[tuple[str | None, Gpu]]:
        """For each card of `model`, the CUDA_VISIBLE_DEVICES that puts it at `index`, or None if it is there."""
        views: list[tuple[str | None, Gpu]] = []
        for at, card in enumerate(self.cards):
            if model and card.model == model and index < len(self.cards):
                names = [each.name for each in self.cards]
                names[index], names[at] = names[at], names[index]
                views.append((None if at == index and self.is_cuda_order else ",".join(names), card))
        return sorted(views, key=lambda view: view[0] is not None)


def visible_gpus(env: Mapping[str, str]) -> Gpus:
    """List the visible GPUs with nvidia-smi, since a CUDA context takes a second to make."""
    query = "--query-gpu=index,uuid,memory.free,name", "--format=csv,noheader,nounits"
    rows = [row for line in _smi(*query) if len(row := line.split(", ", 3)) == 4]
    # Under MIG, the free memory of a card is `[N/A]` or `[Insufficient Permissions]`, and a slice has only its part.
    installed = {
        number: Gpu(uuid, model, int(free) << 20 if free.isdecimal() else 0) for number, uuid, free, model in rows
    }
    slices = _mig_slices() if installed else {}
    numbers_agree = len({card.model for card in installed.values()}) < 2 or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if VISIBLE not in env:
        # Where there is any slice, CUDA lists no whole card. Which slice it takes is not documented.
        every = [each for group in slices.values() for each in group]
        return Gpus((_smallest(every),)) if every else Gpus(tuple(installed.values()), numbers_agree)
    cards = []
    for name in env[VISIBLE].replace(" ", "").split(","):
        found = installed.get(name) or next((card for card in installed.values() if card.name.startswith(name)), None)
        parent = found.name if found else name.removeprefix("MIG-").partition("/")[0]  # or MIG-GPU-<uuid>/<gi>/<ci>
        named = [each for group in slices.values() for each in group if each.name.startswith(name)]
        if not name or not (found or name.startswith("MIG-")):
            break  # CUDA ignores an invalid name, and all that follows it
        if candidates := slices.get(parent) or named:
            cards.append(replace(_smallest(candidates), name=name))
        else:
            is_known = found and (numbers_agree or name not in installed)
            cards.append(Gpu(name, found.model if found and is_known else None, found.free_bytes if found else 0))
    return Gpus(tuple(cards))


def _mig_slices() -> dict[str, list[Gpu]]:
    """By the UUID of their card. A slice's memory is known from its profile, such as `1g.10gb`."""
    slices: dict[str, list[Gpu]] = {}
    card = ""
    for line in _smi("-L"):
        if found := re.match(r"GPU \d+: .*\(UUID: (\S+)\)", line):
            card = found[1]
        elif found := re.match(r"\s+MIG \S*?(\d+)gb.*\(UUID: (\S+)\)", line):
            slices.setdefault(card, []).append(Gpu(found[2], None, int(found[1]) * _SLICE_BYTES_PER_GB))
    return slices


def _smallest(slices: list[Gpu]) -> Gpu:
    return min(slices, key=lambda each: each.free_bytes)


def _smi(*arguments: str) -> list[str]:
    try:
        done = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.splitlines()
