import os
import sys

import torch

from magicc.dynamo import preload
from magicc.dynamo.patches import Patch


def test_all_that_is_preloaded_exists():
    """`preload` ignores a name that is gone, and every worker would silently pay for it."""
    modules = (*preload._FOR_A_HIT, *preload._FOR_A_COMPILE, *preload._IN_A_FIRST_COMPILE)
    assert [name for name in modules if name not in sys.modules] == []


def test_the_hash_of_torch_is_not_computed_again():
    opened = []
    sys.addaudithook(lambda event, details: opened.append(details[0]) if event == "open" else None)
    assert Patch.TORCH_HASH.find()()
    assert opened == []


def test_it_leaves_the_environment_and_cuda_alone():
    before = dict(os.environ), torch.cuda.is_initialized()
    preload.preload()
    assert (dict(os.environ), torch.cuda.is_initialized()) == before
