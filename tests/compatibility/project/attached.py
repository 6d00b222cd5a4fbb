"""Two requests that the sample bundle has graphs for, and a function that it has never seen."""

import sys

import torch

sys.path.insert(0, "project")
from model import build


def square(x):
    return torch.mm(x, x)


model = build()
compiled = torch.compile(model, dynamic=True)
with torch.no_grad():
    for rows in (9, 1):
        x = torch.randn(rows, 4)
        torch.testing.assert_close(compiled(x), model(x))
    torch.compile(square, dynamic=False)(torch.ones(3, 3))
