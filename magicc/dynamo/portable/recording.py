"""Save the guards of a trace. Dynamo's own builder runs a second time, on a tree that only takes notes.

A step or a check that has no row in `guards.py` raises `UnportableError`, so a new torch's new kind is never dropped.
"""

import collections
import dataclasses
import inspect
import json
import re
import types
from collections.abc import Callable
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
from magicc.dynamo.portable.notes import Notes
from magicc.dynamo.portable.objects import ObjectWriter, UnportableError, is_fixed
from magicc.dynamo.portable.overlooked import ConstantCall, Overlooked, hashes_vary, overlooked_in
from magicc.dynamo.portable.state import ProcessState
from magicc.dynamo.portable.trusted import Trusted, nested_code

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
_NOT_APART = (torch.Tensor, type, tuple, str, int)
_DISTRIBUTED = ("torch.distributed", "torch._C._distributed")


class GuardRecording:
    """Make it as soon as `when_guarded` calls. `output` is the trace's `OutputGraph`."""

    def __init__(self, code: types.CodeType, output: Any, state: ProcessState, constants: list[ConstantCall]) -> None:
        self.writer = ObjectWriter()
        self.scope: dict[str, Any] = output.global_scope
        self.traced = list(dict.fromkeys([code, *output.tracing_context.traced_code]))
        self.names = {name for each in self.traced if not is_fixed(each.co_filename) for name in each.co_names}
        # A function that the trace only defines runs later, on the program's own globals.
        self._written_names = {name for each in self.traced for inner in nested_code(each) for name in inner.co_names}
        overlooked = overlooked_in(output)
        self._output, self._state = output, state
        self._constants = [*constants, *{each[:2]: each for each in overlooked.calls}.values()]
        self._root = Notes("", None, "", None)
        self._by_id: dict[int, Any] = {}
        self._expressions: list[str] = []
        self._made: dict[str, Any] = {}
        if active := [name for name in _MUST_BE_OFF if state.facts[name]]:
            raise UnportableError(f"it runs under a {active[0]}")
        if overlooked.obstacle:
            raise UnportableError(overlooked.obstacle)
        with torch._C.DisableTorchFunction(), config.patch(_STRICTER):
            self._build(code)
            self._guard_overlooked(overlooked)
        trusted = Trusted(self._root, self._by_id, set(self.traced), self.names)
        trusted.guard(code, output.global_scope)
        for owner, name in overlooked.members:
            trusted.guard_member(owner, name)
        self._expressions += trusted.expressions

    def is_made(self, name: str) -> bool:
        """Whether Dynamo added this global, and the program did not."""
        return name in self._output.global_scope and (name.startswith(IMPORTED) or name not in self._written_names)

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
        apart: dict[int, int] = {}  # Dynamo guards that what was one object is one, but not that two are two

        def add(notes: Notes, parent: int, step: str, base: str) -> None:
            key = _lambda_text(notes.name, base) if step == "lambda" else self._key(notes)
            checks = self._encoded(notes.name, self._checks, notes)
            indices[id(notes)] = index = len(nodes)
            nodes.append((parent, step, key, notes.name, checks))
            if _can_change(notes.value, checks):
                apart.setdefault(id(notes.value), index)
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
            apart=[*apart.values()],
            overlaps=[
                ([indices[id(each)] for each in shared], [indices[id(each)] for each in apart])
                for shared, apart in self._overlaps
            ],
            expressions=expressions,
            sources=[self.writer.refer(scope) for scope in self._unguarded_sources()],
            constants=[self._encoded(each[0].__name__, self.writer.encode, each)[1:] for each in self._constants],
        )
        self.require_no_address(saved := _with_names(saved, self._stable_names()))
        return saved

    def require_no_address(self, saved: Any) -> None:
        """A trace takes `id(x)` for a constant. It may compare two of those, but another process has other ones."""
        names = {id(each.value): each.name for each in self._root.walk() if each.name}
        for number in map(int, re.findall(r"\b\d{6,}\b", json.dumps(saved))):
            if number in names:
                raise UnportableError(f"it keeps or looks up the id() of {readable(names[number])}")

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
        self._overlaps: list[tuple[list[Notes], list[Notes]]] = []
        for guard in output.aotautograd_guards:
            if isinstance(guard, torch._guards.DuplicateInputs):
                self._expressions.append(f"{guard.input_source_a.name} is {guard.input_source_b.name}")
            else:
                shared, apart = guard.overlapping_sources, guard.non_overlapping_sources
                reach = builder.get_guard_manager_from_source
                self._overlaps.append(([*map(reach, shared)], [*map(reach, apart)]))

    def _guard_overlooked(self, overlooked: Overlooked) -> None:
        for source, name in overlooked.traits:
            self.require_equal(source, name, getattr(self._builder.get(source), name))
        for source in overlooked.sets:
            items = list(self._builder.get(source))
            if len(items) < 2 or not all(type(each) in (int, float, str, bytes) for each in items):
                continue  # Dynamo guards any other item in its place
            if hashes_vary() and any(isinstance(each, str | bytes) for each in items):
                name = readable(source.name)
                raise UnportableError(f"it goes through the set {name}, whose order differs in each process")
            self._expressions.append(f"list({source.name}) == {items!r}")
        for source in overlooked.copied:
            if hasattr(value := self._builder.get(source), "__dict__"):
                self._expressions.append(f"list({source.name}.__dict__) == {list(vars(value))!r}")

    def _unguarded_sources(self) -> list[dict[str, Any]]:
        guarded = [each.value for each in self._root.walk() if type(each.value) is types.CodeType]
        covered = {inner for code in [self.traced[0], *guarded] for inner in nested_code(code)}
        scopes = {}
        for code in self.traced:
            if code not in covered and not is_fixed(code.co_filename):
                if (module := inspect.getmodule(code)) is None:
                    raise UnportableError(f"{code.co_qualname} has neither a guard nor a source file")
                scopes[module.__name__] = vars(module)
        return list(scopes.values())

    def _key(self, notes: Notes) -> Any:
        return self._encoded(notes.name, self.writer.encode, notes.key)

    def _checks(self, notes: Notes) -> list[list[Any]]:
        checks = [self._check(notes, kind, *arguments) for kind, arguments in notes.checks]
        if notes.is_ordered:  # torch takes its type and length from the example
            checks[:0] = [["type_match", self.writer.refer(type(notes.value))], ["ordered", dict.__len__(notes.value)]]
        return [each for at, each in enumerate(checks) if each not in checks[:at]]

    def _check(self, notes: Notes, kind: str, *arguments: Any) -> list[Any]:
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


def _can_change(value: Any, checks: list[list[Any]]) -> bool:
    """Whether a trace may have written to the value, or asked whether it is another."""
    kind = type(value)
    if kind is types.CellType:
        return True
    has_attributes = bool(kind.__dictoffset__ or getattr(kind, "__slots__", ()))
    is_mutable = kind in (list, dict, set, collections.deque) or (has_attributes and not issubclass(kind, _NOT_APART))
    return is_mutable and any(each[0] in ("type_match", "length_check", "dict_length_check") for each in checks)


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


def _lambda_text(name: str, base: str) -> str:
    """Dynamo's name for a value is an expression over its name for the parent."""
    if base and base not in name:
        raise UnportableError(f"{readable(name)} is reached by a function that cannot be saved")
    return f"lambda x: {name.replace(base, 'x') if base else name}"
