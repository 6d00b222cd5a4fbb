import os
import shutil
import textwrap

import pytest

from magicc.config.load import load_config
from magicc.procs.capacity import free_gpu_bytes
from magicc.procs.launcher import Launcher
from magicc.prove.session import Options


def pytest_collection_modifyitems(items):
    if not (shutil.which("nvidia-smi") and free_gpu_bytes()):
        for item in items:
            if "gpu" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device; run `make test-gpu` on one"))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    os.environ["MAGICC_HOME"] = str(tmp_path_factory.mktemp("home"))
    # Without bytecode, every process compiles torch's sources again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session")
def options(private_home):
    """Lets a test call a workflow directly, with workers forked from one import of torch."""
    with Launcher({}) as launcher:
        yield Options(jobs=1, launcher=launcher)


@pytest.fixture
def project(tmp_path):
    """Write a model and a config, and load the config. The model's `build` is named for it."""

    def write(model, config, *overrides):
        (tmp_path / "model.py").write_text("import torch\n" + textwrap.dedent(model))
        (tmp_path / "magicc.yaml").write_text("model: model.py:build\n" + textwrap.dedent(config))
        defaults = [] if "device:" in config else ["device=cpu"]
        return load_config(tmp_path / "magicc.yaml", [*defaults, *overrides])

    return write
