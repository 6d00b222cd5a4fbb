"""Find the stored graph that is nearest to one that missed, and say how their inputs, code and settings differ."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from magicc.explain.compiles.records import Cause
from magicc.explain.misses.key_fields import Keyed, Tensor, first_difference
from magicc.shapes.expr import ExpressionError, evaluate
from magicc.shapes.point import plural
from magicc.trace.events import Input

_LONGEST = 60
# Each pattern for a key field's name, with its reason and its name for users. The first match counts.
_KINDS = (
    (r"torch_version", "version", "torch's build"),
    (r"system_info\[version\]", "version", "the Triton or CUDA release"),
    (r"system_info\[device\]", "device", "the GPU"),
    (r"the CPU's instruction set", "device", r"\g<0>"),
    (r"default_cuda_device_index", "gpu-index", "the current GPU"),
    (r"cpp_runtime_thread_count|the thread count", "threads", "the thread count"),
    (r"default_dtype|the default dtype", "dtype", "the default dtype"),
    (r"the autocast dtype.*", "autocast", r"\g<0>"),
    (r"the (code of|custom pass).*|.*custom_\w*(pass|partitioner).*", "custom-code", r"\g<0>"),
    (r"inductor_config\[(.+)\]", "setting", r"torch._inductor.config.\1"),
    (r"inductor_config_comms\[(.+)\]", "setting", r"torch._inductor.config_comms.\1"),
    (r"cache_key_tag", "setting", "torch.compiler.config.cache_key_tag"),
    (r"cuda_matmul_settings", "setting", "the matmul precision (fp32, fp16, bf16)"),
    (r"deterministic_algorithms_settings", "setting", "torch.use_deterministic_algorithms"),
    (r"user_defined_triton_source.*", "custom-code", "a Triton kernel's source"),
    (r".*\.error_on_custom_op_aliasing", "setting", r"\g<0>, which follows the variable CI,"),
    (r".*", "setting", r"\g<0>"),
)
# These follow from the graph, or from other fields.
_OF_THE_GRAPH = re.compile(
    r"gm|(example_inputs|fx_kwargs|inputs_to_check|var_to_hint_override)\[.*|system_info\[hash\]"
)
# Only some graphs have these, so their absence is no difference.
_OPTIONAL = re.compile(r"cpp_runtime_thread_count|default_cuda_device_index|the code of.*|user_defined_triton_source.*")
_SYMBOL = re.compile(r"\b[su]\d+\b")
_TRAITS = {"requires_grad": "grad-mode", "is_inference": "grad-mode", "storage_offset": "stride", "layout": "stride"}
RELATED = 0.5  # graphs that are less alike are taken for those of other code
_AS_ALIKE = 0.1  # a smaller gap in likeness decides nothing
_COMPARED = 64  # of the graphs that are most alike
_NUMBERED = re.compile(r"\b(arg\d+_\d+|[a-z_]+?(_\d+)+)\b(?![.(])")


def _state_causes(live: Keyed, stored: Keyed, place: str) -> Iterator[Cause]:
    names = [name for name in live.differing(stored) if not _OF_THE_GRAPH.fullmatch(name)]
    for name in ["torch_version"] if "torch_version" in names else names:  # another torch has other settings
        here, there = live.text(name), stored.text(name)
        if None not in (here, there) or not _OPTIONAL.fullmatch(name):
            yield state_cause(name, here, there, place)


def state_cause(name: str, here: str | None, there: str | None, place: str) -> Cause:
    reason, subject = next(
        (reason, found.expand(words)) for pattern, reason, words in _KINDS if (found := re.fullmatch(pattern, name))
    )
    if reason == "custom-code" or name == "torch_version" or here == there:
        return Cause(reason, f"{subject} differs from that {place}")
    return Cause(reason, contrast(subject, _short(here), _short(there), place))


def contrast(subject: str, here: object, there: object, place: str) -> str:
    return f"{subject} is {here} here and {there} {place}"


def _short(text: str | None) -> str:
    if text is None:
        return "absent"
    text = " ".join(text.split()) or "empty"
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def _device_cause(live: Keyed, stored: Keyed, place: str) -> Cause | None:
    here, there = ({tensor.device for tensor in graph.tensors} for graph in (live, stored))
    here, there = here - {"cpu"} or here, there - {"cpu"} or there  # a GPU's graph may take a CPU scalar
    if here == there or not (here and there):
        return None
    same_kind = {name.partition(":")[0] for name in here} == {name.partition(":")[0] for name in there}
    formatted = (", ".join(sorted(devices)) for devices in (here, there))
    return Cause(
        "gpu-index" if same_kind else "device", contrast("the device", next(formatted), next(formatted), place)
    )


def _input_causes(live: Keyed, inputs: Sequence[Input], stored: Keyed, place: str) -> Iterator[Cause]:
    """Each difference in the inputs, likeliest cause first. None if the graphs take different numbers of tensors."""
    if len(live.tensors) != len(stored.tensors) or any(tensor.position >= len(inputs) for tensor in live.tensors):
        return
    pairs = [
        (inputs[mine.position].name or f"input {mine.position}", inputs[mine.position], mine, theirs)
        for mine, theirs in zip(live.tensors, stored.tensors, strict=True)
    ]
    for name, _, mine, theirs in pairs:
        if mine.dtype != theirs.dtype:
            yield Cause("dtype", contrast(name, mine.dtype, theirs.dtype, place))
    symbols = _Symbols(inputs)
    for name, actual, _, theirs in pairs:
        symbols.bind(name, actual, theirs)
    for name, actual, _, theirs in pairs:
        if not symbols.fit(theirs.sizes, actual.sizes or ()):
            yield Cause("size", contrast(f"{name}.shape", _format(actual.sizes), symbols.format(theirs.sizes), place))
    yield from (Cause("size", symbols.explain(guard, place)) for guard in stored.guards if symbols.breaks(guard))
    for name, actual, mine, theirs in pairs:
        if not symbols.fit(theirs.strides, actual.strides):
            strides = symbols.format(theirs.strides)
            yield Cause("stride", contrast(f"{name}.stride()", _format(actual.strides), strides, place))
        for trait, reason in _TRAITS.items():
            if mine.traits.get(trait) != theirs.traits.get(trait):
                yield Cause(
                    reason, contrast(f"{name}.{trait}", mine.traits.get(trait), theirs.traits.get(trait), place)
                )
    has_other_operations = live.operations != stored.operations
    if has_other_operations and _layout(live) == _layout(stored):
        return
    for name, _, mine, theirs in pairs:
        if (mine.sizes, mine.strides) != (theirs.sizes, theirs.strides):
            kind, here, there = (
                ("shape", mine.sizes, theirs.sizes)
                if mine.sizes != theirs.sizes
                else ("stride()", mine.strides, theirs.strides)
            )
            traced = f"{name}.{kind} was traced as {_format(here)}"
            verdict = "has other operations too, and" if has_other_operations else "would fit, but has"
            yield Cause("request-order", f"{traced}; the graph {place} {verdict} {_format(there)}")


def _layout(graph: Keyed) -> str:
    """The sizes and strides of the inputs, whatever their symbols are called."""
    numbers: dict[str, int] = {}
    text = repr([(tensor.sizes, tensor.strides) for tensor in graph.tensors])
    return _SYMBOL.sub(lambda symbol: f"s{numbers.setdefault(symbol[0], len(numbers))}", text)


class _Symbols:
    """The values that a stored graph's symbols would have in the live request."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        # A symbol is named after a hash of its source, so an int argument has the same one in every process.
        ints = [each for each in inputs if each.symbol and each.value is not None]
        self._values = {str(each.symbol): each.value for each in ints}
        self._names = {str(each.symbol): each.name for each in ints if each.name}
        self._bound: set[str] = set()

    def bind(self, name: str, actual: Input, stored: Tensor) -> None:
        sizes = zip(stored.sizes, actual.sizes or (), strict=False)
        strides = zip(stored.strides, actual.strides, strict=False)
        for spelling, numbers in (("{}.shape[{}]", sizes), ("{}.stride({})", strides)):
            for dim, (text, value) in enumerate(numbers):
                if _SYMBOL.fullmatch(text) and value is not None and text not in self._bound:
                    self._bound.add(text)
                    self._values[text], self._names[text] = value, spelling.format(name, dim)

    def fit(self, stored: Sequence[str], actual: Sequence[int | None]) -> bool:
        return len(stored) == len(actual) and all(
            value is None or self._evaluate(text) in (None, value) for text, value in zip(stored, actual, strict=True)
        )

    def breaks(self, guard: str) -> bool:
        return self._evaluate(guard) is False

    def explain(self, guard: str, place: str) -> str:
        values = (
            f"{self._named(symbol)} is {self._values[symbol]}" for symbol in dict.fromkeys(_SYMBOL.findall(guard))
        )
        return f"{', '.join(values)}, and the nearest graph {place} needs {self._named(guard)}"

    def format(self, numbers: Sequence[str]) -> str:
        return self._named(_format(numbers))

    def _named(self, text: str) -> str:
        return _SYMBOL.sub(lambda symbol: self._names.get(symbol[0]) or symbol[0], text)

    def _evaluate(self, text: str) -> object:
        plain = re.sub(r"\bmath\.|\btorch\._?sym_", "", text).replace("Max(", "max(").replace("Min(", "min(")
        with suppress(ExpressionError, ArithmeticError, NameError, TypeError, ValueError):
            return evaluate(plain, self._values)
        return None


