import shutil
from pathlib import Path

import pytest

from magicc.config.load import load_config


@pytest.fixture
def folder(tmp_path):
    """A copy of the project, to edit."""
    return Path(shutil.copytree(Path(__file__).parent / "project", tmp_path / "project"))


@pytest.fixture
def cheap(folder):
    """The project's config with a backend that builds nothing."""
    return lambda *overrides: load_config(folder / "magicc.yaml", ["compile.backend=eager", *overrides])
