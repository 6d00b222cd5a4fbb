"""Read torch's account of a graph break: its line, its cause and its cure."""

import re
from dataclasses import dataclass

from magicc.explain.compiles.stacks import innermost, printed_stack
from magicc.location import Location

_UNLESS_COMPILING = "move it out of the compiled code, or put it under `if not torch.compiler.is_compiling():`"
_KEEP_TENSOR = "keep the value a tensor, or set `torch._dynamo.config.capture_scalar_outputs = True`"
_MOVE = "move it before or after the compiled code"
# A pattern for torch's name of the break and its context, then the cause and the cure. The tests run each cure.
# An optimizer's step breaks the graph on purpose, to get one of its own.
_DELIBERATE = r"`torch\.compiler\.disable\(\)`|Call to `torch\._dynamo\.(graph_break|skip_frame)|module: torch\.optim\."
_KINDS = (
    (_DELIBERATE, "the code, or a part of torch that it calls, asks for it", "none, if that is meant"),
    (r"logging\.Logger|warnings\.warn|_warnings", "a logging call cannot be traced", _UNLESS_COMPILING),
    (r"builtin print\b", "print cannot be traced", _UNLESS_COMPILING),
    (r"Tensor\.item\(\)|Tensor\.tolist|_local_scalar_dense", "a tensor's value is read into Python", _KEEP_TENSOR),
    (
        r"Data-dependent (branching|jump)|generic_jump",
        "Python branches on a tensor's value",
        "compute both sides and choose with `torch.where`, or use `torch.cond`",
    ),
    (
        r"Dynamic shape operator(?! \(no meta)",
        "the size of a result depends on data",
        "use a mask of fixed size, or set `torch._dynamo.config.capture_dynamic_output_shape_ops = True`",
    ),
    (
        r"function marked as skipped",
        "Dynamo does not trace {callee}",
        f"{_MOVE}, or wrap it in a `torch.library.custom_op`",
    ),
)
_TITLE = re.compile(r"^(?:Graph Break Reason: |\w+: )?(\S.*)\n +Explanation: (.*)", re.MULTILINE)


@dataclass(frozen=True)
class GraphBreak:
    because: str
    cure: str
    location: Location | None
    stack: tuple[Location, ...]  # each of its frames resumes after the break
    is_deliberate: bool
    skips_frame: bool  # Dynamo cannot resume here, so the whole function runs in eager

    @property
    def advice(self) -> str | None:
        return None if self.is_deliberate else f"{self.because}; {self.cure}"


def read_graph_break(text: str) -> GraphBreak:
    account, _, traceback = text.partition("User code traceback:")
    stack = tuple(printed_stack(traceback or text))
    title = _TITLE.search(account)
    name, explanation = title.groups() if title else (text.strip().partition("\n")[0], "")
    context = re.search(r"Developer debug context: (.*)", account)
    clues = f"{name} {context[1] if context else ''}"
    hint = re.search(r"Hint: (?!This is likely|It may be possible|This graph break)(.*)", account)
    because = f"{name}: {explanation}" if explanation else name
    cure = f"{_MOVE}; torch says: {_sentence(hint[1])}" if hint else _MOVE
    for pattern, cause, advice in _KINDS:
        if re.search(pattern, clues):
            callee = re.search(r"module: ([\w.]+), qualname: ([^,\s]+)", clues)
            because, cure = cause.format(callee=".".join(callee.groups()) if callee else "this function"), advice
            break
    return GraphBreak(
        _sentence(because),
        cure,
        innermost(stack),
        stack,
        is_deliberate=bool(re.search(_DELIBERATE, clues)),
        skips_frame=bool(re.search(r"^Unsupported: |Skipping the function|will skip tracing the frame", account)),
    )


def _sentence(text: str) -> str:
    first = re.split(r"(?<=[a-z`)])\. (?=[A-Z])", re.sub(r" at 0x[0-9a-f]+", "", text))[0].strip().rstrip(".")
    return first if len(first) <= 130 else f"{first[:127]}..."
