"""A backend that keeps one compiled graph on disk, under a name that says nothing about its guards."""

import json
import os
from pathlib import Path

import torch
from torch import nn
from torch._inductor import CompiledArtifact, standalone_compile


@torch._dynamo.register_backend
def stored_by_name(graph, example_inputs):
    folder = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
    artifact, listing = folder / "projections.bin", folder / "projections.json"
    sources = [node.meta["grapharg"].source.name for node in graph.graph.find_nodes(op="placeholder")]
    if not artifact.exists():
        compiled = standalone_compile(graph, example_inputs, dynamic_shapes="from_tracing_context")
        compiled.save(path=str(artifact))
        listing.write_text(json.dumps(sources))
        return compiled
    stored = CompiledArtifact.load(path=str(artifact))
    wanted = [sources.index(source) for source in json.loads(listing.read_text())]
    return lambda *args: stored(*(args[at] for at in wanted))


class Projections(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16, bias=False) for _ in range(3))

    def forward(self, x, sizes):
        parts = torch.split(x, sizes)
        return torch.cat([layer(part) for layer, part in zip(self.layers, parts, strict=True)])
