"""Symbolic sizes as Python text, and running code with them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_unflatten

from magicc.trace.records import Piece

_STAND_INS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}


def print_symbolic(expression: Any, name_of: Callable[[Any], str]) -> str:
    from torch.utils._sympy.printers import PythonPrinter

    class Printer(PythonPrinter):
        def _print_Symbol(self, symbol: Any) -> str:
            return name_of(symbol)

    return str(Printer().doprint(expression))


def without_modules(text: str) -> str:
    """`math.floor` and `torch.sym_max` by the names that `magicc.shapes.expr` knows."""
    return re.sub(r"\bmath\.(?=[a-z0-9]+\()|\btorch\._?sym_", "", text)


def symbolic_expression(number: Any) -> Any:
    """The sympy expression of a SymInt, or None if it is a plain number by now."""
    if isinstance(number, torch.SymInt) and number.node.maybe_as_int() is None:
        return number.node.expr
    return None


def as_first_seen(size: Any) -> Any:
    """A size's sympy expression from before any guard made it equal to another."""
    import sympy

    return size.node._expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


class _WithoutValues(TorchFunctionMode):
    """Fake tensors have no values, yet torch would fix a symbol to draw them with a generator or to copy them."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = {name: value for name, value in (kwargs or {}).items() if name != "generator"}
        if func in (torch.tensor, torch.as_tensor) and args:
            items, nesting = tree_flatten(args[0])
            if any(type(item) in _STAND_INS for item in items):
                data = tree_unflatten([_STAND_INS.get(type(item), item) for item in items], nesting)
                made = func(data, *args[1:], **options)
                return torch.empty_like(made, requires_grad=made.requires_grad)  # `made` remembers the stand-ins
        return func(*args, **options)


def run_symbolically(measure: Callable[[dict[str, Any]], Mapping[str, Any]], values: Mapping[str, int]) -> Piece:
    """Call `measure` on fake tensors with symbols for `values`: its results, and the branch that it took."""
    from torch._dynamo.source import LocalSource
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

    shape_env = ShapeEnv(specialize_zero_one=False, duck_shape=False)
    names, symbols = {}, {}
    for name, value in values.items():
        source = LocalSource(name)
        symbol = shape_env.create_unspecified_symbol(value, source, DimDynamic.DYNAMIC)
        shape_env.constrain_symbol_range(symbol, 0, 2**62)
        names[symbol] = name
        symbols[name] = shape_env.create_symintnode(symbol, hint=value, source=source)
    with FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True), _WithoutValues():
        measured = measure(symbols)

    def text(expression: Any) -> str:
        return without_modules(print_symbolic(expression, names.__getitem__))

    branch = " and ".join(f"({text(guard.expr)})" for guard in shape_env.guards) or "True"
    results = {
        key: text(number.node.expr) if isinstance(number, torch.SymInt) else str(number)
        for key, number in measured.items()
    }
    return Piece(branch, results)
