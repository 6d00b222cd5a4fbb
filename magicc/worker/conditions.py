"""Turn a compiled frame's guards into conditions over the quantities of the request."""

import ast
import inspect
import math
import re
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import CodeType
from typing import Any

import torch

from magicc.expr.syntax import FUNCTIONS, ExpressionError, tree
from magicc.records.location import Location
from magicc.records.trace import Broadcast, Condition, Frame, Quantity, Trait
from magicc.torchapi import places
from magicc.torchapi.frames import CompiledFrame, ShapeGuard, SourceGuard
from magicc.torchapi.origins import Origins
from magicc.torchapi.symbols import symbolic_expression, without_modules
from magicc.worker.arguments import form_of, has_identity, is_integer, is_strided, measure, parts_of, walk
from magicc.worker.inputs import Arguments

_VALUE_GUARDS = {
    "EQUALS_MATCH",
    "CONSTANT_MATCH",
    "CONSTANT_SUBCLASS_MATCH",
    "ID_MATCH",
    "RANGE_ITERATOR_MATCH",
}
_TENSOR_PROPERTY = re.compile(r"(.+)\.(?:(size|stride)\(\)\[(\d+)\]|storage_offset\(\))")
_OF_A_TENSOR = re.compile(r"(.+)\.(shape|dtype|device|ndim|layout|requires_grad|is_cuda|__class__)")
_FLOAT_AS_TENSOR = re.compile(r"___as_tensor\((.+)\)\.item\(\)")
_ROOT = re.compile(r"\b([LG])\['([^']+)'\]")
_OPERATORS = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant)


class Request:
    """The arguments of the call in progress, measured before the model can change them."""

    def __init__(self, arguments: Arguments, origins: Origins | None = None) -> None:
        self.arguments = arguments
        self.origins = origins
        self.parts = parts_of(arguments)
        self.quantities = measure(arguments)
        self.paths = {id(part): path for path, part in reversed(self.parts.items()) if has_identity(part)}


def read_frame(
    compiled: CompiledFrame,
    request: Request,
    may_be_entry: bool,
    key: str | None,
    broadcasts: Sequence[Broadcast] | None,
) -> Frame:
    reader, outputs = _Reader(compiled, request, may_be_entry), []
    try:
        reader.read_call_form()
        for source_guard in compiled.source_guards():
            reader.read_source_guard(source_guard)
        for shape_guard in compiled.shape_guards():
            reader.read_shape_guard(shape_guard)
        outputs = [text for code in compiled.returned_sizes() if (text := reader.translate(code))]
        if broadcasts is not None:
            broadcasts = [
                replace(each, sizes=tuple(size and reader.translate(size) for size in each.sizes))
                for each in broadcasts
            ]
    except Exception as error:
        # This runs inside torch's compile, where an error of ours would pass for the model's.
        traceback.print_exception(error)
        broadcasts = None
        reader.unread.append(f"{type(error).__name__}: {error}")
    return Frame(
        name=compiled.code.co_qualname,
        location=places.place(compiled.code.co_filename, compiled.code.co_firstlineno),
        quantities=dict(reader.quantities.values()),
        conditions=tuple(reader.conditions.values()),
        has_graph=compiled.has_graph,
        is_entry=reader.parameters is not None,
        guarded=compiled.guarded,
        key=key,
        result=compiled.last_line(),
        graph_break=compiled.graph_break(),
        outputs=tuple(dict.fromkeys(outputs)),
        unread=tuple(reader.unread),
        ranges=compiled.ranges(),
        broadcasts=None if broadcasts is None else tuple(broadcasts),
    )


