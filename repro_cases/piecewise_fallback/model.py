"""A piecewise backend: it leaves softmax to eager, compiles the pieces around it, and picks a kernel by batch size."""

import torch
from torch import nn
from torch._inductor import standalone_compile
from torch.fx.passes.split_module import split_module


class Piece(nn.Module):
    def __init__(self, graph):
        super().__init__()
        examples = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        self.symbolic = [at for at, example in enumerate(examples) if isinstance(example, torch.SymInt)]
        self.general = standalone_compile(graph, examples, dynamic_shapes="from_tracing_context")
        self.by_batch = {}  # where a server keeps the kernels that it tuned for one size

    def forward(self, *args):
        if not self.symbolic:
            return self.general(*args)
        batch = args[self.symbolic[0]]
        return self.by_batch.get(batch, self.general)(*args)


@torch._dynamo.register_backend
def piecewise(graph, example_inputs):
    nodes = list(graph.graph.nodes)
    cut = next(at for at, node in enumerate(nodes) if node.target == "softmax")
    pieces = split_module(graph, None, lambda node: (nodes.index(node) >= cut) + (nodes.index(node) > cut))
    pieces.submod_0, pieces.submod_2 = Piece(pieces.submod_0), Piece(pieces.submod_2)
    return pieces


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 32, bias=False), nn.Linear(32, 16, bias=False)

    def forward(self, x):
        return self.down(self.up(x).softmax(-1))
