"""One copy of a model's weights for all the workers of a GPU: one process lends them, and the others borrow."""

import pickle
from pathlib import Path
from typing import Any

import torch

from magicc.agent.worker.model import build_model, place_model
from magicc.config.records import Config
from magicc.dynamo.gpu_memory import gpu_tensors_in_host_memory, ipc_handle
from magicc.dynamo.preload import start_gpu
from magicc.procs.job import Lent
from magicc.serve.native.state import layers_of, weight_slots


def lend_weights(model: torch.nn.Module, device: str, file: Path) -> Lent:
    """Share the model's parameters with other workers. Buffers are not shared, since calls write to them."""
    place_model(model, device)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # a model that was cast after it was built has left its first weights there
    try:
        handles = {name: ipc_handle(weight) for name, weight in _plain_parameters(model).items() if weight.is_cuda}
    except RuntimeError as error:  # WSL and some containers have no CUDA IPC
        return Lent(str(error).partition("\n")[0])
    file.write_bytes(pickle.dumps(handles))
    return Lent()


def build_with_borrowed_weights(config: Config, device: str, file: Path) -> tuple[Any, set[int]]:
    """The model, and the ids of its borrowed parameters. The factory still runs, since it may do more than return."""
    start_gpu(device)
    lent = {name: rebuild(*arguments) for name, (rebuild, arguments) in pickle.loads(file.read_bytes()).items()}
    borrowed = set()
    with gpu_tensors_in_host_memory():
        model = build_model(config)
        for name, weight in _plain_parameters(model).items():
            if name in lent and _layout(lent[name]) == _layout(weight):
                weight.data = lent[name]
                borrowed.add(id(weight))
    return model, borrowed


def vary_weights(model: Any, borrowed: set[int]) -> None:
    """Stand in for another checkpoint, so that a weight that was built into a package shows as a wrong result."""
    tensors = {id(table[key]): table[key] for table, key in weight_slots(layers_of(model)).values()}
    with torch.no_grad():
        for identity, tensor in tensors.items():
            if tensor.is_floating_point() and identity not in borrowed:
                tensor.mul_(torch.empty_like(tensor, dtype=torch.float32).uniform_(0.75, 1.25).to(tensor.dtype))
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _plain_parameters(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {
        name: weight
        for name, weight in model.named_parameters()
        if type(weight) is torch.nn.Parameter and weight.layout == torch.strided and weight.numel()
    }


def _layout(tensor: torch.Tensor) -> object:
    return tensor.dtype, tensor.shape, tensor.stride()
