"""A tensor under `inputs`."""

import math
import re
from collections.abc import Sequence

from magicc.config.document import Fields, ListNode, Node, spelling
from magicc.config.dtypes import FLOATS, read_dtype
from magicc.config.expressions import fixed_value, read_bounds, read_expression, read_guard_input
from magicc.config.records import TensorInput

TENSOR_KEYS = ("shape", "dtype", "values", "fill", "unbacked", "dynamic", "requires_grad")


def default_dtype(model_dtype: str | None, has_values: bool) -> str:
    # Token ids stay integers when the model is cast.
    return "int64" if has_values else model_dtype or "float32"


def read_tensor(node: Node, names: Sequence[str], model_dtype: str | None) -> TensorInput:
    fields = node.fields(TENSOR_KEYS)
    shape = tuple(_length(item, names) for item in fields.require("shape", "[batch, 512]").items())
    if "values" in fields and "fill" in fields:
        raise fields["fill"].error(f"{node.subject} has both `values` and `fill`", "keep one")
    dtype = read_dtype(fields["dtype"]) if "dtype" in fields else default_dtype(model_dtype, "values" in fields)
    requires_grad = "requires_grad" in fields and fields["requires_grad"].boolean()
    if requires_grad and dtype not in FLOATS:
        message = f"{node.subject} is {dtype}, so it cannot have `requires_grad`"
        raise fields["requires_grad"].error(message, "give it a floating-point `dtype`")
    unbacked, dynamic = (_dimensions(fields, key, len(shape)) for key in ("unbacked", "dynamic"))
    return TensorInput(
        shape=shape,
        dtype=dtype,
        values=_values(fields["values"], names) if "values" in fields else None,
        fill=_fill(fields["fill"], names, dtype) if "fill" in fields else None,
        unbacked=unbacked,
        dynamic=dynamic,
        requires_grad=requires_grad,
    )


def _length(node: Node, names: Sequence[str]) -> str:
    text = read_guard_input(node, names)
    if (fixed_value(node, text) or 0) < 0:
        raise node.must_be("at least 0", "for a length that varies, declare a size and use its name here")
    return text


def _dimensions(fields: Fields, key: str, count: int) -> tuple[int, ...]:
    dimensions = set()
    for item in fields[key].items() if key in fields else ():
        if item.string("a dimension").lower() in spelling.BOOLEANS:
            raise item.must_be("a list of dimensions", f"write it like `{key}: [0]`")
        dimension = item.integer(-(2**62))
        if not -count <= dimension < count:
            hint = f"count from 0 to {count - 1}, or back from -1" if count else "a scalar has none"
            raise item.must_be("a dimension of `shape`", hint)
        dimensions.add(dimension % count)
    return tuple(sorted(dimensions))


def _values(node: Node, names: Sequence[str]) -> tuple[str, str]:
    if isinstance(node, ListNode):
        raise node.must_be("LOW..HIGH", "write a range like `0..255`, without brackets")
    low, high = (read_guard_input(end, names) for end in read_bounds(node))
    least, most = fixed_value(node, low), fixed_value(node, high)
    if least is not None and most is not None and least > most:
        raise node.error(f"{node.subject} is empty: {node.shown} runs backwards", "put the low end first")
    return low, high


def _fill(node: Node, names: Sequence[str], dtype: str) -> bool | int | float | str:
    text = node.string("a number or an expression")
    if text in names:
        return text
    if text.lower() in spelling.BOOLEANS:
        return node.boolean()
    value = float(text) if re.fullmatch("[-+]?inf", text) else spelling.number(text)
    if value is None:
        expression = read_expression(node, names)
        fixed = fixed_value(node, expression)
        return expression if fixed is None else fixed
    if math.isnan(value):
        raise node.must_be("a number", "results that are NaN cannot be compared with eager")
    if isinstance(value, float) and dtype not in FLOATS and not value.is_integer():
        raise node.must_be(f"a whole number for {dtype}", "change it, or use a floating-point `dtype`")
    return value
