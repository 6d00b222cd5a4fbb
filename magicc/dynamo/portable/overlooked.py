"""Notice the questions that a trace answers with no guard, and that another process may answer otherwise."""

import contextlib
import copy
import enum
import functools
import importlib.metadata
import importlib.util
import inspect
import os
import types
import weakref
from dataclasses import dataclass, field
from typing import Any

from torch._dynamo import guards as dynamo_guards
from torch._dynamo.source import AttrSource, is_constant_source
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import UserDefinedObjectVariable

from magicc.dynamo.portable.objects import is_fixed

ConstantCall = tuple[Any, tuple[Any, ...], dict[str, Any], Any]

_KEPT_AS = "_magicc_overlooked"
_LACK_GUARDS = (types.ModuleType, types.FunctionType, types.MethodType, functools.partial, enum.Enum)
_READ_THE_ORDER = (iter, list, tuple, zip, enumerate, map, filter)
_IGNORE_THE_ORDER = (any, all, sum, sorted, set, frozenset)
_UNPACK = ("LIST_EXTEND", "UNPACK_SEQUENCE", "UNPACK_EX", "CALL_FUNCTION_EX")
_TAKE_WHOLE = ("DICT_MERGE", "DICT_UPDATE", "GET_ITER", "PRECALL", "CALL")
_ASK_THE_HOST = (importlib.util.find_spec, importlib.metadata.version)


@dataclass
class Overlooked:
    """Of one trace. What Dynamo has a guard for is guarded at once, so that the warming process traces again too."""

    members: list[tuple[Any, str]] = field(default_factory=list)  # a class or enum member, and a name read from it
    traits: list[tuple[Any, str]] = field(default_factory=list)  # a tensor's source, and a name read from it
    sets: list[Any] = field(default_factory=list)  # the sources of those whose order counts
    copied: list[Any] = field(default_factory=list)  # the sources of objects all of whose attributes count
    calls: list[ConstantCall] = field(default_factory=list)
    obstacle: str | None = None


def overlooked_in(output: Any) -> Overlooked:
    """`output` is the trace's `OutputGraph`. A trace that starts again has a new one."""
    found: Overlooked = vars(output).setdefault(_KEPT_AS, Overlooked())
    return found


def forget_overlooked(output: Any) -> None:
    vars(output).pop(_KEPT_AS, None)


def hashes_vary() -> bool:
    """Whether text has another hash in each process."""
    return os.environ.get("PYTHONHASHSEED", "random") in ("random", "")


def note_call(tx: Any, called: Any, args: list[Any]) -> None:
    """Call it once Dynamo has traced the call, and has put its result on the stack."""
    function, found = _function_of(called), overlooked_in(tx.output)
    if _is_among(function, (copy.copy, copy.deepcopy)):
        found.copied += [
            each.source
            for each in args[:1]
            if _is_guardable(each.source) and isinstance(each, UserDefinedObjectVariable)
        ]
    elif is_fixed(tx.f_code.co_filename) or not args:
        return
    elif _is_among(function, (hasattr, getattr)) and args[1].is_python_constant():
        _guard_presence(args[0], name := args[1].as_python_constant())
        note_attribute(tx, args[0], name)
    elif function is vars:
        note_attribute(tx, args[0], "__dict__")
    elif _is_among(function, _READ_THE_ORDER):
        for each in args:
            note_iteration(tx, each)
    elif function is hash and tx.f_code.co_name != "__hash__" and not _is_a(args[0], (int, float)):
        if hashes_vary() or not args[0].is_python_constant():
            found.obstacle = "it takes a hash(), which differs in each process"
        else:
            found.calls.append((hash, (value := args[0].as_python_constant(),), {}, hash(value)))
    elif _is_among(function, _ASK_THE_HOST):
        values = tuple(each.as_python_constant() for each in args)
        found.calls.append((function, values, {}, function(*values)))


def note_iteration(tx: Any, items: Any) -> None:
    if is_fixed(tx.f_code.co_filename) or not (_is_a(items, (set, frozenset)) and _is_guardable(items.source)):
        return
    # As in `any(each in name for each in names)`, where the generator's function lies between the two.
    callers = tx.stack[-3:] if tx.current_instruction.opname == "GET_ITER" else ()
    if not any(_is_among(_function_of(each), _IGNORE_THE_ORDER) for each in callers):
        overlooked_in(tx.output).sets.append(items.source)


