"""The names of torch's dtypes, known here without importing it."""

from magicc.config.document import Node
from magicc.config.document.problems import suggest

FLOATS = (
    *("float32", "bfloat16", "float16", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"),
)
DTYPES = (*FLOATS, "int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64", "bool")
# `float` and `int` mean what torch.float and torch.int do.
ALIASES = {
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    "bf16": "bfloat16",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}


def read_dtype(node: Node) -> str:
    name = node.string("a dtype").lower().removeprefix("torch.")
    name = ALIASES.get(name, name)
    if name not in DTYPES:
        raise node.must_be("a dtype", suggest(name, DTYPES))
    return name


def read_float_dtype(node: Node) -> str:
    if (name := read_dtype(node)) not in FLOATS:
        raise node.must_be("a floating-point dtype", "this casts the model; an input has its own `dtype`")
    return name
