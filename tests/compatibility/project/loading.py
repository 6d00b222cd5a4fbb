"""A service that calls `magicc.load` on the sample bundle's native packages."""

import sys

import torch

import magicc

sys.path.insert(0, "project")
from model import build

model = build()
served = magicc.load("bundle", model, strict=True)
with torch.no_grad():
    for rows in (1, 2, 17, 64):
        x = torch.randn(rows, 4)
        torch.testing.assert_close(served(x), model(x))
    try:
        served(torch.ones(65, 4))
    except magicc.MagiccError as error:
        print(error.code)
print("traced" if "torch._dynamo" in sys.modules else "native")
