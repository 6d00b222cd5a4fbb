"""Four graphs: for 0 rows, 1 row, up to 100, and more. Only the last needs a C++ kernel."""

import torch
from layers import project


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        if x.shape[0] > 100:
            return project(x @ self.weight, self.weight)
        return x @ self.weight


def build():
    return Model()


def inputs(n):
    return (torch.randn(n, 4),)
