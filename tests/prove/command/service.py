"""`service.py [STEP...]`: a program that knows nothing of magicc. Its graphs need no C++ kernel."""

import ctypes
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import torch


def in_worker():
    torch.compile(lambda x: x.unsqueeze(0))(torch.ones(3, 4))


def extension():
    from torch.utils.cpp_extension import load

    library = load("answer", [str(Path(__file__).with_name("answer.cpp"))], is_python_module=False)
    print("answer", ctypes.CDLL(library).answer())


def own_compiler():
    built = Path(os.environ.get("OWN_JIT_DIR", "nowhere"), "kernel.bin")
    print("own", "found" if built.exists() else "built")
    built.write_text("code")


def until_stopped():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    torch.compile(lambda x: x.unsqueeze(1))(torch.ones(3, 4))
    print("ready", flush=True)
    signal.pause()


def end_in_a_compile(end):
    from torch._inductor.graph import GraphLowering

    GraphLowering.compile_to_module = lambda self: end()
    torch.compile(lambda x: x.unsqueeze(2))(torch.ones(3, 4))


def interrupted():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    end_in_a_compile(lambda: signal.raise_signal(signal.SIGINT))


def terminated():
    end_in_a_compile(lambda: signal.raise_signal(signal.SIGTERM))


def failing():
    end_in_a_compile(lambda: 1 / 0)


def spawn():
    worker = multiprocessing.get_context("spawn").Process(target=in_worker)
    worker.start()
    worker.join()


if __name__ == "__main__":
    if "only" not in sys.argv:
        torch.compile(lambda x: x.t())(torch.ones(3, 4))
    for step in [each for each in sys.argv[1:] if each != "only"]:
        globals()[step]()
