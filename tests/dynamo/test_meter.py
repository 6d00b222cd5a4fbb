import subprocess

import torch

from magicc.dynamo.frames import watch_frames
from magicc.dynamo.meter import Meter
from magicc.dynamo.queries import cache_counters
from magicc.dynamo.settings import apply_setting
from magicc.trace.outcome import Counts


def square(x):
    return x @ x  # a library call, so Inductor has no kernel to build


def test_only_a_compiler_run_that_builds_is_counted(tmp_path):
    source, meter = tmp_path / "kernel.cpp", Meter()
    source.write_text("int answer() { return 1; }\n")
    build = ["g++", "-c", source, "-o", tmp_path / "kernel.o"]
    in_a_call = torch.compiler.disable(lambda command: subprocess.run(command, check=True, capture_output=True))
    in_a_call(["g++", "--version"])
    in_a_call(["g++", "-E", source, "-o", tmp_path / "kernel.ii"])
    subprocess.run(build, check=True)  # the program's own
    assert meter.counts() == Counts()
    in_a_call(build)
    assert meter.counts() == Counts(kernel_builds=1)


def test_a_compile_is_told_from_a_hit_and_from_a_graph_that_is_not_saved():
    meter, keys = Meter(), []
    watch_frames(lambda _: keys.append(meter.key))

    def start():
        torch.compiler.reset()
        before = meter.counts()
        torch.compile(square)(torch.ones(3, 3))
        return meter.counts() - before

    assert start() == Counts(traces=1, graph_compiles=1)
    assert meter.take_unsaved() is None
    assert cache_counters() == (1, 0, {"AOTAutograd": 1, "Inductor": 1})

    assert start() == Counts(traces=1)
    assert keys[0] and keys == [keys[0]] * 2
    assert cache_counters() == (2, 1, {"AOTAutograd": 1, "Inductor": 1})

    apply_setting("torch._inductor.config.fx_graph_cache", False)
    apply_setting("torch._functorch.config.enable_autograd_cache", False)
    assert start().graph_compiles == 1
    assert meter.take_unsaved()
