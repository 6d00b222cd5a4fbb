"""Guards on what Dynamo takes on trust within a process: a class's methods and constants, and a function's globals."""

import builtins
import collections
import contextlib
import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

import torch

from magicc.dynamo.portable.guards import readable
from magicc.dynamo.portable.notes import Notes
from magicc.dynamo.portable.objects import UnportableError, format_value, is_fixed

_GLOBAL_HOOKS = tuple(f"_global_{way}{when}_hooks" for way in ("forward", "backward") for when in ("", "_pre"))


class Trusted:
    def __init__(self, root: Notes, by_id: dict[int, Any], traced: set[types.CodeType], names: set[str]) -> None:
        """`root` has Dynamo's own guards, and `by_id` what they know by address. The traced code uses `names`."""
        self.expressions: list[str] = []
        self._root, self._by_id, self._traced, self._names = root, by_id, traced, names
        self._reached = {id(each.value) for each in root.walk()}
        self._followed: set[types.FunctionType] = set()

    def guard(self, frame: types.CodeType, scope: dict[str, Any]) -> None:
        methods: dict[type, list[str]] = {}
        if not is_fixed(frame.co_filename):
            self._guard_builtins(frame, scope)
        for notes in list(self._root.walk()):
            is_class = isinstance(notes.value, type)
            if not any(kind in ("type_match", "id_match") for kind, _ in notes.checks):
                continue
            cls = notes.value if is_class else type(notes.value)
            if cls not in methods:
                methods[cls] = self._guard_methods(cls)
            if is_class:
                self._guard_class_constants(cls)
            own = None if is_class or notes.is_ordered else _instance_dict(notes.value)
            for name in methods[cls] if own is not None else ():
                if name not in own and not name.startswith("__"):  # type: ignore[operator]
                    table = notes.child("get_generic_dict", None, f"{notes.name}.__dict__", own)
                    table.checks.append(("dict_contains", (False, name, None, None)))
        if any(issubclass(cls, torch.nn.Module) for cls in methods):
            self._guard_global_hooks()
        for notes in list(self._root.walk()):
            # `move_to_end` leaves the order that torch's guard reads as it was.
            if isinstance(notes.value, collections.OrderedDict) and notes.is_ordered and len(notes.value) > 1:
                if not all(map(_is_constant, notes.value)):
                    raise UnportableError(f"the order of {readable(notes.name)} cannot be checked again")
                self.expressions.append(f"list({notes.name}) == {list(notes.value)!r}")
            function = notes.value.__func__ if type(notes.value) is types.MethodType else notes.value
            if type(function) is types.FunctionType and function.__code__ in self._traced:
                self._guard_function(notes, function)

    def guard_member(self, owner: Any, name: str) -> None:
        """Guard data that a trace read from a class or an enum member that it knew no source of."""
        value = getattr(owner, name, None)
        if _is_constant(value) or type(value) in (tuple, list, dict):
            place = self._root.child("object", owner, label := format_value(owner), owner)
            if hasattr(owner, name):
                self._guard_value(place.child("getattr", name, f"{label}.{name}", value))
            else:
                place.checks.append(("no_hasattr", (name, None, None)))

    def _guard_global_hooks(self) -> None:
        """Without any, Dynamo goes straight to a layer's `forward`."""
        scope = vars(torch.nn.modules.module)
        module = self._root.child("object", scope, "the module torch.nn.modules.module", scope)
        for name in _GLOBAL_HOOKS:
            table = module.child("dict_getitem", name, f"torch's {name.strip('_').replace('_', ' ')}", scope[name])
            table.checks[:] = [("dict_length_check", (len(scope[name]), None, None))]

    def _guard_methods(self, cls: type) -> list[str]:
        """Guard the methods that were traced, on the class and on the base that has each. Returns their names."""
        names = []
        for base in cls.__mro__:
            for name, member in vars(base).items():
                function = member.fget if isinstance(member, property) else _unbound(member)
                if type(function) is not types.FunctionType or function.__code__ not in self._traced:
                    continue
                for owner in dict.fromkeys([base, cls] if inspect.getattr_static(cls, name) is member else [base]):
                    place = self._root.child("object", owner, owner.__qualname__, owner)
                    place = place.child("getattr", name, f"{owner.__qualname__}.{name}", getattr(owner, name))
                    if isinstance(member, property):
                        place = place.child("getattr", "fget", place.name, function)
                    elif isinstance(member, classmethod):
                        place = place.child("getattr", "__func__", place.name, function)
                    if owner is base:
                        self._guard_captured(place, function)
                if not isinstance(member, property) and not is_fixed(function.__code__.co_filename):
                    names.append(name)
        return list(dict.fromkeys(names))

    def _guard_captured(self, notes: Notes, function: types.FunctionType) -> None:
        """Dynamo builds in the defaults and the closure of some methods, such as `__init__`, with no guard."""
        if is_fixed(function.__code__.co_filename) or function in self._followed:
            return
        self._followed.add(function)
        held: list[Notes] = []
        if defaults := function.__defaults__:
            table = notes.child("func_defaults", None, f"{notes.name}.__defaults__", defaults)
            table.checks[:] = [("length_check", (len(defaults), None, None))]
            held += [table.child("getitem", at, f"{table.name}[{at}]", each) for at, each in enumerate(defaults)]
        if keywords := function.__kwdefaults__:
            table = notes.child("func_kwdefaults", None, f"{notes.name}.__kwdefaults__", keywords)
            held += [table.child("getitem", key, f"{table.name}[{key!r}]", each) for key, each in keywords.items()]
        if (cells := function.__closure__) and id(cells) not in self._reached:
            table = notes.child("closure", None, f"{notes.name}.__closure__", cells)
            for at, cell in enumerate(cells):
                with contextlib.suppress(ValueError):  # it is empty
                    value, place = cell.cell_contents, table.child("getitem", at, f"{table.name}[{at}]", cell)
                    held.append(place.child("getattr", "cell_contents", f"{place.name}.cell_contents", value))
        for each in held:
            self._guard_value(each)

    def _guard_value(self, notes: Notes) -> None:
        value = notes.value
        if type(value) is types.FunctionType and value.__code__ in self._traced:
            self._guard_captured(notes, value)
        elif _is_constant(value):
            notes.checks[:] = [("equals_match", (value,))]
        elif id(value) in self._reached:
            return
        elif type(value) in (tuple, list, dict):
            self._reached.add(id(value))
            notes.checks[:] = [
                ("dict_length_check" if type(value) is dict else "length_check", (len(value), None, None))
            ]
            for key, item in value.items() if type(value) is dict else enumerate(value):
                self._guard_value(notes.child("getitem", key, f"{notes.name}[{key!r}]", item))
        else:
            self._require_identity(notes)

    def _require_identity(self, notes: Notes) -> None:
        self._by_id[id(notes.value)] = notes.value
        notes.checks[:] = [("id_match", (id(notes.value),))]

    def _guard_class_constants(self, cls: type) -> None:
        """2.11 builds in a list or set of constants that is read from a class, and a named tuple's defaults."""
        if issubclass(cls, tuple) and getattr(cls, "_field_defaults", None):
            self.guard_member(cls, "_field_defaults")
        for name in sorted(self._names.intersection(dir(cls))):
            value = inspect.getattr_static(cls, name, None)
            if type(value) in (list, set, tuple) and _is_constant(value) and not name.startswith("__"):
                owner = self._root.child("object", cls, cls.__qualname__, cls)
                owner.child("getattr", name, f"{cls.__qualname__}.{name}", value).checks[:] = [
                    ("equals_match", (value,))
                ]

    def _guard_function(self, notes: Notes, function: types.FunctionType) -> None:
        self._require_identity(notes.child("code", None, f"{notes.name}.__code__", function.__code__))
        if is_fixed(function.__code__.co_filename):
            return
        if "__builtins__" in function.__globals__:
            scope = notes.child("getattr", "__globals__", f"the module of {notes.name}", function.__globals__)
            self._require_identity(scope)
            self._guard_builtins(function.__code__, function.__globals__)

    def _guard_builtins(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        """No global may come to hide a builtin that the code uses, nor to spare it a `NameError` that it catches."""
        for name in loaded_globals(code):
            if name not in scope and (hasattr(builtins, name) or "NameError" in code.co_names):
                module = self._root.child("object", scope, f"the module {scope.get('__name__')}", scope)
                module.checks.append(("dict_contains", (False, name, None, None)))


def loaded_globals(code: types.CodeType) -> list[str]:
    steps = (step for each in nested_code(code) for step in dis.get_instructions(each))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")))


def _unbound(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def _instance_dict(value: Any) -> dict[str, Any] | None:
    try:
        table = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return table if type(table) is dict else None


def _is_constant(value: Any) -> bool:
    if type(value) in (tuple, list, set):
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, str, bytes, torch.dtype, torch.device)