class _Reader:
    def __init__(self, compiled: CompiledFrame, request: Request, may_be_entry: bool) -> None:
        self.compiled = compiled
        self.request = request
        self.parameters = _parameters(compiled.code, compiled.scope, request) if may_be_entry else None
        self.quantities: dict[str, tuple[str, Quantity]] = {}  # by source
        self.conditions: dict[str, Condition] = {}
        self.unread: list[str] = []
        self.first_use: dict[str, Location | None] = {}

    def read_call_form(self) -> None:
        """A parameter left at its default has no argument to bind to, so tie the graph to which ones were given."""
        if self.parameters is not None:
            parts: dict[str, Trait] = {"args.length": "length", "kwargs.form": "form"}
            for argument, trait in parts.items():
                name, value = f"q{len(self.quantities)}", self.request.quantities[argument]
                self.quantities[argument] = (name, Quantity(argument, trait, value, argument))
                self.conditions[f"{name} == {value}"] = Condition(f"{name} == {value}", "static", "default")

    def read_source_guard(self, guard: SourceGuard) -> None:
        source, value = guard.source, guard.value
        if (found := _OF_A_TENSOR.fullmatch(source)) and is_strided(self.compiled.evaluate(found[1])):
            return  # the tensor's own guard fixes these
        self.first_use[source] = self.first_use.get(source) or guard.location
        ambient = self._is_ambient(source, value)
        if ambient and (isinstance(value, torch.nn.Parameter) or "__import_torch" in source):
            return
        if not ambient and isinstance(value, float):
            self._fix(f"float({source})", source, "form", "float", 1, guard.location)
            if guard.kind == "TYPE_MATCH":
                return  # the graph takes it as an input; another guard fixes its value if it does not
        if not ambient or isinstance(value, bool | float | str):
            self._fix(f"form({source})", source, "form", "form", form_of(value), guard.location)
        if not ambient and (path := self._path(source)) and f"{path}.alias" in self.request.quantities:
            alias = self.request.quantities[f"{path}.alias"]
            self._fix(f"alias({source})", source, "form", "alias", alias, guard.location)
        if guard.kind == "TENSOR_MATCH" and is_strided(value):
            self._read_layout(guard)
        elif guard.kind in ("SEQUENCE_LENGTH", "TUPLE_ITERATOR_LEN") and hasattr(value, "__len__"):
            if not ambient or isinstance(value, list):
                self._fix(f"len({source})", source, "length", "length", len(value), guard.location)
        elif guard.kind in _VALUE_GUARDS and (is_integer(value) or isinstance(value, tuple | list | slice)):
            for inner, part in walk(source, value):
                if is_integer(part):
                    self._fix(inner, inner, "value", "value", part, guard.location)
                elif isinstance(part, tuple | list):
                    self._fix(f"len({inner})", inner, "length", "length", len(part), guard.location)
                else:
                    self._fix(f"form({inner})", inner, "form", "form", form_of(part), guard.location)

    def read_shape_guard(self, guard: ShapeGuard) -> None:
        if guard.code.startswith("not math.isnan("):
            return  # no size makes a float NaN
        left, _, right = guard.code.partition(" == ")
        if right == f"___as_tensor({left}).item()":
            return  # torch 2.11 compares a float input with itself
        text = self.translate(guard.code)
        if text is None:
            self.unread.append(guard.code)
            return
        uses = (place for source, place in self.first_use.items() if place and source in guard.code)
        location = guard.location or next(uses, None)
        if guard.is_assert:
            self.conditions.setdefault(text, Condition(text, "assert", "traced", location))
        elif "duck sizing" in guard.remark:
            self.conditions[text] = Condition(text, "guard", "duck", next(uses, location))
        elif "0/1 specialization" in guard.remark:
            self.conditions[text] = Condition(text, "guard", "zero-one", location)
        else:
            self.conditions[text] = Condition(text, "guard", "traced", location)

    def translate(self, code: str) -> str | None:
        """Python over sources as an expression over quantities, or None if that cannot be done."""
        try:
            text = ast.unparse(self._replace_sources(ast.parse(without_modules(code), mode="eval").body))
            tree(text)
        except (ExpressionError, SyntaxError, LookupError, NameError, AttributeError, TypeError):
            return None
        return text

    def _read_layout(self, guard: SourceGuard) -> None:
        layouts: dict[Trait, Any] = {
            "size": zip(guard.sizes, guard.value.shape, strict=True),
            "stride": zip(guard.strides, guard.value.stride(), strict=True),
        }
        for trait, pairs in layouts.items():
            for dim, (traced, actual) in enumerate(pairs):
                name = (f"{guard.source}.{trait}()[{dim}]", guard.source, trait, f"{trait}[{dim}]", actual)
                if symbolic_expression(traced) is None:
                    self._fix(*name, self._origin(guard.value, trait, dim) or guard.location)
                else:
                    self._quantity(*name)

    def _origin(self, tensor: torch.Tensor, trait: Trait, dim: int) -> Location | None:
        """The line of the `inputs` function to blame: it chose the strides, or set a mark that torch ignored."""
        origins = self.request.origins
        if origins is None:
            return None
        return origins.made(tensor) if trait == "stride" else origins.marked(tensor, dim)

    def _fix(self, source: str, owner: str, trait: Trait, part: str, value: int, used: Location | None) -> None:
        """Record that the graph takes a quantity for a constant."""
        text = f"{self._quantity(source, owner, trait, part, value)} == {value}"
        if specialized := self.compiled.specialized_at(source):
            self.conditions[text] = Condition(text, "static", "traced", specialized)
        else:
            reason = "zero-one" if trait in ("size", "value") and value in (0, 1) else "default"
            self.conditions.setdefault(text, Condition(text, "static", reason, used))  # type: ignore[arg-type]

    def _quantity(self, source: str, owner: str, trait: Trait, part: str, value: int) -> str:
        if source not in self.quantities:
            path = self._path(owner)
            argument = f"{path}.{part}" if f"{path}.{part}" in self.request.quantities else None
            ambient = path is None and self._is_ambient(owner, None)
            quantity = Quantity(source, trait, value, argument, ambient, self.compiled.symbol(source))
            self.quantities[source] = (f"q{len(self.quantities)}", quantity)
        return self.quantities[source][0]

    def _replace_sources(self, node: Any) -> Any:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in FUNCTIONS:
            return ast.Call(node.func, [self._replace_sources(argument) for argument in node.args], [])
        if isinstance(node, _OPERATORS):
            return type(node)(**{name: self._replace_sources(part) for name, part in ast.iter_fields(node)})
        if isinstance(node, list):
            return [self._replace_sources(item) for item in node]
        return self._read_source(ast.unparse(node)) if isinstance(node, ast.expr) else node

    def _read_source(self, source: str) -> ast.expr:
        value = self.compiled.evaluate(source)
        if not is_integer(value):
            if not (isinstance(value, float) and math.isfinite(value)):
                raise TypeError(source)
            owner = found[1] if (found := _FLOAT_AS_TENSOR.fullmatch(source)) else source
            self._fix(f"form({owner})", owner, "form", "form", form_of(value), self.first_use.get(owner))
            return ast.Constant(value)
        if not (found := _TENSOR_PROPERTY.fullmatch(source)):
            return ast.Name(self._quantity(source, source, "value", "value", value))
        owner, method, dim = found.groups()
        trait: Trait = "offset" if method is None else "size" if method == "size" else "stride"
        return ast.Name(self._quantity(source, owner, trait, f"{method}[{dim}]" if method else trait, value))

    def _path(self, source: str) -> str | None:
        """The part of the request that `source` is. Ints have no identity, so they go by where they are held."""
        if self.parameters and source in self.parameters:
            return self.parameters[source]
        try:
            value, node = self.compiled.evaluate(source), ast.parse(source, mode="eval").body
        except Exception:
            return None
        if has_identity(value) and id(value) in self.request.paths:
            return self.request.paths[id(value)]
        if isinstance(node, ast.Subscript | ast.Attribute) and (holder := self._path(ast.unparse(node.value))):
            step = f".{node.attr}" if isinstance(node, ast.Attribute) else f"[{ast.unparse(node.slice)}]"
            return holder + step if holder + step in self.request.parts else None
        return None

    def _is_ambient(self, source: str, value: Any) -> bool:
        roots = [self.compiled.scope.get(name) for scope, name in _ROOT.findall(source) if scope == "L"]
        if roots and all(any(root is model for model in self.request.arguments.models) for root in roots):
            return True
        if has_identity(value) and id(value) in self.request.paths:
            return False
        source = _without_classes(source)
        if any(parameter in source for parameter in self.parameters or ()):
            return False
        return all(scope == "G" or self._is_model(name) for scope, name in _ROOT.findall(source))

    def _is_model(self, local: str) -> bool:
        value = self.compiled.scope.get(local)
        if has_identity(value) and id(value) in self.request.paths:
            return False
        return self.parameters is not None or isinstance(value, torch.nn.Module)


