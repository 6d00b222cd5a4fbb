"""Saved guards, and whether they hold for live objects. Nothing here imports Dynamo.

The guards are Dynamo's own tree: each node says how to reach a value from its parent's, and what must be true of it.
Steps and checks have the names of the methods of torch's `GuardManager`, less `_manager` or `add_` and `_guard`.
"""

import builtins
import dataclasses
import functools
import hashlib
import math
import operator
import re
import types
from collections.abc import Callable, Mapping
from typing import Any, NotRequired, TypedDict

import torch

from magicc.dynamo.portable.early import sort_expressions
from magicc.dynamo.portable.objects import MismatchError, ObjectMatcher, SavedObject, format_value
from magicc.dynamo.portable.state import ProcessState

# The parent's index, the step from it, that step's key, Dynamo's name for the value, and its checks.
Node = tuple[int, str, Any, str, list[list[Any]]]
ROOT = -1
IMPORTED, MADE = "__import_", "__made_"  # how the names of the globals that Dynamo adds begin


class SavedGuards(TypedDict):
    objects: list[SavedObject]
    state: dict[str, Any]
    scope: Any  # the frame's globals
    made: dict[str, Any]  # the globals that Dynamo added for its guards and bytecode
    nodes: list[Node]  # parents come first
    distinct: list[int]  # the nodes of tensors of which no two may be one
    overlaps: list[tuple[list[int], list[int]]]  # tensors that share memory, and tensors that do not
    apart: NotRequired[list[int]]  # the nodes of other objects that can change, of which no two may be one
    expressions: list[str]  # Python over `L` and `G`: the guards on sizes and on aliasing
    sources: list[Any]  # the modules of traced code that no node leads to
    constants: list[Any]  # calls whose result a trace built in: the function, its arguments and its result
    reads_requires_grad: NotRequired[bool]  # of a package, whose arguments were traced without it


def for_any_tensors(saved: SavedGuards) -> SavedGuards:
    guards = saved.copy()
    guards["distinct"], guards["apart"] = [], []
    guards["nodes"] = [
        (parent, step, key, name, [each for each in checks if each[0] != "tensor_match"])
        for parent, step, key, name, checks in saved["nodes"]
    ]
    return guards


def _dict_item(table: Any, key: Any) -> Any:
    if not isinstance(table, dict):  # a class's `__dict__`
        return table[key]
    if not dict.__contains__(table, key):
        raise KeyError(key)
    return dict.__getitem__(table, key)


def _nth_key(table: Any, index: int) -> Any:
    return list(dict.keys(table))[index]


def _tuple_iterator_items(iterator: Any) -> tuple[Any, ...]:
    _, (items,), *position = iterator.__reduce__()
    return tuple(items[position[0] if position else 0 :])


def _referent(reference: Any, _: Any) -> Any:
    return reference()


# How to reach a value from its parent's, given the key.
STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "getattr": getattr,
    "generic_getattr": object.__getattribute__,
    "get_generic_dict": lambda value, _: object.__getattribute__(value, "__dict__"),
    "dict_getitem": _dict_item,
    "get_key": _nth_key,
    "get_value": lambda table, index: dict.__getitem__(table, _nth_key(table, index)),
    "getitem": operator.getitem,
    "list_getitem": list.__getitem__,
    "tuple_getitem": tuple.__getitem__,
    "set_getitem": lambda items, index: list(items)[index],
    "tuple_iterator_getitem": lambda iterator, index: _tuple_iterator_items(iterator)[index],
    "type": lambda value, _: type(value),
    "type_dict": lambda cls, _: vars(cls),
    "type_mro": lambda cls, _: cls.__mro__,
    "code": lambda function, _: function.__code__,
    "closure": lambda function, _: function.__closure__,
    "func_defaults": lambda function, _: function.__defaults__,
    "func_kwdefaults": lambda function, _: function.__kwdefaults__,
    "grad": lambda tensor, _: tensor.grad,
    "weakref_call": _referent,
    "call_function_no_args": _referent,
    "lambda": lambda value, function: function(value),
}
# These start at the frame, not at a value.
FRAME_STEPS = ("framelocals", "global", "global_weakref", "object")


