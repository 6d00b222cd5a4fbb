"""Call a native package in place of a frame's graph."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from magicc.bundle.precompiled import SavedPackage
from magicc.dynamo.package_runner import PackageRunner
from magicc.dynamo.portable.guards import make_function

Graph = Callable[..., Any]


def native_graph(package: SavedPackage, file: Path, fall_back: Callable[[str], Graph]) -> Graph:
    """The package may assume more of sizes than the frame's guards do. `fall_back` is told what a call broke."""
    device = torch.device(package.device)
    run = PackageRunner(str(file), device)
    tensors, carried, strides = package.tensors, package.carried, [0] * len(package.carried)
    conditions = [*package.conditions]
    if len(carried) > 1:  # torch counts the elements of the tensor that carries them
        conditions.append(f"{' * '.join(f'(A[{at}] or 1)' for at in carried)} < 2 ** 63")
    holds = make_function(f"lambda A: {' and '.join(f'({each})' for each in conditions) or True}", {})

    def graph(*args: Any) -> Any:
        if not holds(args):
            broken = next(each for each in conditions if not make_function(f"lambda A: {each}", {})(args))
            return fall_back(f"its package needs {broken} of the graph's arguments")(*args)
        inputs = [args[at] for at in tensors]
        if carried:
            inputs.append(torch.empty_strided([args[at] for at in carried], strides, dtype=torch.uint8, device=device))
        return run(inputs)

    return graph
