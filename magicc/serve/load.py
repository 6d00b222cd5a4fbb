"""`magicc.load`. It imports the rest of magicc only after the GPU has been given work to do meanwhile."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import torch

from magicc.collector import collector_paused


def load(
    bundle: str | os.PathLike[str],
    model: Any = None,
    *,
    on_mismatch: Literal["raise", "compile"] = "raise",
    native: bool = True,
    strict: bool = False,
) -> Any:
    """Make this process start from `bundle`, and return a callable that stands in for `model`.

    That is the bundle's native graphs if it has them and `native` is true, or else `model` compiled as the bundle's
    config says. A request that no native graph covers goes to the compiled model with a warning, or raises if `strict`.
    Without a model it returns None, for code that calls `torch.compile` itself. Call it before the first compile.

    A bundle that is damaged, or was built for another environment or from other source, is never served: that
    raises `MagiccError`, or with `on_mismatch="compile"` warns and compiles from scratch.
    """
    head_start = threading.Thread(target=_start_blas, args=(model,))
    if isinstance(model, torch.nn.Module):
        head_start.start()
    try:
        with collector_paused():
            from magicc.serve.opening import open_bundle

            return open_bundle(Path(bundle), model, on_mismatch, native, strict)
    finally:
        if head_start.ident is not None:
            head_start.join()


def _start_blas(model: torch.nn.Module) -> None:
    """Loading cuBLAS is much of a first call, and it needs no GIL."""
    with suppress(Exception):  # only a saving, and a lazy or sharded parameter may refuse any question
        matrix = next((each for each in model.parameters() if each.dim() == 2), None)
        if matrix is not None and matrix.is_cuda:
            torch.cuda.synchronize(matrix.device)  # gives this thread its CUDA context
            square = torch.empty(64, 64, dtype=matrix.dtype, device=matrix.device)
            torch.mm(square, square)
