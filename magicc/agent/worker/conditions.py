"""Turn a compiled frame's guards into conditions over the guard inputs of the request."""

import ast
import dataclasses
import enum
import inspect
import math
import re
import traceback
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import CodeType, ModuleType
from typing import Any, Literal

import torch

from magicc.agent.worker.arguments import form_of, has_identity, is_integer, is_strided, measure, members, parts_of
from magicc.agent.worker.inputs import Arguments
from magicc.agent.worker.ownership import Owner, Ownership, Place
from magicc.agent.worker.state import guarded_state
from magicc.dynamo.frames import CompiledFrame, ShapeGuard
from magicc.dynamo.guard_kinds import Reading, Source, SourceGuard, Step
from magicc.dynamo.places import Origins, callers
from magicc.dynamo.symbols import symbolic_expression, without_modules
from magicc.explain.compiles.graph_breaks import read_graph_break
from magicc.location import Location
from magicc.shapes.expr import FUNCTIONS, ExpressionError, tree
from magicc.trace.records import PRESENCE, Broadcast, Condition, Frame, GuardInput, Trait

Varies = Literal["branch", "size"]

_OPERATORS = (ast.BinOp, ast.BoolOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Constant)
_PROPERTIES: dict[Step, Trait] = {Step.SIZE: "size", Step.STRIDE: "stride", Step.OFFSET: "offset"}
_CONTAINERS = (tuple, list, dict, set, frozenset, deque, range)
_NUMERAL = re.compile(r"\d")


class Request:
    """The arguments of the call in progress, measured before the model can change them."""

    def __init__(self, arguments: Arguments, origins: Origins | None = None) -> None:
        self.arguments = arguments
        self.origins = origins
        self.parts = parts_of(arguments)
        self.guard_inputs = measure(arguments)


def read_frame(
    compiled: CompiledFrame,
    request: Request,
    may_be_entry: bool,
    key: str | None,
    broadcasts: Sequence[Broadcast] | None,
) -> tuple[Frame, dict[str, int]]:
    """The frame, and what it assumes of the program's state besides."""
    reader, outputs = _Reader(compiled, request, may_be_entry), []
    try:
        reader.read_call_form()
        for source_guard in compiled.source_guards():
            reader.read_source_guard(source_guard)
        for owner, name in compiled.written_state():
            reader.read_write(owner, name)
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
    frame = Frame(
        name=compiled.name.name,
        location=compiled.name.location,
        guard_inputs=dict(reader.guard_inputs.values()),
        conditions=tuple(reader.conditions.values()),
        has_graph=compiled.has_graph,
        is_entry=reader.is_entry,
        guarded=compiled.guarded,
        key=key,
        result=compiled.last_line(),
        graph_break=compiled.graph_break(),
        break_advice=read_graph_break(compiled.break_reason()).advice if compiled.graph_break() else None,
        outputs=tuple(dict.fromkeys(outputs)),
        unread=tuple(reader.unread),
        ranges=compiled.ranges(),
        broadcasts=None if broadcasts is None else tuple(broadcasts),
        code=compiled.name.code_name,
        callers=() if reader.is_entry else callers(),
        reads=tuple(sorted(reader.reads)),
        writes=tuple(sorted(reader.writes)),
    )
    return frame, reader.state


