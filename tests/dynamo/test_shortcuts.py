import subprocess
import sys

from kit import environment

SCRIPT = """
import torch
from magicc.dynamo import preload
from magicc.dynamo.patches import Patch

preload.take_shortcuts()
from torch._inductor.codegen.common import KernelTemplate

template = KernelTemplate._template_from_string("{{ 6 * n }}")
assert "_template" not in vars(template) and template.render(n=7) == "42"
assert Patch.PRINT_SIZES.find()(None) == {}
assert Patch.WAKE_POOL.find().__wrapped__
assert torch.compile(torch.sin, backend="eager")(torch.zeros(1)).item() == 0
"""


def test_each_shortcut_is_taken_and_a_template_still_renders():
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
