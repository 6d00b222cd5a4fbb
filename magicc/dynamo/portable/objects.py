"""Python values as JSON, and objects by what they stand for.

Dynamo guards a function, class or enum member by its address, which means nothing in another process. Here each such
object is saved as facts (a name, a digest of its source) and parts (its bases, its closure). A live object matches if
its facts and parts do, and the pairing is one to one: what was one object must be one, and what were two must be two.
"""

import base64
import contextvars
import dataclasses
import enum
import functools
import hashlib
import inspect
import logging
import marshal
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, TypedDict

import torch

_TORCH = f"{Path(torch.__file__).parent}/"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, set, frozenset, torch.Size)}
_NAMED_IN_TORCH = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme)
_BUILT_IN = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodWrapperType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
_OPERATORS = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)
_TABLES_OF_A_MODULE = [name for name, each in vars(torch.nn.Module()).items() if isinstance(each, dict | set)]
_RESUMING = "torch._dynamo.resume_execution"
_CACHED_FUNCTION = type(functools.cache(len))


class UnportableError(Exception):
    """Another process could not check this again. The message says why."""


class MismatchError(Exception):
    """What was saved does not hold here. The message says what differs."""


class SavedObject(TypedDict):
    facts: list[Any]  # the first is its kind and the second its name
    parts: list[Any]
    home: list[str] | None  # a module's name and the attributes that lead to it, if any do


class ObjectWriter:
    def __init__(self) -> None:
        self.saved: list[SavedObject] = []
        self._indices: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its id is not used again

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if split := _split(value):
            return [split[0], *map(self.encode, split[1])]
        return self.refer(value)

    def refer(self, value: Any) -> list[Any]:
        """The value by its identity, even if it could be spelled out."""
        if id(value) not in self._indices:
            facts, parts = _describe(value)
            self._indices[id(value)] = len(self.saved), value
            self.saved.append(saved := SavedObject(facts=facts, parts=[], home=_home(value)))
            saved["parts"] = [self.encode(part) for part in parts]
        return ["object", self._indices[id(value)][0]]

    def encode_code(self, code: types.CodeType) -> list[Any]:
        """All of the code, to be made again. Dynamo puts objects among its constants that marshal refuses."""
        constants = [
            self.encode_code(each) if isinstance(each, types.CodeType) else self.encode(each) for each in code.co_consts
        ]
        # Version 2 has no back references, which depend on reference counts.
        bare = marshal.dumps(code.replace(co_consts=(), co_filename=""), 2)
        return ["code", base64.b64encode(bare).decode(), *constants]


class ObjectMatcher:
    """Pairs saved objects with live ones."""

    def __init__(self, saved: list[SavedObject]) -> None:
        self._saved = saved
        self._live: dict[int, Any] = {}
        self._indices: dict[int, int] = {}

    def matches(self, encoded: Any, value: Any) -> bool:
        if type(encoded) is not list:
            return type(value) is type(encoded) and value == encoded
        if encoded[0] == "object":
            return self._pairs(encoded[1], value)
        split = _split(value)
        return split is not None and split[0] == encoded[0] and self._all_match(encoded[1:], split[1])

    def decode(self, encoded: Any, file: str = "") -> Any:
        """The value again, with any code said to be from `file`."""
        if type(encoded) is not list:
            return encoded
        if encoded[0] == "object":
            return self._find(encoded[1])
        items = [self.decode(item, file) for item in encoded[1:]]
        if encoded[0] == "code":
            return marshal.loads(base64.b64decode(items[0])).replace(co_consts=tuple(items[1:]), co_filename=file)
        return _join(encoded[0], items)

    def live(self) -> list[Any]:
        return list(self._live.values())

    def format(self, encoded: Any) -> str:
        if type(encoded) is list and encoded[0] == "object":
            return str(self._saved[encoded[1]]["facts"][1])
        try:
            return format_value(self.decode(encoded))
        except MismatchError:
            return f"another {encoded[0]}"

    def _all_match(self, encoded: list[Any], values: list[Any]) -> bool:
        return len(encoded) == len(values) and all(map(self.matches, encoded, values))

    def _pairs(self, index: int, value: Any) -> bool:
        if index in self._live or id(value) in self._indices:
            return self._indices.get(id(value)) == index
        try:
            facts, parts = _describe(value)
        except UnportableError:
            return False
        if facts != self._saved[index]["facts"]:
            return False
        known = len(self._live)
        self._live[index], self._indices[id(value)] = value, index
        if self._all_match(self._saved[index]["parts"], parts):
            return True
        while len(self._live) > known:
            del self._indices[id(self._live.popitem()[1])]
        return False

    def _find(self, index: int) -> Any:
        if index in self._live or any(self._pairs(index, each) for each in self._candidates(self._saved[index])):
            return self._live[index]
        kind, name, *_ = self._saved[index]["facts"]
        raise MismatchError(f"the {kind} {name} is not the one in the bundle")

    def _paired_modules(self, name: str) -> list[Any]:
        """To import a module that runs under another name here, such as `__main__`, would run it a second time."""
        known = ((self._saved[index], scope) for index, scope in self._live.items())
        return [
            _module_of(scope)
            for saved, scope in known
            if saved["facts"][0] == "namespace" and (saved["home"] or [""])[0] == name
        ]

    def _candidates(self, saved: SavedObject) -> Iterator[Any]:
        kind = saved["facts"][0]
        if kind == "module" and saved["parts"] and (scope := self._live.get(saved["parts"][0][1])) is not None:
            yield _module_of(scope)
        elif home := saved["home"]:
            for found in self._paired_modules(home[0]) or _modules_like(home[0], home[1]):
                for name in home[2:]:
                    found = getattr(found, name, None)
                yield vars(found) if kind == "namespace" else found
                # Dynamo looks through a decorator such as `lru_cache`, whose result took the function's name.
                while isinstance(found, types.FunctionType | _CACHED_FUNCTION) and hasattr(found, "__wrapped__"):
                    yield (found := found.__wrapped__)


