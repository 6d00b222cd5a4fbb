"""A norm, a gain and a projection for each modality. On a GPU, each norm is a Triton reduction of its own length."""

import torch
import torch.nn.functional as F
from torch import nn

import magicc


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64, bias=False) for _ in range(3))
        self.gains = nn.ParameterList(nn.Parameter(torch.ones(64)) for _ in range(3))

    def forward(self, x, carrier):
        parts = zip(self.layers, self.gains, torch.split(x, list(carrier.shape)), strict=True)
        return torch.cat([layer(F.rms_norm(part, (64,)) * gain) for layer, gain, part in parts])


def inputs(video, audio, text, device):
    return torch.randn(video + audio + text, 64, device=device), magicc.size_carrier([video, audio, text])