def _contains(table: Any, key: Any) -> bool:
    return dict.__contains__(table, key) if isinstance(table, dict) else key in table


def _marks_fit(tensor: Any, expected: Any, absent: Any, dependent: Any) -> bool:
    return (
        all(set(getattr(tensor, name, ())) <= set(dims) for name, dims in expected.items())
        and not any(hasattr(tensor, name) for name in absent)
        and all(
            getattr(tensor, name, None) == value for name, (value, gate) in dependent.items() if hasattr(tensor, gate)
        )
    )


def _range_left(iterator: Any) -> tuple[int, int, int]:
    _, (whole,), position = iterator.__reduce__()
    return whole.start + (position or 0) * whole.step, whole.stop, whole.step


def secret_digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def registered_types(registry: Any) -> list[str]:
    """Those of torch itself depend on which of its modules are imported, and are the same wherever they are used."""
    return sorted(each.__qualname__ for each in registry if not each.__module__.startswith("torch."))


# Whether a check holds for a value, given the check's own arguments.
CHECKS: dict[str, Callable[..., bool]] = {
    "true_match": lambda value: value is True,
    "false_match": lambda value: value is False,
    "none_match": lambda value: value is None,
    "not_none": lambda value: value is not None,
    "float_is_nan": lambda value, *_: type(value) is float and math.isnan(value),
    "length_check": lambda value, length: len(value) == length,
    "dict_length_check": lambda value, length: dict.__len__(value) == length,
    "ordered": lambda value, length: dict.__len__(value) == length,
    "no_hasattr": lambda value, name: not hasattr(value, name),
    "dict_contains": lambda value, present, key: _contains(value, key) == present,
    "set_contains": lambda value, present, item: (item in value) == present,
    "mapping_keys": lambda value, keys: list(value.keys()) == keys,
    "secret": lambda value, digest: secret_digest(value) == digest,
    "dispatch_key_set": lambda value, keys: value == keys,
    "tuple_iterator_length": lambda value, length: len(_tuple_iterator_items(value)) == length,
    "range_iterator_match": lambda value, *bounds: _range_left(value) == bounds,
    "dynamic_indices": lambda value, dims: getattr(value, "_dynamo_dynamic_indices", set()) <= dims,
    "dimension_marking": _marks_fit,
    "fake_tensor_match": lambda value, is_fake: torch._C._is_fake_tensor(value) == is_fake,  # type: ignore[attr-defined]
}


class _Names(dict[str, Any]):
    """What Dynamo's expressions call. It is imported only for a name that is not here."""

    def __missing__(self, name: str) -> Any:
        if hasattr(builtins, name):
            return getattr(builtins, name)
        from torch._dynamo.guards import SYMPY_INTERP, _get_closure_vars

        return {**SYMPY_INTERP, **_get_closure_vars()}[name]


_NAMES = _Names(
    torch=torch,
    math=math,
    inf=math.inf,
    ___as_tensor=torch._as_tensor_fullprec,
    ___dataclass_fields=dataclasses.fields,
    ___namedtuple_fields=operator.attrgetter("_fields"),
)


@functools.cache
def _compiled(text: str) -> types.CodeType:
    code: types.CodeType = compile(text, "<guard>", "eval").co_consts[0]
    return code


def make_function(text: str, scope: dict[str, Any]) -> Callable[[Any], Any]:
    """The lambda that `text` spells, with `scope` as its `G`."""
    names = {
        name: _NAMES[name]
        for name in _compiled(text).co_names
        if re.search(rf"(?<![\w.'\"]){name}\b", text) and name != "G"
    }
    return types.FunctionType(_compiled(text), {**names, "G": scope, "__builtins__": builtins})


def conjunction(expressions: list[str]) -> str:
    # The last `and` makes a bool of a tensor or fails to. torch's own test of truth would leave that error pending.
    return f"lambda L: {''.join(f'({each}) and ' for each in expressions)}True"


