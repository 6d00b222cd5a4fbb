"""Tell whose value a guard reads: the request's, and which part of it, or the program's own."""

import enum
import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, MethodType
from typing import Any

import torch

from magicc.agent.worker.arguments import has_identity, is_strided
from magicc.agent.worker.inputs import Arguments
from magicc.dynamo.guard_kinds import Source, Step

# A tensor's own guard fixes these.
_OF_A_TENSOR = ("shape", "dtype", "device", "ndim", "layout", "requires_grad", "is_cuda")


class Owner(enum.Enum):
    PROGRAM = enum.auto()  # the model, its config, a global, a class: no request holds it
    REQUEST = enum.auto()  # or, in a frame that is not the entry, perhaps computed from it
    FORM = enum.auto()  # the request's, but a form that is guarded anyway fixes it, as a dict's does its keys


@dataclass(frozen=True)
class Place:
    owner: Owner
    path: str | None = None  # the part of the request, if it is one that has a name
    decided_by: Source | None = None  # the part of the request whose form decides it


class Ownership:
    def __init__(
        self, code: CodeType, scope: dict[str, Any], arguments: Arguments, parts: dict[str, Any], may_be_entry: bool
    ) -> None:
        self._scope = scope
        self._models = arguments.models
        self._parts = parts
        self._paths = {id(part): path for path, part in reversed(parts.items()) if has_identity(part)}
        parameters = _parameters(code, scope, arguments) if may_be_entry else None
        self.is_entry = parameters is not None
        self._parameters = parameters or {}
        self._variadic = [name for name in _variadic(code) if name and self.is_entry]
        self._known: dict[str, Place] = {}

    def place(self, source: Source) -> Place:
        if source.name not in self._known:
            try:
                self._known[source.name] = self._find(source)
            except Exception:  # reading it raises, so only the way to it can tell
                is_programs = source.base is not None and self.place(source.base).owner is Owner.PROGRAM
                self._known[source.name] = Place(Owner.PROGRAM if is_programs else Owner.REQUEST)
        return self._known[source.name]

    def _find(self, source: Source) -> Place:
        if source.base is None and source.step is not Step.LOCAL:
            with suppress(Exception):
                return self._by_identity(source.value) or Place(Owner.PROGRAM)
            return Place(Owner.PROGRAM)
        value = source.value
        if any(value is model for model in self._models):
            return Place(Owner.PROGRAM)
        if source.base is None:
            return self._local(source.key, value)
        if source.base.step is Step.LOCAL and source.base.key in self._variadic and source.step is Step.ITEM:
            path = self._parameters.get((source.base.key, source.key))
            is_self = source.key == 0 and path is None
            return Place(Owner.PROGRAM) if is_self else Place(Owner.REQUEST, path)
        holder = self.place(source.base)
        if holder.owner is Owner.PROGRAM:
            return self._by_identity(value) or holder
        return self._within(source, source.base, holder)

    def _local(self, name: str, value: Any) -> Place:
        if path := self._parameters.get((name, None)):
            return Place(Owner.REQUEST, path)
        if name in self._variadic:
            return Place(Owner.FORM)  # that of the call
        is_programs = self.is_entry or isinstance(value, torch.nn.Module)
        return self._by_identity(value) or Place(Owner.PROGRAM if is_programs else Owner.REQUEST)

    def _within(self, source: Source, base: Source, holder: Place) -> Place:
        value, is_attribute = source.value, source.step is Step.ATTRIBUTE
        if (path := self._member(source, base)) in self._parts and (
            self._parts[path] is value or not has_identity(value)
        ):
            return Place(Owner.REQUEST, path)
        if source.step is Step.CLASS or (is_attribute and _is_of_the_class(base.value, source.key, value)):
            return Place(Owner.PROGRAM, decided_by=base if holder.owner is Owner.REQUEST else None)
        if is_attribute and is_strided(base.value) and source.key in _OF_A_TENSOR:
            return Place(Owner.FORM)
        if source.step is Step.KEY and holder.owner is Owner.FORM:
            return holder
        if source.step is Step.KEY and holder.path:
            return Place(Owner.FORM, decided_by=base)
        return self._by_identity(value) or Place(Owner.REQUEST)

    def _member(self, source: Source, base: Source) -> str:
        """The path that the source has if it is a named part. Ints have no identity, so they go by this."""
        if source.step is Step.ITEM and base.base and base.step is Step.ATTRIBUTE and base.key == "__dict__":
            return f"{self.place(base.base).path}.{source.key}"
        holder = self.place(base).path
        if source.step is Step.ITEM:
            return f"{holder}[{source.key!r}]"
        if source.step is not Step.ATTRIBUTE:
            return ""
        fields = getattr(base.value, "_fields", ()) if isinstance(base.value, tuple) else ()
        return f"{holder}[{fields.index(source.key)}]" if source.key in fields else f"{holder}.{source.key}"

    def _by_identity(self, value: Any) -> Place | None:
        path = self._paths.get(id(value)) if has_identity(value) else None
        is_model = any(value is model for model in self._models)
        return Place(Owner.REQUEST, path) if path and not is_model else None


def _is_of_the_class(holder: Any, attribute: str, value: Any) -> bool:
    """What an argument's class holds, such as a method and its defaults, is code and not a part of the request."""
    if attribute == "__class__":
        return True
    if attribute in getattr(holder, "__dict__", ()):
        return False
    found = inspect.getattr_static(type(holder), attribute, None)
    return inspect.isfunction(found) and isinstance(value, MethodType)


def _variadic(code: CodeType) -> tuple[str | None, str | None]:
    """The names of `*args` and `**kwargs`."""
    extras = iter(code.co_varnames[code.co_argcount + code.co_kwonlyargcount :])
    rest = next(extras) if code.co_flags & inspect.CO_VARARGS else None
    return rest, next(extras) if code.co_flags & inspect.CO_VARKEYWORDS else None


def _parameters(code: CodeType, scope: Mapping[str, Any], arguments: Arguments) -> dict[tuple[str, Any], str] | None:
    """The argument in each parameter, or at each index of a variadic one. None if they are not the request's."""
    args, kwargs = arguments.args, arguments.kwargs
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    rest, options = _variadic(code)
    slots: list[tuple[str, Any]] = [(name, None) for name in named[: code.co_argcount]]
    slots += [(rest, at) for at in range(len(scope.get(rest, ())))] if rest else []

    def holds(slot: tuple[Any, Any], value: Any) -> bool:
        local, index = slot
        with suppress(LookupError):
            return (scope[local] if index is None else scope[local][index]) is value
        return False

    if slots and not (args and holds(slots[0], args[0])) and (slots[0][1] == 0 or slots[0][0] not in kwargs):
        del slots[0]  # self
    given = [(slot, f"args[{at}]", value) for at, (slot, value) in enumerate(zip(slots, args, strict=False))]
    for name, value in kwargs.items():
        given.append(((name, None) if name in named else (options or "", name), f"kwargs[{name!r}]", value))
    if len(slots) < len(args) or not all(holds(slot, value) for slot, _, value in given):
        return None
    return {slot: path for slot, path, _ in given}
