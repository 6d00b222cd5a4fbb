"""A request's arguments in a file."""

from pathlib import Path

import torch

from magicc.worker.inputs import Arguments


def load_arguments(file: Path, device: str) -> Arguments:
    saved = torch.load(file, map_location=device, weights_only=True)
    return Arguments(tuple(saved["args"]), saved["kwargs"])