def is_fixed(file: str) -> bool:
    """Whether the versions of torch and Python settle what is in the file."""
    is_standard = file.startswith((_STANDARD_LIBRARY, "<frozen ")) and "-packages/" not in file
    return is_standard or file.startswith(_TORCH)


@functools.cache
def code_digest(code: types.CodeType) -> str:
    """Of what the code does, wherever it stands."""
    names = (code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & 0x3FF)
    content = (code.co_code, code.co_exceptiontable, names, shape, [_format_constant(each) for each in code.co_consts])
    return hashlib.sha256(repr(content).encode()).hexdigest()[:32]


def format_value(value: Any) -> str:
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType | types.ModuleType):
        return str(getattr(value, "__qualname__", value.__name__))
    if isinstance(value, types.CodeType):
        return value.co_qualname
    if value is None or isinstance(value, int | str | enum.Enum) or _split(value):
        return text if len(text := repr(value)) <= 80 else f"{text[:77]}..."
    return f"a {type(value).__name__}"


def _format_constant(value: Any) -> str:
    if isinstance(value, types.CodeType):
        return code_digest(value)
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)


def _split(value: Any) -> tuple[str, list[Any]] | None:
    """The kind and items of a value that is compared by them."""
    kind = type(value)
    if kind in (set, frozenset):
        return kind.__name__, sorted(value, key=format_value)
    if kind in (tuple, list, torch.Size):
        return kind.__name__, list(value)
    if kind is dict and "__builtins__" not in value:
        return "dict", [each for pair in value.items() for each in pair]
    if kind in (float, bytes):
        return kind.__name__, [value.hex()]
    if kind is complex:
        return "complex", [value.real, value.imag]
    if kind in (slice, range):
        return kind.__name__, [value.start, value.stop, value.step]
    if kind is torch.device:
        return "device", [str(value)]
    if kind in _NAMED_IN_TORCH:
        return "torch", [str(value).removeprefix("torch.")]
    if kind is torch._C.DispatchKeySet:
        return "dispatch keys", [value.raw_repr()]
    if kind is weakref.ref:
        return "weakref", [value()]
    if kind.__name__ == "ReenterWith" and kind.__module__ == _RESUMING:
        return "reenter", [value.stack_index, value.target_values]
    if kind.__module__ == "numpy" and isinstance(value, sys.modules["numpy"].generic):
        return "numpy", [kind.__name__, value.item()]
    return ("ellipsis", []) if value is ... else None


def _join(kind: str, items: list[Any]) -> Any:
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](items)
    makers: dict[str, Any] = {
        "dict": lambda *flat: dict(zip(flat[::2], flat[1::2], strict=True)),
        "float": float.fromhex,
        "bytes": bytes.fromhex,
        "complex": complex,
        "slice": slice,
        "range": range,
        "device": torch.device,
        "torch": functools.partial(getattr, torch),
        "dispatch keys": torch._C.DispatchKeySet.from_raw_repr,
        "weakref": weakref.ref,
        "numpy": lambda name, number: getattr(import_module("numpy"), name)(number),
        "reenter": lambda *fields: import_module(_RESUMING).ReenterWith(*fields),
        "ellipsis": lambda: ...,
    }
    return makers[kind](*items)


