"""Tell cheaply whether guards that held for a set of objects still do. Nothing here imports Dynamo.

torch's C++ guard tree imports Dynamo when it is built, which would cost a native start more than all the rest. For one
model there is no need of a tree: each step must still lead to the same object, and each object that can change must
give the same answers. Both are loops in C.
"""

import operator
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from magicc.dynamo.modules import layout_check
from magicc.dynamo.portable.guards import CHECKS, ROOT, STEPS, Match, conjunction, make_function

_IMMUTABLE = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, types.CodeType)
_ATTRIBUTES = {
    "type_mro": "__mro__",
    "code": "__code__",
    "closure": "__closure__",
    "func_defaults": "__defaults__",
    "func_kwdefaults": "__kwdefaults__",
}
# These follow from the object's identity, or matter only to a trace.
_SETTLED = ("true_match", "false_match", "none_match", "not_none", "id_match", "float_is_nan", "secret", "tensor_match")
_MARKS = ("dynamic_indices", "dimension_marking")
_Question = tuple[Callable[..., Any], tuple[Any, ...]]


class Snapshot:
    def __init__(self, match: Match) -> None:
        self._same: dict[tuple[Any, ...], _Question] = {}  # whose answer is the same object
        self._equal: dict[tuple[Any, ...], _Question] = {}
        self._is_stable: list[bool] = []
        tensors = []
        for index, (parent, step, _, _, checks) in enumerate(match.saved["nodes"]):
            value = match.values[index]
            is_stable = self._watch_step(match, parent, step, match.keys[index], value)
            self._is_stable.append(is_stable)
            if not is_stable:  # it is made anew at each access, as a property's result may be
                self._ask(self._equal, _passes, match, index)
            for kind, *arguments in checks if is_stable else ():
                if kind == "tensor_match":
                    tensors.append(value)
                else:
                    self._watch_check(match, index, kind, arguments)
        if expressions := match.saved["expressions"]:
            scope = match.globals.as_dict()
            self._ask(self._equal, make_function(conjunction(expressions), scope), match.variables)
        self._by_identity, self._by_value = _in_columns(self._same), _in_columns(self._equal)
        self._tensors, self._have_same_layout = tensors, layout_check(tensors)

    def is_current(self) -> bool:
        try:
            for function, columns, answers in self._by_identity:
                if not all(map(operator.is_, map(function, *columns), answers)):
                    return False
            for function, columns, answers in self._by_value:
                if list(map(function, *columns)) != answers:
                    return False
        except Exception:  # something is gone
            return False
        return self._have_same_layout(*self._tensors)

    def _watch_step(self, match: Match, parent: int, step: str, key: Any, value: Any) -> bool:
        """Returns whether watching this value says all about the node. If not, it is reached again at each call."""
        owner = None if parent == ROOT else match.values[parent]
        if parent != ROOT and not self._is_stable[parent]:
            stable = False
        elif step in ("framelocals", "object") or (step == "global" and key in match.saved["made"]):
            stable = True
        elif step in ("get_key", "get_value"):
            self._ask(self._equal, _keys, owner)
            if step == "get_value":
                self._ask(self._same, dict.__getitem__, owner, STEPS["get_key"](owner, key))
            stable = True
        else:
            function, arguments = _question(match, parent, step, key)
            again = function(*arguments)
            is_view = type(value) is types.MappingProxyType and isinstance(owner, type)
            if again is value:
                self._ask(self._same, function, *arguments)
            elif type(value) is types.MethodType and again == value:
                self._ask(self._equal, function, *arguments)
            stable = again is value or is_view or (type(value) is types.MethodType and again == value)
        return stable

    def _watch_check(self, match: Match, index: int, kind: str, arguments: list[Any]) -> None:
        value = match.values[index]
        if kind in _SETTLED or kind in _MARKS or type(value) in _IMMUTABLE:
            return
        if kind == "type_match":
            if type(value) not in (dict, list, tuple, set):
                self._ask(self._same, type, value)
        elif kind in ("length_check", "dict_length_check", "ordered"):
            self._ask(self._equal, len, value)
        elif kind == "no_hasattr":
            if not arguments[0].startswith("_dynamo_"):
                self._ask(self._same, hasattr, value, arguments[0])
        elif kind in ("dict_contains", "set_contains") and type(value) in (dict, set):
            self._ask(self._same, operator.contains, value, match.objects.decode(arguments[1]))
        elif kind == "equals_match":
            self._ask(self._equal, match.objects.matches, arguments[0], value)
        elif kind == "dict_version":
            self._ask(self._equal, len, value)
        else:
            self._ask(self._equal, CHECKS[kind], value, *map(match.objects.decode, arguments))

    @staticmethod
    def _ask(questions: dict[tuple[Any, ...], _Question], function: Callable[..., Any], *arguments: Any) -> None:
        identity = (function, *(each if type(each) is str else id(each) for each in arguments))
        questions[identity] = function, arguments


def _question(match: Match, parent: int, step: str, key: Any) -> _Question:
    """A step as a call, of a built-in function where one will do."""
    if parent == ROOT:
        return (operator.getitem, (match.globals, key)) if step == "global" else (match.reach, (parent, step, key))
    owner = match.values[parent]
    if step == "dict_getitem" and type(owner) in (dict, types.MappingProxyType):
        return operator.getitem, (owner, key)
    if step in _ATTRIBUTES:
        return getattr, (owner, _ATTRIBUTES[step])
    if step == "get_generic_dict":
        return object.__getattribute__, (owner, "__dict__")
    return (type, (owner,)) if step == "type" else (STEPS[step], (owner, key))


def _keys(table: dict[Any, Any]) -> list[Any]:
    return [*dict.keys(table)]


def _passes(match: Match, index: int) -> None:
    *_, name, checks = match.saved["nodes"][index]
    value = _reach_again(match, index)
    for check in checks:
        match.check(name, value, *check)


def _reach_again(match: Match, index: int) -> Any:
    parent, step, *_ = match.saved["nodes"][index]
    if parent == ROOT:
        return match.reach(parent, step, match.keys[index])
    return STEPS[step](_reach_again(match, parent), match.keys[index])


def _in_columns(questions: dict[tuple[Any, ...], _Question]) -> list[tuple[Any, list[Any], list[Any]]]:
    rows = defaultdict(list)
    for function, arguments in questions.values():
        rows[function, len(arguments)].append(arguments)
    columns = {function: list(zip(*each, strict=True)) for function, each in rows.items()}
    return [(function, each, list(map(function, *each))) for (function, _), each in columns.items()]
