"""A user's service: `python service.py BUNDLE CONFIG REQUESTS`. It takes from magicc only `load`, and the config
to make inputs from. It counts work by torch's counters and by the files that appear, not with magicc's meter."""

import json
import os
import random
import sys
import threading
from pathlib import Path

import torch

import magicc
from magicc.agent.worker.inputs import Inputs
from magicc.agent.worker.model import build_model, choose_device
from magicc.config.load import load_config
from magicc.dynamo.portable.listeners import started
from magicc.shapes.range import Range

bundle, config_file, count, *overrides = sys.argv[1:]
config = load_config(Path(config_file), overrides)
device, declared, generator = choose_device(config), Range(config), random.Random(1)
model, inputs = build_model(config).to(device), Inputs(config, device)
served = magicc.load(bundle, model, native=False)
cache = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])


def built():
    folders = {cache, Path(os.environ["TMPDIR"])}
    return {(file, file.stat().st_mtime_ns) for folder in folders for file in folder.rglob("*") if file.is_file()}


def results(function, local_sizes, mode):
    arguments = inputs.make(local_sizes, 0)
    with torch.set_grad_enabled(mode == "train"):
        output = function(*arguments.args, **arguments.kwargs)
    return [output.detach(), *(torch.autograd.grad(output, list(model.parameters())) if mode == "train" else ())]


def send():
    while len(gaps) < int(count):
        point = declared.draw(generator)
        # Half of the requests have sizes of 0 and 1, which random ones seldom do.
        point |= {name: generator.choice([0, 1, 2, point[name]]) for name in declared.names if len(gaps) % 2}
        if point in declared:
            local_sizes, mode = declared.local_sizes(point), generator.choice(config.modes)
            pairs = zip(results(served, local_sizes, mode), results(model, local_sizes, mode), strict=True)
            gaps.append(max(((got - want).abs().max() / want.abs().max().clamp(min=1)).item() for got, want in pairs))


before, gaps = built(), []
# Services call from other threads, and torch keeps some settings to the thread that made them.
thread = threading.Thread(target=send)
thread.start()
thread.join()
counters = torch._dynamo.utils.counters
new = [file.suffix for file, _ in built() - before]
print(
    json.dumps(
        {
            "requests": len(gaps),
            "hits": counters["aot_autograd"]["autograd_cache_hit"] + started.total(),
            "graph_compiles": counters["aot_autograd"]["autograd_cache_miss"]
            + counters["inductor"]["fxgraph_cache_miss"],
            "kernel_builds": sum(suffix in (".so", ".cubin", ".gch") for suffix in new),
            "autotunes": new.count(".best_config")
            + counters["inductor"]["benchmarking.InductorBenchmarker.benchmark_gpu"],
            "gap": max(gaps),
            "torch": torch.__file__,
        }
    )
)
