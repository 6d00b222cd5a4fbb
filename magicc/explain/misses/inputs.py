"""Find the inputs of a request that a stored graph would refuse."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from magicc.explain.compiles.records import Cause
from magicc.explain.misses.key_fields import Keyed, Tensor
from magicc.explain.misses.state import contrast
from magicc.shapes.expr import ExpressionError, evaluate
from magicc.trace.events import Input

_SYMBOL = re.compile(r"\b[su]\d+\b")
_TRAITS = {"requires_grad": "grad-mode", "is_inference": "grad-mode", "storage_offset": "stride", "layout": "stride"}


def device_cause(live: Keyed, stored: Keyed, place: str) -> Cause | None:
    here, there = ({tensor.device for tensor in graph.tensors} for graph in (live, stored))
    here, there = here - {"cpu"} or here, there - {"cpu"} or there  # a GPU's graph may take a CPU scalar
    if here == there or not (here and there):
        return None
    same_kind = {name.partition(":")[0] for name in here} == {name.partition(":")[0] for name in there}
    formatted = (", ".join(sorted(devices)) for devices in (here, there))
    return Cause(
        "gpu-index" if same_kind else "device", contrast("the device", next(formatted), next(formatted), place)
    )


def input_causes(live: Keyed, inputs: Sequence[Input], stored: Keyed, place: str) -> Iterator[Cause]:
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
    for name, _, mine, theirs in pairs:
        if (mine.sizes, mine.strides) != (theirs.sizes, theirs.strides):
            kind, here, there = (
                ("shape", mine.sizes, theirs.sizes)
                if mine.sizes != theirs.sizes
                else ("stride()", mine.strides, theirs.strides)
            )
            traced = f"{name}.{kind} was traced as {_format(here)}"
            yield Cause("request-order", f"{traced}; the graph {place} would fit, but has {_format(there)}")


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