class _ClassRemover(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="type"), args=[_]) | ast.Attribute(attr="__class__"):
                return ast.Name("cls")
        return self.generic_visit(node)


def _without_classes(source: str) -> str:
    """What an argument's class holds, such as a method's defaults, is code and not a part of the request."""
    if "type(" in source or "__class__" in source:
        with suppress(SyntaxError):
            return ast.unparse(_ClassRemover().visit(ast.parse(source, mode="eval")))
    return source


def _parameters(code: CodeType, scope: dict[str, Any], request: Request) -> dict[str, str] | None:
    """Which argument each parameter of the entry frame holds, or None if they are not the request's."""
    args, kwargs = request.arguments.args, request.arguments.kwargs
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    extras = iter(code.co_varnames[len(named) :])
    rest = next(extras) if code.co_flags & inspect.CO_VARARGS else None
    options = next(extras) if code.co_flags & inspect.CO_VARKEYWORDS else None
    positional = list(named[: code.co_argcount])
    if positional and not (args and scope.get(positional[0]) is args[0]) and positional[0] not in kwargs:
        del positional[0]  # self
    slots: list[tuple[str | None, Any, str, Any]] = []  # local, index in it, path, value
    for at, value in enumerate(args):
        local, index = (positional[at], None) if at < len(positional) else (rest, at - len(positional))
        slots.append((local, index, f"args[{at}]", value))
    for name, value in kwargs.items():
        local, key = (name, None) if name in named else (options, name)
        slots.append((local, key, f"kwargs[{name!r}]", value))
    parameters = {}
    for local, index, path, value in slots:
        if local is None or local not in scope or (scope[local] if index is None else scope[local][index]) is not value:
            return None
        parameters[f"L[{local!r}]" + ("" if index is None else f"[{index!r}]")] = path
    return parameters
