"""Leave out of a warm start the work that only a compile, or nobody, needs.

Each is only a saving, so a torch that lacks the name just does the work.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

from magicc.dynamo.hooks import Around, wrap
from magicc.dynamo.imports import when_imported
from magicc.errors import CannotRunError

_PARSE_TEMPLATE = "torch._inductor.codegen.common:KernelTemplate._template_from_string"
_PRINT_SIZES = "torch._dynamo.output_graph:OutputGraph.get_graph_sizes_structured"
_WAKE_POOL = "torch._inductor.async_compile:AsyncCompile.wakeup"


@cache
def take_shortcuts() -> None:
    """Call it before the compiler is imported."""
    # Importing Inductor parses every matmul and attention template.
    _replace(_PARSE_TEMPLATE, lambda original, source: _LateTemplate(partial(original, source)))
    # Every size of every node is printed with sympy, for a metric that only TORCH_TRACE shows.
    _replace(_PRINT_SIZES, lambda original, graph: original(graph) if _is_traced() else {})
    # A process that imports torch is started for kernels to come. The first kernel would start it too.
    _replace(_WAKE_POOL, lambda *args: None)


class _LateTemplate:
    def __init__(self, parse: Callable[[], Any]) -> None:
        self._parse = parse

    @cached_property
    def _template(self) -> Any:
        return self._parse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copy and pickle ask before there is any state
            raise AttributeError(name)
        return getattr(self._template, name)


def _is_traced() -> bool:
    handlers = logging.getLogger("torch.__trace").handlers
    return any(getattr(handler, "root_dir", True) for handler in handlers)


def _replace(name: str, around: Around) -> None:
    def attempt() -> None:
        with suppress(CannotRunError):
            wrap(name, around)

    when_imported(name.partition(":")[0], attempt)
