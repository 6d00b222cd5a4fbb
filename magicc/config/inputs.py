"""The `inputs` section."""

from collections.abc import Sequence
from pathlib import Path

from magicc.config.document import ListNode, MappingNode, Node, Scalar
from magicc.config.document.problems import is_slip, quote
from magicc.config.expressions import fixed_value, read_expression, read_guard_input
from magicc.config.records import (
    ConstantInput,
    ContextParallel,
    Input,
    IntInput,
    ListInput,
    MappingInput,
    PerRankInput,
    Reference,
)
from magicc.config.references import read_reference
from magicc.config.tensors import read_tensor
from magicc.errors import InputError, did_you_mean

# `values`, `fill` and `dynamic` are not here: they are also ordinary names for a model's arguments.
_TENSOR_ONLY = ("dtype", "unbacked", "requires_grad")


def read_inputs(
    node: Node, folder: Path, names: Sequence[str], dtype: str | None, parallel: ContextParallel | None = None
) -> Reference | ListInput | MappingInput:
    if isinstance(node, Scalar) and node.text not in names:
        return read_reference(node, folder)
    value = _input(node, names, dtype, parallel)
    return value if isinstance(value, ListInput | MappingInput) else ListInput((value,))


def is_one_input(node: Node) -> bool:
    """Whether `node` describes one tensor or constant, and is not a mapping of keyword arguments."""
    return isinstance(node, MappingNode) and ("shape" in node.nodes or list(node.nodes) == ["constant"])


def _input(node: Node, names: Sequence[str], dtype: str | None, parallel: ContextParallel | None) -> Input:
    if isinstance(node, Scalar):
        return _scalar(node, names)
    if isinstance(node, ListNode):
        return ListInput(tuple(_input(item, names, dtype, parallel) for item in node.items()))
    entries = node.entries()
    if "shape" in entries:
        return read_tensor(node, names, dtype)
    if list(entries) == ["constant"]:
        return _constant(entries["constant"])
    if parallel and parallel.collectives and list(entries) == ["per_rank"]:
        return PerRankInput(read_guard_input(entries["per_rank"], names), parallel)
    if parallel and parallel.collectives and len(entries) == 1 and is_slip(name := next(iter(entries)), "per_rank"):
        raise entries[name].error(f"unknown key {quote(name)} in {node.subject}", "did you mean `per_rank`?")
    _refuse_near_tensor(node, entries)
    return MappingInput({name: _input(item, names, dtype, parallel) for name, item in entries.items()})


def _scalar(node: Scalar, names: Sequence[str]) -> Input:
    # A size may be called `on`, which would otherwise be true.
    if node.text not in names and not isinstance(node.data(), str):
        return _constant(node)
    try:
        text = read_expression(node, names)
    except InputError as error:
        if node.text.isidentifier() and not did_you_mean(node.text, names):
            error.hint = f"{error.hint}; to pass text, write {quote(f'{{constant: {node.text}}}')}"
        raise
    fixed_value(node, text)
    return IntInput(text)


def _constant(node: Node) -> Input:
    if not isinstance(node, Scalar):
        raise node.must_be("one value", "write a list or a mapping without `constant`")
    value = node.data()
    if type(value) is int:
        return IntInput(str(fixed_value(node, str(value))))
    return ConstantInput(value)


def _refuse_near_tensor(node: Node, entries: dict[str, Node]) -> None:
    holds_tensor = any(isinstance(item, MappingNode) and "shape" in item.nodes for item in entries.values())
    for name, item in entries.items():
        if is_slip(name, "shape") and not holds_tensor:
            raise item.error(f"unknown key {quote(name)} in {node.subject}", "did you mean `shape`?")
    for name in _TENSOR_ONLY:
        if name in entries:
            message = f"{node.subject} has `{name}` but no `shape`"
            raise entries[name].error(message, "a tensor needs one, like `shape: [batch, 512]`")