def _format(numbers: Sequence[object] | None) -> str:
    return f"({', '.join('?' if number is None else str(number) for number in numbers or ())})"


@dataclass(frozen=True)
class Nearest:
    graph: Keyed
    likeness: float
    state: tuple[Cause, ...]  # each would be a miss by itself
    shape: Cause | None  # the one difference in the graph and its inputs that the others follow from

    @property
    def is_other_code(self) -> bool:
        return self.shape is not None and self.shape.reason == "graph"


def find_nearest(live: Keyed, inputs: Sequence[Input], graphs: Sequence[Keyed], place: str) -> Nearest:
    def distance(found: Nearest) -> tuple[float, ...]:
        # A graph that would have fitted the request says more than one that would not.
        shape = 0 if found.shape is None else 0.5 if found.shape.reason == "request-order" else 1
        return -round(found.likeness, 1), len(found.state) + shape, len(live.differing(found.graph))

    alike = sorted(graphs, key=lambda graph: (-live.likeness(graph), len(live.differing(graph))))[:_COMPARED]
    compared = [
        Nearest(
            graph,
            live.likeness(graph),
            tuple(dict.fromkeys(_state_causes(live, graph, place))),
            next(_shape_causes(live, inputs, graph, place), None),
        )
        for graph in alike
    ]
    best = min(compared, key=distance)
    if not best.is_other_code:
        return best
    # A prefill and a step of decoding have the same operations, so only their arguments tell which is nearer.
    rivals = [each for each in compared if each.is_other_code and len(each.state) <= len(best.state)]
    close = [each for each in rivals if each.likeness >= best.likeness - _AS_ALIKE]
    return min(close, key=lambda found: (_unshared_lines(live, found.graph), distance(found)))


