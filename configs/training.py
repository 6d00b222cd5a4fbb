"""A small tagger that returns its training loss."""

import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, classes)

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.down(F.gelu(self.up(self.norm(features)))), labels)


def tagger(width: int = 64, classes: int = 10) -> nn.Module:
    torch.manual_seed(0)
    return Tagger(width, classes)
