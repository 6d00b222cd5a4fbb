"""Leave out of a warm start the work that only a compile, or nobody, needs.

Each is only a saving, so a torch that lacks the name just does the work.
"""

import logging
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

from magicc.dynamo.patches import Patch, directly


@cache
def take_shortcuts() -> None:
    """Call it before the compiler is imported."""
    # Importing Inductor parses every matmul and attention template.
    Patch.PARSE_TEMPLATE.listen(lambda original, source: _LateTemplate(partial(original, source)), directly)
    # Every size of every node is printed with sympy, for a metric that only TORCH_TRACE shows.
    Patch.PRINT_SIZES.listen(lambda original, graph: original(graph) if _is_traced() else {}, directly)
    # A process that imports torch is started for kernels to come. The first kernel would start it too.
    Patch.WAKE_POOL.listen(lambda *args: None, directly)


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
