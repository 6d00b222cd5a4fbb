"""Make recordings without compiling anything, by handing calls straight to a log."""

import os
from types import SimpleNamespace
from unittest import mock

import torch

from magicc.agent.recorder.log import Log
from magicc.record.folder import begin_recording


def region(target=None, name="step", **options):
    return SimpleNamespace(name=name, target=target or (lambda *args: None), options=options, location=None)


def call(*args, **kwargs):
    return args, kwargs


def record(folder, calls, target=None, *, rank=None, world=1, values=False, grad=False, **options):
    """One process's calls. The log is returned, for more of them."""
    if not (folder / "recording.json").exists():
        begin_recording(folder, ["python", "serve.py"], folder.parent)
    with mock.patch.dict(os.environ, {} if rank is None else {"RANK": str(rank), "WORLD_SIZE": str(world)}):
        log = Log(folder, str(folder.parent), values, SimpleNamespace(read={}, written=set()))
    with torch.set_grad_enabled(grad):
        for args, kwargs in calls:
            log.end(log.begin(region(target, **options), args, kwargs), args)
    return log
