"""A plain service: `service.py BUNDLE MODEL.py before|after [CHANGE...]`. Prints what each start computed.

A change is `MODULE:OLD:NEW`, an edit to a module of `extras`. `before` makes all of them before `magicc.load`;
`after` makes them afterwards, one at a time.
"""

import importlib.util
import json
import sys
import tempfile
import warnings
from pathlib import Path

import torch

import magicc

bundle, source, when, *changes = sys.argv[1:]
builds = []
sys.addaudithook(lambda event, details: event == "subprocess.Popen" and "-o" in details[1] and builds.append(1))


def run_file(name, file):
    spec = importlib.util.spec_from_file_location(name, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def change(text):
    name, old, new = text.split(":")
    if name == "autocast":
        torch.set_autocast_dtype("cpu", torch.float16)
        return
    if name == "default":
        torch.set_default_dtype(getattr(torch, new))
        return
    module = importlib.import_module(f"extras.{name}")
    if name == "composite":
        module.library._destroy()
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=Path(source).parent, delete=False) as file:
        file.write(Path(module.__file__).read_text().replace(old, new))
    sys.modules[module.__name__] = run_file(module.__name__, file.name)


def start(model):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    counters.clear()
    builds.clear()
    model.zero_grad()
    x = torch.ones(5, 8, dtype=torch.float32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        through, body, narrow, passed, empty, cast = magicc.load(bundle, model)(x)
        through.backward(torch.ones_like(through))
    return {
        "gradient": model.weight.grad[0, 0].item(),
        "body": body[0, 0].item(),
        "narrow": [str(narrow.dtype), round(narrow[-1, -1].item(), 3)],
        "passed": passed[0, 0].item(),
        "autocast": str(cast.dtype),
        "default": str(empty.dtype),
        "compiles": counters["inductor"]["fxgraph_cache_miss"] + counters["aot_autograd"]["autograd_cache_miss"],
        "builds": len(builds),
        "said": " ".join(str(each.message) for each in caught if "magicc" in str(each.message)),
    }


if when == "after":
    magicc.load(bundle)
net = run_file("another_name", source).build()
for each in changes if when == "before" else ():
    change(each)
starts = [start(net)]
for each in changes if when == "after" else ():
    change(each)
    starts.append(start(net))
print(json.dumps(starts))