class _Overlay(dict[str, Any]):
    def __init__(self, names: dict[str, Any], rest: dict[str, Any]) -> None:
        super().__init__(names)
        self._rest = rest

    def __missing__(self, name: str) -> Any:
        return self._rest[name]


class _Globals:
    """The frame's globals, and those that Dynamo would have added."""

    def __init__(self, scope: dict[str, Any], made: dict[str, Any], objects: ObjectMatcher) -> None:
        self._scope, self._made, self._objects = scope, made, objects

    def __getitem__(self, name: str) -> Any:
        if name not in self._made:
            return self._scope[name]
        return vars(builtins) if self._made[name] == "builtins" else self._objects.decode(self._made[name])

    def as_dict(self) -> dict[str, Any]:
        return _Overlay({name: self[name] for name in self._made}, self._scope)


class Match:
    """Saved guards that hold for a frame, with the live value of each node. Raises `MismatchError` if one does not.

    Without a `state`, that of the process is not checked. Nor is a node whose name passes `spare`.
    """

    def __init__(
        self,
        saved: SavedGuards,
        variables: Mapping[str, Any],
        scope: dict[str, Any],
        state: ProcessState | None,
        spare: Callable[[str], object] | None = None,
    ) -> None:
        self.saved, self.variables, self.state = saved, variables, state
        self.objects = ObjectMatcher(saved["objects"])
        self.globals: Any = _Globals(scope, saved["made"], self.objects)
        self.keys: list[Any] = []
        self.values: list[Any] = []
        if state and (differences := state.differences(saved["state"])):
            raise MismatchError(differences[0])
        if saved["scope"] and not self.objects.matches(saved["scope"], scope):
            raise MismatchError(f"{self.objects.format(saved['scope'])} has changed")
        with torch._C.DisableTorchFunction():
            self.expressions = sort_expressions(saved["expressions"], variables)
            self._check_expressions(self.expressions.early)
            for node in saved["nodes"]:
                self._visit(node, spare)
            self._check_expressions(self.expressions.late)
            self._check_relations()
        for source in saved["sources"]:
            self.objects.decode(source)
        for function, args, kwargs, result in saved["constants"]:
            try:
                again = self.objects.decode(function)(*self.objects.decode(args), **self.objects.decode(kwargs))
            except ImportError as error:  # it asks about a package
                raise MismatchError(f"{self.objects.format(function)}() fails here: {error}") from None
            if not self.objects.matches(result, again):
                raise self._differs(f"{self.objects.format(function)}()", again, result)

    def _visit(self, node: Node, spare: Callable[[str], object] | None) -> None:
        parent, step, key, name, checks = node
        try:
            key = make_function(key, {}) if step == "lambda" else self.objects.decode(key)
            value = self.reach(parent, step, key)
        except MismatchError:
            raise
        except Exception:
            raise MismatchError(f"{readable(name)} is missing") from None
        self.keys.append(key)
        self.values.append(value)
        for check in () if spare and spare(name) else checks:
            self.check(name, value, *check)

    def reach(self, parent: int, step: str, key: Any) -> Any:
        if step not in FRAME_STEPS:
            return STEPS[step](None if parent == ROOT else self.values[parent], key)
        if step == "framelocals":
            return self.variables[key[0]]
        return key if step == "object" else self.globals[key]() if step == "global_weakref" else self.globals[key]

    def check(self, name: str, value: Any, kind: str, *arguments: Any) -> None:
        if kind in ("equals_match", "id_match", "type_match"):
            value = type(value) if kind == "type_match" else value
            if not self.objects.matches(arguments[0], value):
                raise self._differs(readable(name), value, arguments[0])
        elif kind == "dict_version":  # of pytree's registry, in which only the classes that the trace met count
            met = {each["facts"][1] for each in self.saved["objects"] if each["facts"][0] == "class"}
            if changed := met & ({*registered_types(value)} ^ {*self.objects.decode(arguments[0])}):
                raise MismatchError(f"{min(changed)} is not registered with pytree as in the bundle")
        elif kind == "tensor_match":
            self._check_tensor(name, value, *arguments[:2])
        else:
            decoded = [self.objects.decode(each) for each in arguments]
            try:
                holds = CHECKS[kind](value, *decoded)
            except Exception:
                holds = False
            if not holds:
                raise MismatchError(_failure(readable(name), kind, decoded))

    def _check_tensor(self, name: str, tensor: Any, kind: Any, expected: dict[str, Any]) -> None:
        if not self.objects.matches(kind, type(tensor)):
            raise self._differs(readable(name), type(tensor), kind)
        for trait, there in expected.items():
            here = tensor_trait(tensor, trait, self.state)
            if trait in ("shape", "stride") and len(here) == len(there):
                there = [size if saved is None else saved for size, saved in zip(here, there, strict=True)]
            if here != there:
                raise MismatchError(f"{readable(name)} has {trait} {here} here and {there} in the bundle")

    def _check_expressions(self, expressions: list[str]) -> None:
        def holds(texts: list[str]) -> bool:
            try:
                return bool(make_function(conjunction(texts), self.globals)(self.variables))
            except MismatchError:
                raise
            except Exception:
                return False

        if expressions and not holds(expressions):
            raise MismatchError(f"it needs {readable(next(each for each in expressions if not holds([each])))}")

    def _check_relations(self) -> None:
        firsts: dict[int, int] = {}
        for kind, indices in (("tensor", self.saved["distinct"]), ("object", self.saved.get("apart", ()))):
            for index in indices:
                if (first := firsts.setdefault(id(self.values[index]), index)) != index:
                    one, other = (readable(self.saved["nodes"][each][3]) for each in (first, index))
                    raise MismatchError(f"{one} and {other} are one {kind} here and two in the bundle")

    def _differs(self, name: str, value: Any, encoded: Any) -> MismatchError:
        here, there = format_value(value), self.objects.format(encoded)
        if here == there or isinstance(value, dict):
            return MismatchError(f"{name} has other source or contents here than in the bundle")
        return MismatchError(f"{name} is {here} here and {there} in the bundle")