def _unshared_lines(live: Keyed, stored: Keyed) -> int:
    mine, theirs = (Counter(_statements(graph.text("gm") or "", exact=False)) for graph in (live, stored))
    return ((mine - theirs) + (theirs - mine)).total()


def first_change(here: str, there: str, place: str, exact: bool = False) -> str | None:
    """The first line that differs between two graphs. Unless `exact`, the names of values do not count."""
    parts = first_difference(_statements(here, exact), _statements(there, exact))
    if not any(parts):
        return None
    new, old = (f"`{part[0][:70]}`" if part else "nothing" for part in parts)
    return f"the graph has {new} where the one {place} has {old}"


def _shape_causes(live: Keyed, inputs: Sequence[Input], stored: Keyed, place: str) -> Iterator[Cause]:
    if device := _device_cause(live, stored, place):
        yield device
    here, there = _purpose(live), _purpose(stored)
    if here != there:
        yield Cause("grad-mode", f"this is {here} graph, and the nearest {place} is {there} graph")
    for mine, theirs in zip(live.collectives, stored.collectives, strict=False):
        if mine.name == theirs.name and mine.ranks != theirs.ranks:
            yield Cause("world-size", contrast(f"the number of ranks in {mine.name}", mine.ranks, theirs.ranks, place))
        if mine.name == theirs.name and mine.group != theirs.group:
            yield Cause("process-group", contrast(f"the process group of {mine.name}", mine.group, theirs.group, place))
    yield from _input_causes(live, inputs, stored, place)
    names = live.differing(stored)
    if "gm" in names or len(live.tensors) != len(stored.tensors):
        texts = live.text("gm") or "", stored.text("gm") or ""
        change = first_change(*texts, place) or first_change(*texts, place, exact=True)
        change = change or f"the graph's constants or inputs differ from those {place}"
        if len(live.tensors) != len(stored.tensors):
            change += f"; it takes {plural(len(live.tensors), 'tensor')}, and that one {len(stored.tensors)}"
        yield Cause("graph", change)
    if not any(_state_causes(live, stored, place)):  # settings also reach the graph's arguments
        for name in names:
            cause = state_cause(name, live.text(name), stored.text(name), place)
            yield Cause("graph", cause.because) if "inputs" in name or "static_input" in name else cause


def _purpose(graph: Keyed) -> str:
    if graph.is_backward:
        return "a backward"
    return "an inference" if graph.text("fx_kwargs[is_inference]") == "True" else "a training"


def _statements(code: str, exact: bool) -> list[str]:
    lines = [line.split(";")[0].strip() for line in code[max(code.find("def forward"), 0) :].splitlines()]
    lines = [line.replace("torch.ops.", "") for line in lines if line and not line.startswith("#")]
    if exact:
        return [line for line in lines[1:] if "return" not in line] + lines[:1] + lines[-1:]
    return [_NUMBERED.sub("_", line.partition(" = ")[2]) for line in lines if " = " in line]
