"""This machine's GPUs, and how to show a worker one of them under another's index."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Gpu:
    name: str  # as CUDA_VISIBLE_DEVICES takes it
    model: str | None  # None: nvidia-smi does not list it, as for a MIG slice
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
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.free,name", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
        rows = (line.split(", ", 3) for line in lines)
        installed = {number: Gpu(uuid, model, int(free) << 20) for number, uuid, free, model in rows}
    except (OSError, ValueError, subprocess.SubprocessError):
        return Gpus()
    numbers_agree = len({card.model for card in installed.values()}) < 2 or env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if VISIBLE not in env:
        return Gpus(tuple(installed.values()), numbers_agree)
    cards = []
    for name in filter(None, env[VISIBLE].replace(" ", "").split(",")):
        found = installed.get(name) or next((card for card in installed.values() if card.name.startswith(name)), None)
        is_known = found and (numbers_agree or name not in installed)
        cards.append(Gpu(name, found.model if found and is_known else None, found.free_bytes if found else 0))
    return Gpus(tuple(cards))