def tensor_trait(tensor: torch.Tensor, trait: str, state: ProcessState | None) -> Any:
    match trait:
        case "shape":
            return list(tensor.shape)
        case "stride":
            return list(tensor.stride()) if tensor.layout == torch.strided else []
        case "requires_grad":
            return tensor.requires_grad
        case "dispatch keys":
            return state and state.dispatch_keys(torch._C._dispatch_keys(tensor))
    return str(getattr(tensor, trait)).removeprefix("torch.")


def _failure(name: str, kind: str, arguments: list[Any]) -> str:
    match kind:
        case "true_match" | "false_match":
            return f"{name} is {kind == 'false_match'} here and {kind == 'true_match'} in the bundle"
        case "none_match":
            return f"{name} is set here and None in the bundle"
        case "length_check" | "dict_length_check" | "ordered":
            return f"{name} does not have {arguments[0]} items, as it has in the bundle"
        case "no_hasattr":
            return f"{name} has the attribute {arguments[0]} here, and not in the bundle"
        case "dict_contains" | "set_contains":
            return f"{name} {'lacks' if arguments[0] else 'has'} {arguments[1]!r} here, and not in the bundle"
    return f"{name} is not as in the bundle"


def readable(name: str) -> str:
    """`L['self']._modules['proj'].scale` as its author would write it: `self.proj.scale`."""
    name = re.sub(r"\.(?:_modules|_parameters|_buffers|__dict__)\['([^']+)'\]", r".\1", name)
    name = re.sub(rf"G\['{MADE}\d+'\](?=\[')", "G", name)  # the builtins, or the globals of a function
    name = re.sub(r"\b[LG]\['(?:__import_)?([^']+)'\]", lambda found: found[1].replace("_dot_", "."), name)
    return name.removesuffix(".__code__").removesuffix(".__dict__")