class _Reader:
    def __init__(self, compiled: CompiledFrame, request: Request, may_be_entry: bool) -> None:
        self.compiled = compiled
        self.request = request
        self.ownership = Ownership(compiled.code, compiled.scope, request.arguments, request.parts, may_be_entry)
        self.is_entry = self.ownership.is_entry
        self.guard_inputs: dict[str, tuple[str, GuardInput]] = {}  # by source
        self.conditions: dict[str, Condition] = {}
        self.unread: list[str] = []
        self.first_use: dict[str, Location | None] = {}
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.state: dict[str, int] = {}

    def read_call_form(self) -> None:
        """A parameter left at its default has no argument to bind to, so tie the graph to which ones were given."""
        if self.is_entry:
            parts: dict[str, Trait] = {"args.length": "length", "kwargs.form": "form"}
            for argument, trait in parts.items():
                name, value = f"q{len(self.guard_inputs)}", self.request.guard_inputs[argument]
                self.guard_inputs[argument] = (name, GuardInput(argument, trait, value, argument))
                self.conditions[f"{name} == {value}"] = Condition(f"{name} == {value}", "static", "default")

    def read_source_guard(self, guard: SourceGuard) -> None:
        if guard.reading in (Reading.PROCESS, Reading.SHAPES):
            return
        places = [self.ownership.place(source) for source in (guard.source, *guard.others)]
        is_global_state = all(place.owner is Owner.PROGRAM for place in places)
        self.first_use[guard.source.name] = self.first_use.get(guard.source.name) or guard.location
        try:
            for place in places:
                if place.decided_by:
                    self._read_form(place.decided_by, guard.location)
            if guard.reading is None and not is_global_state:
                self.unread.append(f"{guard.kind} on {guard.source.name}")
            elif is_global_state:
                self._note_read(guard)
                self._read_global_state(guard)
                if not guard.source.is_torchs:
                    self.state |= guarded_state(guard)
            elif guard.others or places[0].owner is not Owner.FORM:
                self._read_requests(guard, places[0])
        except Exception as error:
            if not is_global_state:
                self.unread.append(f"{guard.kind} on {guard.source.name} ({type(error).__name__}: {error})")

    def read_write(self, owner: Source, name: str | None) -> None:
        if self.ownership.place(owner).owner is Owner.PROGRAM and not owner.is_torchs:
            self.writes.add(name or _last_name(owner.name))
            if name and isinstance(owner.value, dict) and not _is_table(owner.name):
                self.writes.add(_last_name(owner.name))  # a guard may count or list its keys

    def _note_read(self, guard: SourceGuard) -> None:
        name = _last_name(guard.source.name)
        if not (guard.source.is_torchs or _is_table(name)):
            self.reads.add(name)
        # Each assignment to a module asks whether its tables of parameters, buffers and modules have the name.
        asks = guard.reading in (Reading.ATTRIBUTE, Reading.MEMBER) and (name == "__dict__" or not _is_table(name))
        if asks and isinstance(guard.operand, str):
            self.reads.add(guard.operand)

    def _read_global_state(self, guard: SourceGuard) -> None:
        """No request holds it, but a call may change it, which shows as a difference between traces."""
        source, value = guard.source, guard.source.value
        if isinstance(value, torch.nn.Parameter) or source.is_torchs or self.ownership.place(source).decided_by:
            return
        if isinstance(value, bool | float | str):
            self._read_form(source, guard.location)
        if guard.reading is Reading.TENSOR and is_strided(value):
            self._read_layout(guard)
        elif guard.reading is Reading.LENGTH and isinstance(value, list):
            self._read_length(source, guard.location)
        elif guard.reading in (Reading.VALUE, Reading.IDENTITY) and _is_numbers(value):
            self._read_value(source.name, self.ownership.place(source), value, guard.location)

    def _read_requests(self, guard: SourceGuard, place: Place) -> None:
        source, value, used = guard.source, guard.source.value, guard.location
        if isinstance(value, float):
            self._fix(f"float({source.name})", place, "form", "float", 1, used, "branch")
            if guard.reading is Reading.TYPE:
                return  # the graph takes it as an input; another guard fixes its value if it does not
        self._read_form(source, used)

        def fix_unmeasured(label: str, state: Any, varies: Varies) -> None:
            checksum = zlib.crc32(_describe(state).encode())
            self._fix(label, replace(place, path=None), "form", "form", checksum, used, varies)

        match guard.reading:
            case Reading.TENSOR if is_strided(value):
                self._read_layout(guard)
            case Reading.TENSOR:
                fix_unmeasured(f"layout({source.name})", (value.layout, str(guard.sizes)), "size")
            case Reading.LENGTH:
                self._read_length(source, used)
            case Reading.VALUE | Reading.IDENTITY if _is_numbers(value):
                self._read_value(source.name, place, value, used)
            case Reading.VALUE | Reading.IDENTITY if has_identity(value):
                fix_unmeasured(f"value({source.name})", value, _variation(value))
            case Reading.KEYS if place.path is None:
                fix_unmeasured(f"list({source.name})", list(value), _variation(set(value)))
            case Reading.ATTRIBUTE:
                self._read_attribute(source, guard.operand, used, fix_unmeasured)
            case Reading.MEMBER if source.base and source.step is Step.ATTRIBUTE and source.key == "__dict__":
                self._read_attribute(source.base, guard.operand, used, fix_unmeasured)
            case Reading.MEMBER if not (place.path and isinstance(value, Mapping)):  # whose form has its keys
                label = f"({_describe(guard.operand)} in {source.name})"
                fix_unmeasured(label, guard.operand in value, _variation({guard.operand}))
            case Reading.ALIAS:
                paths = {place.path, *(self.ownership.place(other).path for other in guard.others)}
                for other in guard.others:
                    self._read_form(other, used)
                    if not isinstance(value, torch.Tensor) or None in paths or len(paths) == 1:
                        fix_unmeasured(f"({source.name} is {other.name})", True, "branch")
            case Reading.STRUCTURE | Reading.STATE:
                varies = "branch" if guard.reading is Reading.STRUCTURE else _variation(guard.state)
                fix_unmeasured(f"{guard.kind.lower()}({source.name})", guard.state, varies)
            case Reading.OPAQUE:
                fix_unmeasured(f"{guard.kind.lower()}({source.name})", value, "size")

    def _read_form(self, source: Source, used: Location | None) -> None:
        place, value = self.ownership.place(source), source.value
        if source.step is Step.ATTRIBUTE and source.key == "__dict__" and source.base:
            self._read_form(source.base, used)  # the names in it matter only where a guard asks for them
            return
        varies = "branch" if has_identity(value) or is_integer(value) else _variation(value)
        self._fix(f"form({source.name})", place, "form", "form", form_of(value, self.is_entry), used, varies)
        if (alias := self.request.guard_inputs.get(f"{place.path}.alias")) is not None:
            self._fix(f"alias({source.name})", place, "form", "alias", alias, used)

    def _read_length(self, source: Source, used: Location | None) -> None:
        varies: Varies = "branch" if isinstance(source.value, _CONTAINERS) else "size"
        self._fix(
            f"len({source.name})", self.ownership.place(source), "length", "length", len(source.value), used, varies
        )

    def _read_value(self, name: str, place: Place, value: Any, used: Location | None) -> None:
        """A constant, or a tuple, list or slice of them."""
        if is_integer(value):
            self._fix(name, place, "value", "value", value, used)
        elif isinstance(value, tuple | list):
            self._fix(f"len({name})", place, "length", "length", len(value), used, "branch")
        elif has_identity(value) and not isinstance(value, slice) and place.owner is not Owner.PROGRAM:
            checksum = zlib.crc32(_describe(value).encode())
            self._fix(f"value({name})", replace(place, path=None), "form", "form", checksum, used, _variation(value))
        else:
            varies = "branch" if isinstance(value, slice) else _variation(value)
            self._fix(f"form({name})", place, "form", "form", form_of(value), used, varies)
        for suffix, member in members(value) if _is_numbers(value) else ():
            self._read_value(name + suffix, replace(place, path=place.path and place.path + suffix), member, used)

    def _read_attribute(
        self, source: Source, attribute: str, used: Location | None, fix_unmeasured: Callable[[str, Any, Varies], None]
    ) -> None:
        place, value, label = self.ownership.place(source), source.value, f"hasattr({source.name}, {attribute!r})"
        is_own = attribute in getattr(value, "__dict__", ())
        if place.path and _lists_attribute(value, attribute):
            part = f"{attribute}{PRESENCE}"
            self._fix(label, place, "form", part, int(is_own), used)
        elif hasattr(value, "__dict__") or hasattr(type(value), attribute) or hasattr(type(value), "__getattr__"):
            # A property or `__getattr__` can answer by anything that the object holds.
            is_computed = isinstance(inspect.getattr_static(type(value), attribute, None), property)
            fix_unmeasured(label, (is_own, hasattr(value, attribute)), "size" if is_computed else "branch")

    def read_shape_guard(self, guard: ShapeGuard) -> None:
        if guard.code.startswith("not math.isnan("):
            return  # no size makes a float NaN
        left, _, right = guard.code.partition(" == ")
        if right == f"___as_tensor({left}).item()":
            return  # torch 2.11 compares a float input with itself
        text = self.translate(guard.code)
        if text is None:
            if not self._is_global_state(guard.code):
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
        """Python over sources as an expression over guard inputs, or None if that cannot be done."""
        try:
            text = ast.unparse(self._replace_sources(ast.parse(without_modules(code), mode="eval").body))
            tree(text)
        except (ExpressionError, SyntaxError, LookupError, NameError, AttributeError, TypeError):
            return None
        return text

    def _is_global_state(self, code: str) -> bool:
        """Whether a shape guard reads sources, and only the program's own."""

        def sources_in(node: ast.AST) -> list[Source | None]:
            if isinstance(node, ast.expr) and (source := self.compiled.source(ast.unparse(node))):
                return [source]
            if isinstance(node, ast.Name) and node.id == "L":
                return [None]
            return [source for child in ast.iter_child_nodes(node) for source in sources_in(child)]

        try:
            sources = sources_in(ast.parse(code, mode="eval"))
        except SyntaxError:
            return False
        return bool(sources) and all(each and self.ownership.place(each).owner is Owner.PROGRAM for each in sources)

    def _read_layout(self, guard: SourceGuard) -> None:
        place, tensor = self.ownership.place(guard.source), guard.source.value
        layouts: dict[Trait, Any] = {
            "size": zip(guard.sizes, tensor.shape, strict=True),
            "stride": zip(guard.strides, tensor.stride(), strict=True),
        }
        for trait, pairs in layouts.items():
            for dim, (traced, actual) in enumerate(pairs):
                name = (f"{guard.source.name}.{trait}()[{dim}]", place, trait, f"{trait}[{dim}]", actual)
                if symbolic_expression(traced) is None:
                    self._fix(*name, self._origin(tensor, trait, dim) or guard.location)
                else:
                    self._guard_input(*name)

    def _origin(self, tensor: torch.Tensor, trait: Trait, dim: int) -> Location | None:
        """The line of the `inputs` function to blame: it chose the strides, or set a mark that torch ignored."""
        origins = self.request.origins
        if origins is None:
            return None
        return origins.made(tensor) if trait == "stride" else origins.marked(tensor, dim)

    def _fix(
        self,
        source: str,
        place: Place,
        trait: Trait,
        part: str,
        value: int,
        used: Location | None,
        varies: Varies | None = None,
    ) -> None:
        """Record that the graph takes a guard input for a constant. `varies` counts if no signature measures it."""
        text = f"{self._guard_input(source, place, trait, part, value, varies)} == {value}"
        if specialized := self.compiled.specialized_at(source):
            self.conditions[text] = Condition(text, "static", "traced", specialized)
        else:
            reason = "zero-one" if trait in ("size", "value") and value in (0, 1) else "default"
            self.conditions.setdefault(text, Condition(text, "static", reason, used))  # type: ignore[arg-type]

    def _guard_input(
        self, source: str, place: Place, trait: Trait, part: str, value: int, varies: Varies | None = None
    ) -> str:
        if source not in self.guard_inputs:
            argument = f"{place.path}.{part}"
            is_measured = argument in self.request.guard_inputs or part.endswith(PRESENCE)
            is_global_state = place.owner is Owner.PROGRAM
            guard_input = GuardInput(
                source,
                trait,
                value,
                argument if is_measured else None,
                is_global_state,
                self.compiled.symbol(source),
                unmeasured=varies if self.is_entry and not (is_measured or is_global_state) else None,
            )
            self.guard_inputs[source] = (f"q{len(self.guard_inputs)}", guard_input)
        return self.guard_inputs[source][0]

    def _replace_sources(self, node: Any) -> Any:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in FUNCTIONS:
            return ast.Call(node.func, [self._replace_sources(argument) for argument in node.args], [])
        if isinstance(node, _OPERATORS):
            return type(node)(**{name: self._replace_sources(part) for name, part in ast.iter_fields(node)})
        if isinstance(node, list):
            return [self._replace_sources(item) for item in node]
        return self._read_source(ast.unparse(node)) if isinstance(node, ast.expr) else node

    def _read_source(self, code: str) -> ast.expr:
        if (source := self.compiled.source(code)) is None:
            raise LookupError(code)
        value = source.value
        if not is_integer(value):
            if not (isinstance(value, float) and math.isfinite(value)):
                raise TypeError(code)
            while source.step is Step.SAME and source.base:
                source = source.base
            self._read_form(source, self.first_use.get(source.name))
            return ast.Constant(value)
        if source.step not in _PROPERTIES or source.base is None:
            return ast.Name(self._guard_input(source.name, self.ownership.place(source), "value", "value", value))
        trait = _PROPERTIES[source.step]
        part = trait if source.step is Step.OFFSET else f"{trait}[{source.key}]"
        return ast.Name(self._guard_input(source.name, self.ownership.place(source.base), trait, part, value))


