"""Many kinds of miss in one process. Each step compiles a region of its own, whose line names the step."""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import torch
from model import Block

ROWS = torch.ones(5, 4)
UNSAVED = torch.ones(100, 4)  # no saved graph takes it, so the frame is traced and asks the cache


def edited(old, new):
    file = Path(tempfile.mkdtemp(dir=sys.argv[1]), "model.py")
    file.write_text(Path(__file__).with_name("model.py").read_text().replace(old, new))
    spec = importlib.util.spec_from_file_location(f"model_{file.parent.name}", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Block()


def afresh(compiled, *inputs, mode=torch.no_grad):
    torch.compiler.reset()
    with mode():
        return [compiled(each) for each in inputs or [ROWS]]


def cube(x):
    return torch.bmm(x, x)


print("threads", torch.get_num_threads())
models = [Block() for _ in range(20)]  # alive to the end, so that each region keeps its name
afresh(torch.compile(models.pop()), ROWS, torch.ones(64, 4))  # hit
afresh(torch.compile(edited("Only matrix", "Nothing but matrix")))  # comment

torch.set_num_threads(2)
afresh(torch.compile(models.pop()))  # threads
torch.set_num_threads(1)

with torch._inductor.config.patch(epilogue_fusion=False):
    afresh(torch.compile(models.pop()))  # flag
with torch._functorch.config.patch(cse=False):
    afresh(torch.compile(models.pop()))  # autograd flag
afresh(torch.compile(models.pop().double()), ROWS.double())  # dtype
afresh(torch.compile(models.pop()), mode=torch.enable_grad)  # training
afresh(torch.compile(models.pop().requires_grad_(False)), mode=torch.enable_grad)  # grad mode
afresh(torch.compile(models.pop()), torch.ones(4, 5).t())  # stride
afresh(torch.compile(models.pop()), torch.ones(100, 4))  # size
afresh(torch.compile(models.pop()), torch.ones(1, 4))  # one
afresh(torch.compile(edited("y = x @ self.weight", "y = x @ self.weight.t()")))  # source
afresh(torch.compile(cube), torch.ones(2, 3, 3))  # other code
afresh(torch.compile(torch.nn.Linear(4, 4)))  # layer
afresh(torch.compile(models.pop()), torch.ones(2, 5, 4))  # rank
decoder = edited("forward(self, x):", "forward(self, x, cache=None):\n        x = x if cache is None else x + cache")
decoding = torch.compile(decoder)  # decode
(cache,) = afresh(decoding, torch.ones(1, 5, 4))
with torch.no_grad(), torch._inductor.config.patch(epilogue_fusion=False):
    decoding(torch.ones(1, 1, 4), cache)

with torch._inductor.config.patch(post_grad_custom_post_pass=lambda graph: None):
    afresh(torch.compile(models.pop()))  # uncacheable
with torch._inductor.config.patch(fx_graph_cache=False):
    afresh(torch.compile(models.pop()), UNSAVED)  # off

flipping = torch.compile(models.pop())  # guard
afresh(flipping)
flipping.twice = True
with torch.no_grad():
    flipping(ROWS)

unguarded = {"guard_filter_fn": lambda guards: [False] * len(guards)}
outputs = afresh(torch.compile(models.pop(), backend="eager", options=unguarded), ROWS, ROWS[:2], torch.ones(70, 4))
print("unguarded", outputs[-1][0, 0].item(), flush=True)

os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=sys.argv[1])
afresh(torch.compile(models.pop()), UNSAVED)  # moved
os._exit(0)