def _describe(value: Any) -> tuple[list[Any], list[Any]]:
    """An object's facts and parts: all that a trace could have taken for granted, given its address."""
    kind = type(value)
    if issubclass(kind, type):
        return _describe_class(value)
    if kind is types.CodeType:
        return ["code", value.co_qualname, code_digest(value)], []
    if kind is types.FunctionType:
        return _describe_function(value)
    if issubclass(kind, types.ModuleType):
        scope = vars(value)
        if "__builtins__" in scope and "__file__" in scope:
            return ["module", _source(scope)[0]], [scope]
        return ["module", value.__name__], []
    if kind is dict and "__builtins__" in value:
        return ["namespace", *_source(value)], []
    if issubclass(kind, _BUILT_IN):
        owner = getattr(value, "__self__", None)
        parts = [owner] if isinstance(owner, type) or _is_instance(owner) else []
        return ["builtin", value.__qualname__, getattr(value, "__module__", None)], parts
    if issubclass(kind, _OPERATORS):
        return ["operator", str(value)], []
    if issubclass(kind, enum.Enum):
        state = {name: each for name, each in vars(value).items() if not name.startswith("_")}
        return ["enum member", f"{kind.__qualname__}.{value.name}"], [kind, value.value, state]
    if issubclass(kind, torch.Tensor):
        if value.layout != torch.strided or value.is_nested or kind not in (torch.Tensor, torch.nn.Parameter):
            raise _unknown(kind)
        layout = [str(value.dtype), str(value.device), list(value.shape), list(value.stride()), value.requires_grad]
        return ["tensor", f"a {kind.__name__}", *layout], []
    if issubclass(kind, torch.optim.Optimizer):  # Dynamo guards its groups and state by themselves
        return ["optimizer", kind.__qualname__], [kind]
    if issubclass(kind, logging.Logger) or kind is contextvars.ContextVar:
        return [kind.__name__, value.name], []
    if kind is ModuleSpec:  # it says that a package is installed, wherever that is
        return ["module spec", value.name], []
    if kind.__name__ == "ProcessGroup" and kind.__module__.startswith("torch."):
        return ["process group", value.group_name, value.size(), value.rank()], []
    if kind.__module__ == "typing" or kind in (types.GenericAlias, types.UnionType):
        return ["annotation", repr(value)], []
    if wrapped := _wrapped(value):
        return ["wrapper", f"a {kind.__name__}"], wrapped
    if kind.__module__.startswith("triton.") and kind.__name__ == "JITFunction":
        return ["Triton kernel", value.__name__, value.cache_key], []  # its source, with all that it calls and reads
    if kind.__module__.startswith("triton.") and kind.__name__ == "Autotuner" and not value.early_config_prune:
        return ["Triton kernel", value.base_fn.__name__, [*map(str, value.configs)], [*value.keys]], [value.fn]
    if kind.__module__ == "torch._library.custom_ops":  # its code counts where a graph calls it
        return ["custom op", value._qualname], []
    if not all(map(_is_written_in_python, kind.__mro__[:-1])):
        raise _unknown(kind)
    slots = [name for base in kind.__mro__ for name, each in vars(base).items() if _is_slot(each)]
    state = {name: getattr(value, name, ...) for name in slots} | getattr(value, "__dict__", {})
    # A module without weights, layers or hooks is only a function.
    if issubclass(kind, torch.nn.Module) and any(state.pop(name, None) for name in _TABLES_OF_A_MODULE):
        raise _unknown(kind)
    return ["object", f"a {kind.__name__}"], [kind, state]


def _unknown(kind: type) -> UnportableError:
    return UnportableError(f"a {kind.__module__}.{kind.__name__} is known only by its address")


