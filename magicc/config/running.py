"""The keys that say where and how the model runs, each of which can be read without the others."""

import re
from collections.abc import Callable
from typing import Any, get_args

from magicc.config import nodes
from magicc.config.expressions import read_bounds
from magicc.config.inputs import read_float_dtype
from magicc.config.nodes import MappingNode, Node, Scalar, quote, suggest
from magicc.config.records import Ignore, Mode, Tolerance

IGNORE_KEYS = ("code", "place", "reason")
MAX_THREADS = 4096
MAX_GPU_INDEX = 127  # torch keeps an index in 8 bits
MAX_TIMEOUT = 10**6  # waiting on a process overflows after 24 days


COMPILE_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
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
    "mode": lambda node: node.choice(COMPILE_MODES),
    "options": lambda node: {name: option.data() for name, option in node.entries().items()},
    "disable": Node.boolean,
    "name": lambda node: node.string(),
    "recompile_limit": lambda node: node.integer(1),
    "isolate_recompiles": Node.boolean,
}


def read_compile(node: Node) -> dict[str, Any] | None:
    if isinstance(node, Scalar) and node.text.lower() in nodes.BOOLEANS:
        return {} if node.boolean() else None
    if not isinstance(node, MappingNode):
        raise node.must_be("true, false or keywords of torch.compile", "write it like `{dynamic: true}`")
    fields = node.fields(KEYWORDS)
    keywords = {name: KEYWORDS[name](value) for name, value in fields.items()}
    if "mode" in keywords and "options" in keywords:
        message = f"torch.compile takes `mode` ({fields['mode'].shown}) or `options`, not both"
        raise fields["mode"].error(message, "keep one; a mode is only a named set of options")
    return keywords


def read_ignores(node: Node) -> tuple[Ignore, ...]:
    return tuple(map(_ignore, node.items()))


def _ignore(node: Node) -> Ignore:
    fields = node.fields(IGNORE_KEYS)
    written = fields.require("code", "zero-one")
    code = written.string("the code of a finding").lower().replace("_", "-")
    if not re.fullmatch("[a-z]+(-[a-z]+)*", code):
        raise written.must_be("the code of one finding", "write what is in the brackets of `error[zero-one]`")
    reason = " ".join(fields.require("reason", "a batch of 1 is warmed").string("a reason").split())
    return Ignore(code, reason, *(_place(fields["place"]) if "place" in fields else (None, None)))


def _place(node: Node) -> tuple[str, int | None]:
    text = node.string("FILE or FILE:LINE").replace("\\", "/")
    found = re.fullmatch(r"((?:[A-Za-z]:/)?[^:\0]+?)(?: *: *([1-9][0-9]{0,8}))?", text)
    if not found:
        raise node.must_be("FILE or FILE:LINE", "write it like `model.py:17`, from the config's folder")
    return found[1], int(found[2]) if found[2] else None


MODES: tuple[Mode, ...] = get_args(Mode)
_NOT_CACHES = ("HOME", "PATH", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
TOLERANCE_KEYS = ("rtol", "atol")
_PIN_SWITCHES = {word: "auto" if value else "off" for word, value in nodes.BOOLEANS.items()}


def _device(node: Node) -> str:
    name = node.string("a device").lower()
    if not re.fullmatch("auto|cpu|cuda(:(0|[1-9][0-9]{0,2}))?", name):
        hint = suggest(name.replace("gpu", "cuda"), ("auto", "cpu", "cuda", "cuda:0", "cuda:1"))
        raise node.must_be("auto, cpu, cuda or cuda:N", hint)
    return name


def _modes(node: Node) -> tuple[Mode, ...]:
    if not (items := node.items()):
        raise node.must_be("at least one mode", "write [inference], [train] or both")
    return tuple(dict.fromkeys(item.choice(MODES) for item in items))


def _settings(node: Node) -> dict[str, Any]:
    entries = node.entries()
    for name, entry in entries.items():
        if not (name.startswith("torch.") and all(part.isidentifier() for part in name.split("."))):
            hint = "give its full name, like `torch._dynamo.config.recompile_limit`; variables go under `env`"
            raise entry.error(f"the setting {quote(name)} is not a dotted name that starts with `torch.`", hint)
    return {name: entry.data() for name, entry in entries.items()}


def _env(node: Node) -> dict[str, str]:
    variables = {}
    for name, entry in node.entries().items():
        if not re.fullmatch(r"[^=\s\0]+", name):
            raise entry.error(f"{quote(name)} cannot name an environment variable", "write `NAME: value`")
        if not isinstance(entry, Scalar) or entry.is_null or "\0" in entry.text:
            raise entry.must_be("text", 'put the value in quotes; "" is an empty one')
        variables[name] = entry.text
    return variables


def _caches(node: Node) -> tuple[str, ...]:
    for item in node.items():
        if not is_cache_variable(item.string("the name of a variable")):
            raise item.must_be("a variable that names only a compiler's cache", "write it like [NUMBA_CACHE_DIR]")
    return tuple(dict.fromkeys(item.string() for item in node.items()))


def is_cache_variable(name: str) -> bool:
    """magicc points it at a new folder and bundles all that is written there."""
    return name.isascii() and name.isidentifier() and name not in _NOT_CACHES


def _tolerance(node: Node) -> Tolerance:
    fields = node.fields(TOLERANCE_KEYS)
    for field in fields.values():
        if field.real() < 0:
            raise field.must_be("at least 0", "0 asks for an exact match")
    return Tolerance(**{name: field.real() for name, field in fields.items()})


def _timeout(node: Node) -> float:
    seconds = nodes.seconds(node.string("a number"))
    if not 0 < (seconds := node.real() if seconds is None else seconds) <= MAX_TIMEOUT:
        raise node.must_be(
            f"more than 0 and at most {MAX_TIMEOUT}", "give the seconds that one call may take, or a time like 15m"
        )
    return seconds


def _gpu_indices(node: Node) -> tuple[int, ...]:
    indices: set[int] = set()
    for item in node.items():
        ends = read_bounds(item) if re.search(r"\.\.|\d ?- ?\d", item.string("a GPU's index")) else (item, item)
        low, high = (end.integer(0, MAX_GPU_INDEX) for end in ends)
        if low > high:
            raise item.error(f"{item.shown} in {node.subject} runs backwards", "put the low end first")
        indices.update(range(low, high + 1))
    return tuple(sorted(indices))


# Each key is also the name of its field in `Config`, which holds the default.
READERS: dict[str, Callable[[Node], Any]] = {
    "model_args": lambda node: {name: entry.data() for name, entry in node.entries().items()},
    "device": _device,
    "dtype": read_float_dtype,
    "compile": read_compile,
    "guards": lambda node: node.choice(("kept", "dropped")),
    "modes": _modes,
    "threads": lambda node: node.integer(1, MAX_THREADS),
    "settings": _settings,
    "env": _env,
    "caches": _caches,
    "tolerance": _tolerance,
    "pins": lambda node: node.choice(("auto", "off"), _PIN_SWITCHES),
    "max_graphs": lambda node: node.integer(1),
    "timeout": _timeout,
    "gpu_indices": _gpu_indices,
    "ignore": read_ignores,
}
