"""Save the guards of a trace. Dynamo's own builder runs a second time, on a tree that only takes notes.

A step or a check that has no row in `guards.py` raises `UnportableError`, so a new torch's new kind is never dropped.
"""

import builtins
import collections
import dataclasses
import dis
import functools
import inspect
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import config
from torch._dynamo import guards as dynamo_guards

from magicc.dynamo.portable.guards import (
    CHECKS,
    IMPORTED,
    MADE,
    ROOT,
    STEPS,
    Node,
    SavedGuards,
    readable,
    registered_types,
    secret_digest,
    tensor_trait,
)
from magicc.dynamo.portable.objects import ObjectWriter, UnportableError, is_fixed
from magicc.dynamo.portable.state import ProcessState
from magicc.dynamo.portable.tracing import ConstantCall

# `ProcessState` has what these guard.
_ABOUT_THE_PROCESS = (
    *("GRAD_MODE", "DETERMINISTIC_ALGORITHMS", "GLOBAL_STATE", "TORCH_FUNCTION_STATE", "DEFAULT_DEVICE"),
    *("DUAL_LEVEL", "AUTOGRAD_SAVED_TENSORS_HOOKS", "FX_ANNOTATION", "FSDP_TRAINING_STATE"),
)
_MUST_BE_OFF = ("torch.func transform", "traced saved-tensor hooks", "FX annotation")
_STRICTER = {
    "skip_nnmodule_hook_guards": False,
    "use_lamba_guard_for_object_aliasing": True,
    "log_compilation_metrics": False,
}
# Dynamo's own versions of builtins, which no program runs. To check them, a start would have to import Dynamo.
_POLYFILLS = f"{IMPORTED}torch_dot__dynamo_dot_polyfills"
_DISTRIBUTED = ("torch.distributed", "torch._C._distributed")
_KEYWORDS = ("attr", "key", "index", "global_name")


class _Notes:
    """Stands for a `GuardManager`."""

    def __init__(self, step: str, key: Any, name: str, value: Any, is_ordered: bool = False) -> None:
        self.step, self.key, self.name, self.value, self.is_ordered = step, key, name, value, is_ordered
        self.children: dict[Any, _Notes] = {}
        self.checks: list[tuple[str, tuple[Any, ...]]] = []

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dynamo_guards.DictGuardManager if self.is_ordered else _Notes

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.endswith("_manager"):
            return functools.partial(self._add_child, method.removesuffix("_manager"))
        if method.startswith("add_"):
            return lambda *arguments: self.checks.append((method[4:].removesuffix("_guard"), arguments))
        raise UnportableError(f"this torch builds guards with `{method}`, which magicc does not know")

    def _add_child(self, step: str, source: str, example_value: Any, guard_manager_enum: Any, **rest: Any) -> Any:
        key = next((rest[name] for name in _KEYWORDS if name in rest), source if step == "lambda" else None)
        is_ordered = guard_manager_enum.name == "DICT_GUARD_MANAGER" and isinstance(example_value, dict)
        return self.child(step, key, source, example_value, is_ordered)

    def child(self, step: str, key: Any, name: str, value: Any, is_ordered: bool = False) -> "_Notes":
        place = (
            step,
            key if isinstance(key, str | int | None) else repr(key) if type(key) in (tuple, slice) else id(key),
        )
        return self.children.setdefault(place, _Notes(step, key, name, value, is_ordered))

    def walk(self) -> Iterator["_Notes"]:
        yield self
        for child in list(self.children.values()):
            yield from child.walk()


