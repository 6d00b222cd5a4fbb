import torch


class Block(torch.nn.Module):
    """Only matrix products, which need no C++ kernel, so that a compile is cheap."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(4) * 2)
        self.twice = False

    def forward(self, x):
        y = x @ self.weight
        if self.twice or x.shape[0] > 64:
            y = y @ self.weight
        return y