def note_absence(tx: Any, called: Any, args: list[Any]) -> None:
    """Call it when a call has raised an `AttributeError`, which the model may catch."""
    if _function_of(called) is getattr and _is_guardable(args[0].source):
        dynamo_guards.install_guard(has_attribute(args[0].source, args[1].as_python_constant()))


def note_attribute(tx: Any, owner: Any, name: str) -> None:
    """Call it once Dynamo has read the attribute, and has put it on the stack."""
    if is_fixed(tx.f_code.co_filename):
        return
    found, source, result = overlooked_in(tx.output), owner.source, tx.stack[-1]
    if tx.next_instruction.opname in _UNPACK:
        note_iteration(tx, result)
    if name == "__dict__" and _is_guardable(source) and isinstance(owner, UserDefinedObjectVariable):
        if (step := tx.next_instruction).opname in _TAKE_WHOLE or step.argval == "copy":
            found.copied.append(source)
        elif not step.opname.startswith(("LOAD_CONST", "LOAD_FAST")):  # those begin a subscript, which has a guard
            _guard_absent_keys(tx, owner)
    elif name in ("is_leaf", "grad_fn") and _is_guardable(source) and owner.is_tensor():
        found.traits.append((source, name))
    elif not name.startswith("__") and _is_a(owner, (type, enum.Enum)):
        is_guarded = result.source is not None and _is_guardable(source)
        if not is_guarded and isinstance(value := getattr(owner, "value", None), type | enum.Enum):
            found.members.append((value, name))


def exists(source: Any) -> bool:
    """Dynamo traces a stand-in for an opaque object, and names the stand-in's parts as if the object had them."""
    frame = InstructionTranslator.current_tx()
    scope = {"G": frame.f_globals, "L": frame.f_locals}
    try:
        source.get_value(scope, dict(dynamo_guards._get_closure_vars()), weakref.WeakKeyDictionary())
    except Exception as error:  # any other is for Dynamo's guard to meet
        return not isinstance(error, AttributeError)
    return True


def has_attribute(source: Any, name: str) -> Any:
    """The guard that an attribute is there, or that it is not."""
    check = dynamo_guards.GuardBuilder.HASATTR
    if "attr" in inspect.signature(check).parameters:
        return source.make_guard(functools.partial(check, attr=name))
    return AttrSource(source, name).make_guard(check)  # 2.11


def _guard_presence(owner: Any, name: str) -> None:
    if owner.source is None:  # an object that the trace made has what its class has
        source = getattr(owner, "cls_source", None)
    else:
        is_torchs = _is_a(owner, (types.ModuleType,)) and is_fixed(vars(owner.value).get("__file__") or "")
        source = owner.source if _is_a(owner, _LACK_GUARDS) and not is_torchs else None
    if _is_guardable(source):
        dynamo_guards.install_guard(has_attribute(source, name))


def _guard_absent_keys(tx: Any, owner: Any) -> None:
    """Dynamo does not say which keys are looked up, so any name that the function has at hand may be one."""
    known = (each for each in tx.symbolic_locals.values() if each.is_realized())
    texts = [each for each in known if _is_a(each, (str,)) and each.is_python_constant()]
    table = object.__getattribute__(owner.value, "__dict__")
    for name in (*tx.f_code.co_consts, *(each.as_python_constant() for each in texts)):
        if type(name) is str and name.isidentifier() and name not in table:
            check = functools.partial(dynamo_guards.GuardBuilder.NOT_PRESENT_IN_GENERIC_DICT, attr=name)
            dynamo_guards.install_guard(owner.source.make_guard(check))


def _function_of(variable: Any) -> Any:
    if not variable.is_realized():  # to realize it would add a guard
        return variable.peek_value()
    variable = variable.realize()
    return next((getattr(variable, name) for name in ("fn", "_fn", "value") if hasattr(variable, name)), None)


def _is_among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is each for each in functions)


def _is_a(variable: Any, kinds: tuple[type, ...]) -> bool:
    with contextlib.suppress(NotImplementedError):
        return issubclass(variable.python_type() if variable.is_realized() else variable.peek_type(), kinds)
    return False


def _is_guardable(source: Any) -> bool:
    return source is not None and not is_constant_source(source) and exists(source)