class GuardRecording:
    """Make it as soon as `when_guarded` calls. `output` is the trace's `OutputGraph`."""

    def __init__(self, code: types.CodeType, output: Any, state: ProcessState, constants: list[ConstantCall]) -> None:
        self.writer = ObjectWriter()
        self.scope: dict[str, Any] = output.global_scope
        self.traced = list(dict.fromkeys([code, *output.tracing_context.traced_code]))
        self.names = {name for each in self.traced if not is_fixed(each.co_filename) for name in each.co_names}
        self._output, self._state, self._constants = output, state, constants
        self._root = _Notes("", None, "", None)
        self._by_id: dict[int, Any] = {}
        self._expressions: list[str] = []
        self._made: dict[str, Any] = {}
        if active := [name for name in _MUST_BE_OFF if state.facts[name]]:
            raise UnportableError(f"it runs under a {active[0]}")
        with torch._C.DisableTorchFunction(), config.patch(_STRICTER):
            self._build(code)
        self._guard_what_dynamo_trusts()

    def is_made(self, name: str) -> bool:
        """Whether Dynamo added this global, and the program did not."""
        is_named = any(name in each.co_names for each in self.traced)
        return name in self._output.global_scope and (name.startswith(IMPORTED) or not is_named)

    def keep_global(self, name: str) -> str:
        """Returns the name that it is saved under. Dynamo's own holds an address or a counter."""
        value = self._output.global_scope[name]
        is_builtins = name == self._output.name_of_builtins_dict_key_in_fglobals
        self._made[name] = "builtins" if is_builtins else self._encoded(name, self.writer.encode, value)
        return self._stable_names().get(name, name)

    def require_equal(self, source: Any, name: str, value: Any) -> None:
        """Add a guard on an attribute of what `source` leads to."""
        owner = self._builder.get_guard_manager_from_source(source)
        owner.child("getattr", name, f"{owner.name}.{name}", value).checks.append(("equals_match", (value,)))

    def save(self, on_gpu: bool, leave_out: tuple[str, ...] = ()) -> SavedGuards:
        """`leave_out` names the frame's variables that the caller checks by itself."""
        root, nodes = self._root, list[Node]()
        indices: dict[int, int] = {}

        def add(notes: _Notes, parent: int, step: str, base: str) -> None:
            key = _lambda_text(notes.name, base) if step == "lambda" else self._key(notes)
            checks = self._encoded(notes.name, self._checks, notes)
            indices[id(notes)] = index = len(nodes)
            nodes.append((parent, step, key, notes.name, checks))
            for child in notes.children.values():
                if child.step not in STEPS:
                    raise UnportableError(f"{readable(child.name)} is reached by `{child.step}`")
                add(child, index, child.step, notes.name)

        # A function's own globals settle which module an import stands for, so the variables come first.
        variables = [each for each in root.children.values() if each.step == "framelocals"]
        for notes in sorted(variables, key=lambda each: sum(1 for _ in each.walk())):
            if notes.key[0] not in leave_out:
                add(notes, ROOT, notes.step, "")
        for notes in root.children.values():
            for each in notes.children.values() if notes.step == "globals_dict" else ():
                if str(each.key).startswith(_POLYFILLS):
                    continue
                if self.is_made(each.key):
                    self.keep_global(each.key)
                add(each, ROOT, "global" if each.step == "dict_getitem" else each.step, "")
            if notes.step in ("lambda", "object"):
                add(notes, ROOT, notes.step, "")
        if root.checks:
            raise UnportableError(f"it has a guard on the process that cannot be saved: {root.checks[0][1][1][0]}")
        expressions = [
            each for each in dict.fromkeys(self._expressions) if not any(f"L[{name!r}]" in each for name in leave_out)
        ]
        for name in list(self._output.global_scope):
            if any(f"G[{name!r}]" in each for each in expressions) and self.is_made(name):
                self.keep_global(name)
        saved = SavedGuards(
            objects=self.writer.saved,
            state=self._state.saved(self._names_of_calls(), on_gpu),
            scope=self.writer.refer(self._output.global_scope),
            made=self._made,
            nodes=nodes,
            distinct=[indices[id(each)] for each in self._distinct if id(each) in indices],
            overlaps=[
                ([indices[id(each)] for each in shared], [indices[id(each)] for each in apart])
                for shared, apart in self._overlaps
            ],
            expressions=expressions,
            sources=[self.writer.refer(scope) for scope in self._unguarded_sources()],
            constants=[self._encoded(each[0].__name__, self.writer.encode, each)[1:] for each in self._constants],
        )
        return _with_names(saved, self._stable_names())

    def _names_of_calls(self) -> set[str]:
        """Those by which the traced code may have asked torch about the process."""
        values = [each.value for each in self._root.walk()]
        names = self.names | {each.__name__ for each in values if type(each) is types.FunctionType}  # under any alias
        names |= {name for each in self.traced if "/torch/distributed/" in each.co_filename for name in each.co_names}
        has_group = any(type(each).__module__.startswith(_DISTRIBUTED) for each in values)
        return names | ({"get_rank"} if has_group and "rank" in names else set())

    def _stable_names(self) -> dict[str, str]:
        counted = [name for name in self._made if not name.startswith(IMPORTED)]
        return {name: f"{MADE}{at}" for at, name in enumerate(counted)}

    def _build(self, code: types.CodeType) -> None:
        output = self._output

        def id_ref(value: Any, _: str) -> int:
            self._by_id[id(value)] = value
            return id(value)

        def add_expressions(parts: list[str], _: Any, closure_vars: Any = None, **__: Any) -> None:
            if closure_vars and "___check_order" in closure_vars:
                raise UnportableError("it depends on the addresses of an OrderedDict's keys")
            self._expressions += parts

        self._builder = builder = dynamo_guards.GuardBuilder(
            code,
            id_ref,
            lambda source: source.name,
            lambda _: None,
            output.local_scope,
            output.global_scope,
            types.SimpleNamespace(root=self._root, diff_guard_sources=set()),
            types.SimpleNamespace(output_graph=output),
        )
        builder.add_python_lambda_leaf_guard_to_root = add_expressions
        for guard in sorted(output.guards, key=torch._guards.Guard.sort_key):
            if guard.create_fn_name() == "SHAPE_ENV":  # the sizes are frozen by now
                self._expressions += guard.code_list or []
            elif guard.create_fn_name() not in _ABOUT_THE_PROCESS:
                fresh = dataclasses.replace(guard, guard_types=None, code_list=None, obj_weakref=None)
                fresh.guarded_class_weakref = None
                guard.create_fn(builder, fresh)
        self._expressions += [text for text, _ in builder.object_aliasing_guard_codes]
        self._distinct = builder.no_tensor_aliasing_guard_managers
        self._overlaps: list[tuple[list[_Notes], list[_Notes]]] = []
        for guard in output.aotautograd_guards:
            if isinstance(guard, torch._guards.DuplicateInputs):
                self._expressions.append(f"{guard.input_source_a.name} is {guard.input_source_b.name}")
            else:
                shared, apart = guard.overlapping_sources, guard.non_overlapping_sources
                reach = builder.get_guard_manager_from_source
                self._overlaps.append(([*map(reach, shared)], [*map(reach, apart)]))

    def _guard_what_dynamo_trusts(self) -> None:
        """Within a process, Dynamo trusts a class to keep its methods, and constants, and a function its globals."""
        traced = set(self.traced)
        methods: dict[type, list[str]] = {}
        if not is_fixed(self.traced[0].co_filename):
            self._guard_builtins(self.traced[0], self._output.global_scope)
        for notes in list(self._root.walk()):
            is_class = isinstance(notes.value, type)
            if not any(kind in ("type_match", "id_match") for kind, _ in notes.checks):
                continue
            cls = notes.value if is_class else type(notes.value)
            if cls not in methods:
                methods[cls] = self._guard_methods(cls, traced)
            if is_class:
                self._guard_class_constants(cls)
            own = None if is_class or notes.is_ordered else _instance_dict(notes.value)
            for name in methods[cls] if own is not None else ():
                if name not in own and not name.startswith("__"):  # type: ignore[operator]
                    table = notes.child("get_generic_dict", None, f"{notes.name}.__dict__", own)
                    table.checks.append(("dict_contains", (False, name, None, None)))
        for notes in list(self._root.walk()):
            # `move_to_end` leaves the order that torch's guard reads as it was.
            if isinstance(notes.value, collections.OrderedDict) and notes.is_ordered and len(notes.value) > 1:
                if not all(map(_is_constant, notes.value)):
                    raise UnportableError(f"the order of {readable(notes.name)} cannot be checked again")
                self._expressions.append(f"list({notes.name}) == {list(notes.value)!r}")
            function = notes.value.__func__ if type(notes.value) is types.MethodType else notes.value
            if type(function) is types.FunctionType and function.__code__ in traced:
                self._guard_function(notes, function)

    def _guard_methods(self, cls: type, traced: set[types.CodeType]) -> list[str]:
        """Guard the methods that were traced, on the class and on the base that has each. Returns their names."""
        names = []
        for base in cls.__mro__:
            for name, member in vars(base).items():
                function = member.fget if isinstance(member, property) else _unbound(member)
                if type(function) is not types.FunctionType or function.__code__ not in traced:
                    continue
                for owner in dict.fromkeys([base, cls] if inspect.getattr_static(cls, name) is member else [base]):
                    place = self._root.child("object", owner, owner.__qualname__, owner)
                    place = place.child("getattr", name, f"{owner.__qualname__}.{name}", getattr(owner, name))
                    if isinstance(member, property):
                        place.child("getattr", "fget", place.name, function)
                if not isinstance(member, property) and not is_fixed(function.__code__.co_filename):
                    names.append(name)
        return list(dict.fromkeys(names))

    def _guard_class_constants(self, cls: type) -> None:
        """2.11 builds in a list or set of constants that is read from a class."""
        for name in sorted(self.names.intersection(dir(cls))):
            value = inspect.getattr_static(cls, name, None)
            if type(value) in (list, set, tuple) and _is_constant(value) and not name.startswith("__"):
                owner = self._root.child("object", cls, cls.__qualname__, cls)
                owner.child("getattr", name, f"{cls.__qualname__}.{name}", value).checks[:] = [
                    ("equals_match", (value,))
                ]

    def _guard_function(self, notes: _Notes, function: types.FunctionType) -> None:
        code = notes.child("code", None, f"{notes.name}.__code__", function.__code__)
        self._by_id[id(function.__code__)] = function.__code__
        code.checks[:] = [("id_match", (id(function.__code__),))]
        if is_fixed(function.__code__.co_filename):
            return
        if "__builtins__" in function.__globals__:
            self._by_id[id(function.__globals__)] = function.__globals__
            scope = notes.child("getattr", "__globals__", f"the module of {notes.name}", function.__globals__)
            scope.checks[:] = [("id_match", (id(function.__globals__),))]
            self._guard_builtins(function.__code__, function.__globals__)

    def _guard_builtins(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        """No global may come to hide a builtin that the code uses."""
        for name in loaded_globals(code):
            if name not in scope and hasattr(builtins, name):
                module = self._root.child("object", scope, f"the module {scope.get('__name__')}", scope)
                module.checks.append(("dict_contains", (False, name, None, None)))

    def _unguarded_sources(self) -> list[dict[str, Any]]:
        guarded = [each.value for each in self._root.walk() if type(each.value) is types.CodeType]
        covered = {inner for code in [self.traced[0], *guarded] for inner in _nested(code)}
        scopes = {}
        for code in self.traced:
            if code not in covered and not is_fixed(code.co_filename):
                if (module := inspect.getmodule(code)) is None:
                    raise UnportableError(f"{code.co_qualname} has neither a guard nor a source file")
                scopes[module.__name__] = vars(module)
        return list(scopes.values())

    def _key(self, notes: _Notes) -> Any:
        return self._encoded(notes.name, self.writer.encode, notes.key)

    def _checks(self, notes: _Notes) -> list[list[Any]]:
        checks = [self._check(notes, kind, *arguments) for kind, arguments in notes.checks]
        if notes.is_ordered:  # torch takes its type and length from the example
            checks[:0] = [["type_match", self.writer.refer(type(notes.value))], ["ordered", dict.__len__(notes.value)]]
        return [each for at, each in enumerate(checks) if each not in checks[:at]]

    def _check(self, notes: _Notes, kind: str, *arguments: Any) -> list[Any]:
        encode = self.writer.encode
        match kind:
            case "id_match" | "type_match":
                value = self._by_id[arguments[0]]
                is_table = type(value) in (list, set, dict) and "__builtins__" not in value
                return [kind, self.writer.refer(value) if is_table else encode(value)]
            case "equals_match" if "environ" in notes.name and isinstance(arguments[0], str | bytes):
                return ["secret", secret_digest(arguments[0])]
            case "equals_match":
                return [kind, encode(arguments[0])]
            case "tensor_match":
                tensor, sizes, strides, _, _, _, cls, keys, *is_any_device = arguments
                if tensor.layout != torch.strided or tensor.is_nested:
                    raise UnportableError("it is not a dense tensor")
                if any(is_any_device):
                    raise UnportableError("it was compiled on one rank for all")
                traits = {name: tensor_trait(tensor, name, None) for name in ("dtype", "device", "requires_grad")}
                traits |= {"shape": sizes, "stride": strides, "dispatch keys": self._state.dispatch_keys(keys)}
                return [kind, encode(cls), traits, *is_any_device]
            case "dict_version" if arguments[0] is torch.utils._pytree.SUPPORTED_NODES:
                return [kind, encode(registered_types(arguments[0]))]
            case "mapping_keys":
                return [kind, encode(list(arguments[0].keys()))]
            case "ordered_dict_order":
                return ["mapping_keys", encode(list(notes.value.keys()))] if not notes.is_ordered else ["not_none"]
            case "tuple_iterator_length":
                return [kind, arguments[0]]
            case "range_iterator_match":
                return [kind, *arguments[:3]]
            case _ if kind in CHECKS:
                return [kind, *map(encode, arguments[:-2])]  # the last two are for torch's messages
        what = arguments[0].__qualname__.split(".")[-3:][0] if kind == "lambda" else kind
        raise UnportableError(f"torch checks it with {what}, which cannot be saved")

    @staticmethod
    def _encoded(name: str, encode: Callable[[Any], Any], value: Any) -> Any:
        try:
            return encode(value)
        except UnportableError as error:
            raise UnportableError(f"the guard on {readable(name)} cannot be checked again: {error}") from None


def _with_names(saved: SavedGuards, names: dict[str, str]) -> SavedGuards:
    def renamed(text: str) -> str:
        return re.sub(r"\bG\['([^']+)'\]", lambda found: f"G[{names.get(found[1], found[1])!r}]", text)

    saved["made"] = {names.get(name, name): value for name, value in saved["made"].items()}
    saved["expressions"] = [*map(renamed, saved["expressions"])]
    saved["nodes"] = [
        (parent, step, names.get(key, key) if step.startswith("global") else key, renamed(name), checks)
        for parent, step, key, name, checks in saved["nodes"]
    ]
    return saved


def loaded_globals(code: types.CodeType) -> list[str]:
    steps = (step for each in _nested(code) for step in dis.get_instructions(each))
    return list(dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")))


def _unbound(member: Any) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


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


def _lambda_text(name: str, base: str) -> str:
    """Dynamo's name for a value is an expression over its name for the parent."""
    if base and base not in name:
        raise UnportableError(f"{readable(name)} is reached by a function that cannot be saved")
    return f"lambda x: {name.replace(base, 'x') if base else name}"
