import textwrap

import pytest

from magicc.repro.read import read_case
from magicc.repro.replay import Extras, repro


@pytest.fixture
def write(tmp_path):
    """Write a case by hand. The model's `build` is named for it, and `config` is a list of further lines."""

    def write(model, config, rest, name="case"):
        folder = tmp_path / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.py").write_text("import torch\n" + textwrap.dedent(model))
        lines = ["case: 1", "config:", "  model: model.py:build", *(f"  {line}" for line in config)]
        (folder / "case.yaml").write_text("\n".join([*lines, textwrap.dedent(rest).strip(), "checksums: none\n"]))
        return folder

    return write


@pytest.fixture
def replay(options):
    def replay(folder, *overrides, options=options, **extras):
        return repro(read_case(folder, overrides), Extras(**extras), options)

    return replay


@pytest.fixture
def aliased_case(write):
    """A graph compiled for two separate tensors misses that clamping one changes the other."""
    import torch

    from magicc.serve.saved import save_arguments

    model = """
        def clamp_then_read(written, read):
            written.clamp_(max=100)
            return read * 2

        def build():
            return clamp_then_read
    """

    def views(of, other):
        return of[1:5, 2:10:2], other.t()[2:6, 1:5]

    def aliased_case(peak=1000.0, aliased=True):
        config = ["inputs: []", "device: cpu", "compile: {backend: aot_eager}", "guards: dropped"]
        rest = "calls: [{saved: first.pt}, {saved: second.pt}]\nfailure: {kind: wrong-result, name: wrong value}"
        folder = write(model, config, rest)
        memory = torch.ones(6, 10)
        save_arguments(folder / "first.pt", *views(memory, memory.clone()))
        memory[3, 4] = peak  # in both views, and only with their strides and offsets
        save_arguments(folder / "second.pt", *views(memory, memory if aliased else memory.clone()))
        return folder

    return aliased_case
