from pathlib import Path

import pytest

from magicc.config.load import load_config
from magicc.errors import InputError

FULL = """\
model: net.py:build
model_args: {layers: 8, rate: 1e-4}
device: cpu
dtype: bfloat16
sizes:
  video: 0..4096
  audio: {min: 0, max: 1000, step: 8}
  text: [0, 77, 256]
where:
  - video + audio + text >= 64
context_parallel:
  sizes: [2, 4]
  over: [video, audio, text]
  split: zigzag
first: {video: 128, audio: 0, text: 0}
inputs:
  - {shape: [video + audio + text, 512], unbacked: [0]}
  - [video, audio, text]
compile: {dynamic: true, fullgraph: true}
guards: dropped
modes: [train]
threads: 8
settings:
  torch._dynamo.config.recompile_limit: 16
env: {OMP_PROC_BIND: close}
tolerance: {rtol: 1.0e-3}
pins: off
max_graphs: 10
timeout: 60
"""


@pytest.fixture(scope="session")
def full() -> str:
    """A config that uses every key."""
    return FULL


@pytest.fixture(scope="session")
def folder(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("config")
    (folder / "net.py").touch()
    return folder


@pytest.fixture(scope="session")
def load(folder):
    def load(content: str | bytes, *overrides: str):
        path = folder / "magicc.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path, overrides)

    return load


@pytest.fixture(scope="session")
def refuse(load):
    def refuse(content: str | bytes, *overrides: str) -> InputError:
        with pytest.raises(InputError) as caught:
            load(content, *overrides)
        assert caught.value.code == "config"
        assert caught.value.location
        assert caught.value.hint
        return caught.value

    return refuse


@pytest.fixture(scope="session")
def small():
    """A short config that ends with `lines`, which replace any of its keys that they name."""

    def small(lines: str) -> str:
        keys = {"model": "net.py:build", "sizes": "{n: 0..64, m: 2}", "inputs": "[n]"}
        kept = [f"{key}: {value}\n" for key, value in keys.items() if f"\n{key}:" not in f"\n{lines}"]
        return "".join(kept) + lines + "\n"

    return small
