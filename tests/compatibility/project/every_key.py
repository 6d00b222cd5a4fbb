import torch


class Packed(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x, ids, mask, options):
        return x * self.weight + ids.sum() + mask.sum()


def build(width):
    return Packed(width)
