"""The split block with its token counts carried as the dimensions of a tensor."""

import torch
from multimodal import split_block
from torch import nn

import magicc


class Carried(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.block = split_block()

    def forward(self, x: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        return self.block(x, list(counts.shape))


def inputs(video: int, audio: int, text: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.randn(video + audio + text, 64, device=device)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    return x, magicc.size_carrier([video, audio, text])
