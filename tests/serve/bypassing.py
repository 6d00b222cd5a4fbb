"""A small compile backend that behaves like MagiCompiler.

It traces once, keeps Dynamo's bytecode and runs that without the guards. Its cache has one slot for each region and
rank, outside torch's cache, with an index of absolute paths.
"""

import json
import os
import types
from pathlib import Path

import torch
from torch._dynamo.backends.common import aot_autograd


def _backend(slot):
    def backend(graph, _):
        index = slot / "index.json"
        if not index.exists():
            slot.mkdir(parents=True, exist_ok=True)
            (slot / "graph.py").write_text(graph.code)
            index.write_text(json.dumps({"graph": str(slot / "graph.py")}))
        scope = {"torch": torch}
        exec(Path(json.loads(index.read_text())["graph"]).read_text(), scope)
        return lambda *args: scope["forward"](None, *args)

    return backend


def bypassing(module):
    forward, kept = type(module).forward, []

    def keep(old, new):
        if old is forward.__code__:
            kept.append(new)

    def call(*args):
        if kept:
            return types.FunctionType(kept[0], forward.__globals__)(module, *args)
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        slot = Path(os.environ["MAGI_COMPILE_CACHE_ROOT_DIR"], "graphs", f"{type(module).__name__}_rank_{rank}")
        backend = aot_autograd(fw_compiler=_backend(slot))
        with torch._dynamo.convert_frame.register_bytecode_hook(keep):
            return torch.compile(forward, backend=backend, fullgraph=True, dynamic=True)(module, *args)

    module.forward = call
    return module
