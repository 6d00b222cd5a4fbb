"""Read why a cache refuses a graph, which every process then compiles again."""

import linecache
import re
from dataclasses import dataclass

from magicc.explain.compiles.stacks import is_users
from magicc.location import Location
from magicc.trace.compilations import GRAPH_LINE, Compilation

# A pattern for torch's reason, then the cause and the cure. The tests run each cure.
_KINDS = (
    (
        r"_(?:enter|exit)_(autocast|inference_mode)",
        r"\1 is entered inside the compiled code",
        r"enter \1 around the compiled call instead",
    ),
    (
        r"autograd_function_apply|FunctionCtx",
        "it calls a torch.autograd.Function",
        "set `torch._functorch.config.autograd_cache_allow_custom_autograd_functions = True`",
    ),
    (
        r"Unsupported (.*custom.pass|\w+_pass)",
        r"the \1 has no uuid()",
        "make it a `torch._inductor.custom_graph_pass.CustomGraphPass` whose uuid() changes with its source",
    ),
    (
        r"context_fn does not have a cache_hash",
        "the context_fn of a checkpoint has no cache_hash",
        "set `context_fn.cache_hash` to a string that changes with its policy",
    ),
    (
        r"freezing enabled|frozen constants",
        "freezing puts the weights into the graph",
        "leave `torch._inductor.config.freezing` off where the start matters more",
    ),
    (
        r"(?s)Unsupported call_function target.*Function module: (?!torch\.ops\.higher_order)([\w.]+),.*name: (\w+)",
        r"the graph calls \1.\2, whose code is not in the key",
        r"let Dynamo trace it, or give `\1.\2` a version in `torch._inductor.config.unsafe_marked_cacheable_functions`",
    ),
)
_CACHES_OFF = "FX graph cache is not enabled"


@dataclass(frozen=True)
class Bypass:
    reason: str  # `uncacheable`, or `caches-off`
    because: str
    cure: str
    location: Location | None = None


def read_bypass(compilation: Compilation) -> Bypass | None:
    refusals = [answer for answer in compilation.answers if answer.state == "bypass"]
    if not refusals:
        return None
    refusal = refusals[-1]  # Inductor's, if both refused
    said = refusal.reason or ""
    if _CACHES_OFF in said:
        return Bypass("caches-off", "torch did not look in its cache", "switch torch's caches on again")
    cause, cure = " ".join(said.split())[:120], "move that out of the compiled code"
    for pattern, cause_form, cure_form in _KINDS:
        if found := re.search(pattern, said):
            cause, cure = found.expand(cause_form), found.expand(cure_form)
            break
    because = f"every process bypasses {refusal.cache}'s cache, since {cause}"
    return Bypass("uncacheable", because, cure, _line_of(said, compilation.graph))


def _line_of(reason: str, graph: str) -> Location | None:
    """The line behind the node that torch names. A printed graph has a comment before each line's nodes."""
    named = re.search(r"name: (\w+)|HigherOrderOperator: (\w+)", reason)
    if named is None:
        return None
    name = (named[1] or named[2]).replace("FunctionCtx", "autograd_function_apply")
    node = re.search(rf"^ *[^#\n]* = [\w.]*{name}\(", graph, re.MULTILINE)
    if node is None:
        return None
    before, after = _users_lines(graph[: node.start()]), _users_lines(graph[node.start() :])
    if not name.startswith("_enter_"):
        return before[-1] if before else None
    # torch keeps no line for a `with`, only for what is inside it.
    return _with_above(after[0], name.removeprefix("_enter_")) if after else None


def _users_lines(graph: str) -> list[Location]:
    return [Location(file, int(line), code) for file, line, code in GRAPH_LINE.findall(graph) if is_users(file)]


def _with_above(inside: Location, context: str) -> Location:
    """The line that enters the context, if the source is here and is what was traced."""
    if inside.file.endswith(".py") and linecache.getline(inside.file, inside.line or 0).strip() == inside.text:
        for line in range(inside.line or 0, max((inside.line or 0) - 50, 0), -1):
            if re.match(rf"(with |@).*{context}", text := linecache.getline(inside.file, line).strip()):
                return Location(inside.file, line, text)
    return inside