def _last_name(source: str) -> str:
    """`scale` of `L['self'].rope.scale`, of `G['scale']` and of `L['self'].scale[0]`."""
    names = [name for name in re.findall(r"[A-Za-z_]\w*", source) if name not in ("cell_contents", "__closure__")]
    return str(names[-1])


def _is_table(source: str) -> bool:
    return _last_name(source) in ("__dict__", "_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")


def _is_numbers(value: Any) -> bool:
    return is_integer(value) or isinstance(value, tuple | list | slice)


def _lists_attribute(value: Any, attribute: str) -> bool:
    """Whether a signature has a part for this attribute exactly where the object has the attribute."""
    if hasattr(type(value), "__getattr__") or inspect.isdatadescriptor(getattr(type(value), attribute, None)):
        return False
    if dataclasses.is_dataclass(value):  # only its fields are parts
        return False
    own = [f".{name}" for name in getattr(value, "__dict__", ())]
    return bool(own) and [suffix for suffix, _ in members(value)] == own


def _variation(value: Any) -> Varies:
    """Whether a size can have gone into a value without a branch of the `inputs` function to show for it."""
    if isinstance(value, set | frozenset):  # a symbolic int cannot be hashed
        parts = [each for each in value if not isinstance(each, int)]
    elif isinstance(value, Mapping):
        parts = [set(value), *value.values()]
    elif isinstance(value, tuple | list):
        parts = list(value)
    elif isinstance(value, str):
        return "size" if _NUMERAL.search(value) else "branch"
    else:
        named = (type(None), enum.Enum, type, ModuleType, CodeType, range, torch.dtype, torch.device, torch.layout)
        return "branch" if isinstance(value, named) or inspect.isroutine(value) else "size"
    return "size" if "size" in map(_variation, parts) else "branch"


def _describe(value: Any) -> str:
    """The same text in every process, which `repr` is not: it has addresses, and sets in the order of their hashes."""
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(_describe, value)))}}}"
    if isinstance(value, Mapping):
        return _describe(list(value.items()))
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_describe, value))}]"
    if isinstance(code := getattr(value, "__code__", value), CodeType):
        return f"{code.co_qualname} {[*code.co_positions()]} {code.co_code.hex()}"
    if isinstance(value, torch.Tensor | torch.nn.Module):
        return type(value).__qualname__
    return re.sub(r" at 0x\w+", "", repr(value))
