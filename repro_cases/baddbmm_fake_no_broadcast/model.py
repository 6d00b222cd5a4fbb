"""Infer a tile's shape as a kernel compiler such as Helion does: call the operator on fake tensors, with no Dynamo."""

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv


def infer():
    shape_env = ShapeEnv()
    # Tile sizes are chosen later, by the autotuner.
    batch, rows, inner, columns = (shape_env.create_unbacked_symint() for _ in range(4))
    with FakeTensorMode(shape_env=shape_env):
        bias = torch.empty(batch, rows, columns)
        tile = torch.baddbmm(bias, torch.empty(batch, rows, inner), torch.empty(batch, inner, columns))
    assert str(list(tile.shape)) == str([batch, rows, columns]), f"the tile has the shape {tile.shape}"


def build():
    return infer
