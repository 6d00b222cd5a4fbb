"""A stand-in for your model. magicc.yaml names `build`."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + torch.relu(self.project(x))


def build(width: int) -> nn.Module:
    return Block(width).eval()
