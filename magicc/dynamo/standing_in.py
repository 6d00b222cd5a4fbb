"""Give a program's graphs to a cheaper backend than its own."""

import itertools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.queries import base_of, innermost_backend, is_inductor


def standing_in(backend: str, but_for: int | None = None) -> AbstractContextManager[None]:
    """`set_stance(force_backend=...)` would also lose `guard_filter_fn`.

    The graph that is traced in place `but_for` is still compiled, if it is Inductor's and has no backward.
    """
    from torch._dynamo import lookup_backend

    places = itertools.count()

    def call(original: Around, output: Any, *args: Any, **kwargs: Any) -> Any:
        was_inductor = is_inductor(innermost_backend(output.compiler_fn))
        # Only the process that compiles a backward learns of the guards that torch discards.
        if next(places) == but_for and was_inductor and not torch.is_grad_enabled():
            return original(output, *args, **kwargs)
        output.compiler_fn = lookup_backend(backend)
        graph = original(output, *args, **kwargs)
        return _without_bases(graph) if was_inductor and backend == "eager" else graph

    return Patch.CALL_BACKEND.listening(call)


def _without_bases(graph: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor's results keep no tie to an intermediate of which they are a view, and later frames' guards see that."""

    def run(*inputs: Any) -> list[Any]:
        outputs = graph(*inputs)
        tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
        known = {*map(id, tensors), *(id(base_of(each)) for each in tensors), *map(id, outputs), id(None)}
        return [
            each.detach()
            if type(each) is torch.Tensor and not each.requires_grad and id(base_of(each)) not in known
            else each
            for each in outputs
        ]

    return run
