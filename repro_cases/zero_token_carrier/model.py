"""Video, audio and text tokens in one sequence, each with its own projection."""

import torch
from torch import nn

import magicc


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16, bias=False) for _ in range(3))

    def forward(self, x, carrier):
        parts = torch.split(x, list(carrier.shape))
        return torch.cat([layer(part) for layer, part in zip(self.layers, parts, strict=True)])


def inputs(video, audio, text, device):
    return torch.randn(video + audio + text, 16, device=device), magicc.size_carrier([video, audio, text])
