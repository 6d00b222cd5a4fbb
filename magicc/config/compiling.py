"""The `compile` section: keywords of torch.compile."""

from collections.abc import Callable
from typing import Any

from magicc.config.document import MappingNode, Node, Scalar, spelling

MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_STOCK_BACKENDS = ("inductor", "eager", "aot_eager", "cudagraphs")


def _backend(node: Node) -> str:
    # Any other name may be one that the model registers, which only a worker can tell.
    name = node.string("the name of a backend")
    folded = name.lower().replace("-", "_")
    return folded if folded in _STOCK_BACKENDS else name


KEYWORDS: dict[str, Callable[[Node], Any]] = {
    "fullgraph": Node.boolean,
    "dynamic": Node.boolean,
    "backend": _backend,
    "mode": lambda node: node.choice(MODES),
    "options": lambda node: {name: option.data() for name, option in node.entries().items()},
    "disable": Node.boolean,
    "name": lambda node: node.string(),
    "recompile_limit": lambda node: node.integer(1),
    "isolate_recompiles": Node.boolean,
}


def read_compile(node: Node) -> dict[str, Any] | None:
    if isinstance(node, Scalar) and node.text.lower() in spelling.BOOLEANS:
        return {} if node.boolean() else None
    if not isinstance(node, MappingNode):
        raise node.must_be("true, false or keywords of torch.compile", "write it like `{dynamic: true}`")
    fields = node.fields(KEYWORDS)
    keywords = {name: KEYWORDS[name](value) for name, value in fields.items()}
    if "mode" in keywords and "options" in keywords:
        message = f"torch.compile takes `mode` ({fields['mode'].shown}) or `options`, not both"
        raise fields["mode"].error(message, "keep one; a mode is only a named set of options")
    return keywords
