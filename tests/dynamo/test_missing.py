"""A torch that lacks a hook, or no longer calls it, is never reported as clean."""

import pytest
from kit import environment, magicc_json

from magicc.errors import CannotRunError
from magicc.explain.guards.inspection import Questions, inspect_guards
from magicc.prove.plan import plan

CONFIG = "sizes: {n: 2..9}\ninputs: [{shape: [n]}]\ncompile: {backend: eager, dynamic: true}"
MODEL = "def build():\n    return lambda x: x + 1 if x.shape[0] > 4 else x - 1\n"
# A later torch, whose guard builder gets its shape guards by another way.
LATER_TORCH = """
import torch
from torch._dynamo import guards
from torch.fx.experimental.symbolic_shapes import ShapeEnv

torch.__version__ = type(torch.__version__)("9.1.0")
original, produce = ShapeEnv.__init__, ShapeEnv.produce_guards_verbose

def init(self, *args, **kwargs):
    original(self, *args, **kwargs)
    self.produce_guards_verbose = produce.__get__(self)

ShapeEnv.__init__ = init
"""


@pytest.mark.parametrize("command", [plan, lambda config, options: inspect_guards(config, Questions(), options)])
def test_an_absent_hook_stops_the_command(project, options, command):
    dropped = "from torch._inductor.runtime import triton_heuristics\ndel triton_heuristics.CachingAutotuner.bench\n"
    with pytest.raises(CannotRunError, match=r"CachingAutotuner\.bench"):
        command(project(dropped + MODEL, CONFIG), options)


def test_on_an_untested_torch_a_hook_that_is_never_called_gives_exit_3(project, tmp_path):
    project(MODEL, f"{CONFIG}\ndevice: cpu")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/later_torch.py").write_text(LATER_TORCH)
    (tmp_path / "site/sitecustomize.py").write_text("import sys\nif 'fork' in sys.orig_argv:\n    import later_torch")
    status, report = magicc_json("plan", tmp_path, PYTHONPATH=f"{tmp_path / 'site'}:{environment()['PYTHONPATH']}")
    assert (status, report["error"]["code"]) == (3, "missing-hook")
    assert "cannot watch torch 9.1.0" in report["error"]["message"]