def _describe_class(cls: type) -> tuple[list[Any], list[Any]]:
    members = vars(cls)
    methods = (inspect.unwrap(each) for each in members.values() if type(each) is types.FunctionType)
    scopes = (getattr(each, "__globals__", {}) for each in methods)
    own = next((each for each in scopes if each.get("__name__") == cls.__module__ and "__builtins__" in each), None)
    scope = own or getattr(sys.modules.get(cls.__module__), "__dict__", {})
    if not _is_written_in_python(cls) or is_fixed(scope.get("__file__") or ""):
        is_made_late = "parametrize" in cls.__module__ or cls.__module__ in ("abc", "types")
        return ["class", cls.__qualname__, cls.__module__], [*cls.__bases__] if is_made_late else []
    # No guard says that a class lacks `__len__` or `__getattr__`, or which fields it has.
    special = sorted(name for name, each in members.items() if name.startswith("__") and callable(each))
    fields = [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    facts = ["class", cls.__qualname__, *_source(scope), special, [*fields, *members.get("_fields", ())]]
    values = {name: each.value for name, each in cls.__members__.items()} if issubclass(cls, enum.Enum) else None
    return facts, [*cls.__bases__, values, own]


def _describe_function(function: types.FunctionType) -> tuple[list[Any], list[Any]]:
    marks = sorted(name for name in vars(function) if name in ("_torchdynamo_disable", "_dynamo_marked_constant"))
    facts = ["function", function.__qualname__, function.__name__, marks]
    cells = [_contents(cell) for cell in function.__closure__ or ()]
    if is_fixed(function.__code__.co_filename):  # torch's wrappers differ only in what they wrap
        return facts, [function.__code__, *(each for each in cells if type(each) is types.FunctionType)]
    return facts, [function.__code__, function.__globals__, function.__defaults__, function.__kwdefaults__, *cells]


def _wrapped(value: Any) -> list[Any] | None:
    kind = type(value)
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind is property:
        return [value.fget, value.fset]
    return [value.__wrapped__] if kind in (staticmethod, classmethod, _CACHED_FUNCTION) else None


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return ...


def _is_instance(owner: Any) -> bool:
    """Whether a built-in method is bound to something that has state. pybind11 binds each to a record of its own."""
    kind = type(owner)
    is_record = kind.__name__ == "PyCapsule" or kind.__module__.startswith("pybind11")
    return not (owner is None or is_record or issubclass(kind, types.ModuleType))


def _is_slot(member: Any) -> bool:
    return type(member) is types.MemberDescriptorType


def _is_written_in_python(cls: type) -> bool:
    is_bound = type(cls).__name__ == "pybind11_type"
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not is_bound


def _source(scope: dict[str, Any]) -> list[str | None]:
    """A module's file by its name and content. It may be imported under another name, from another folder."""
    file = scope.get("__file__")
    if not isinstance(file, str):
        return ["code without a file", None]
    return [str(scope.get("__name__")), None] if is_fixed(file) else [Path(file).name, _file_digest(file)]


@functools.cache  # a file is imported once, so a later edit does not change what runs
def _file_digest(file: str) -> str | None:
    try:
        return hashlib.sha256(Path(file).read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:32]
    except OSError:
        return None


def _home(value: Any) -> list[str] | None:
    """Where to look for an object that no guard leads to: a module's name, its file's name, and attributes."""
    kind = type(value)
    if issubclass(kind, types.ModuleType) or kind is dict:
        scope = value if isinstance(value, dict) else vars(value)
        return [str(scope.get("__name__")), Path(scope.get("__file__") or "").name]
    if issubclass(kind, enum.Enum):
        return (home := _home(kind)) and [*home, value.name]
    if issubclass(kind, _OPERATORS):
        return ["torch", "", "ops", *str(value).split(".")]
    module, name = sys.modules.get(getattr(value, "__module__", "")), getattr(value, "__qualname__", "<")
    short = getattr(value, "__name__", "")
    path = [short] if getattr(module, short, None) is value else name.split(".")
    if module is None or any("<" in each for each in path):
        return None
    return (home := _home(module)) and [*home, *path]


def _modules_like(name: str, file: str) -> Iterator[Any]:
    """What an import of `name` gives. If there is no such thing, the modules that have a file of that name."""
    try:
        yield sys.modules.get(name) or import_module(name)
        if name != "__main__":
            return
    except ImportError:
        pass
    for module in list(sys.modules.values()) if file else ():
        if str(getattr(module, "__dict__", {}).get("__file__")).endswith(f"/{file}"):
            yield module


def _module_of(scope: dict[str, Any]) -> Any:
    module = sys.modules.get(scope.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is scope else _UnlistedModule(scope)


class _UnlistedModule(types.ModuleType):
    """Stands for a module that was run without a place in `sys.modules`."""

    def __init__(self, scope: dict[str, Any]) -> None:
        super().__init__("")
        types.ModuleType.__getattribute__(self, "__dict__")["scope"] = scope

    def __getattribute__(self, name: str) -> Any:
        scope = types.ModuleType.__getattribute__(self, "__dict__")["scope"]
        if name != "__dict__" and name not in scope:
            raise AttributeError(name)
        return scope if name == "__dict__" else scope[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        del self.__dict__[name]
