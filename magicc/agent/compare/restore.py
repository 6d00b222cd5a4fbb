"""Put back whatever a call changed in the model, so that every run of a request starts from the same state."""

import functools
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy
from torch.optim.lr_scheduler import LRScheduler

from magicc.agent.compare.values import filled_slots, same_bytes, slots_of
from magicc.agent.worker.arguments import is_strided
from magicc.dynamo import places
from magicc.dynamo.operators import Intercept, written_by
from magicc.dynamo.queries import write_count

_COPY_BUDGET = 256 << 20  # bytes copied ahead. Larger tensors are copied only when an operator is about to write them
_ATOMS = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
# Their objects are machinery, such as a logger, a lock or Dynamo's own, and no state of the model.
_MACHINERY = (sys.stdlib_module_names | {"torch", "triton", "magicc"}) - {
    "types",
    "collections",
    "argparse",
    "builtins",
}
_STATEFUL = (torch.nn.Module, torch.optim.Optimizer, LRScheduler)  # torch's own, and yet the model's
_ABSENT = object()


class ModelState:
    """A snapshot of all that can be reached from a module, a function, a bound method or any other callable."""

    def __init__(self, model: Any) -> None:
        self._undo: list[Callable[[], None]] = []
        self._tensors: dict[str, torch.Tensor] = {}
        self._copies: dict[str, torch.Tensor] = {}
        self._watched: dict[int, list[str]] = {}  # by storage
        self._budget = _COPY_BUDGET
        trained: dict[int, torch.Tensor] = {}
        for path, value in _reach(model):
            if isinstance(value, torch.optim.Optimizer):
                trained |= {id(each): each for group in value.param_groups for each in group["params"]}
            if isinstance(value, torch.Tensor):
                if not is_lazy(value) and not value.is_meta:
                    self._tensors[path] = value
            elif undo := self._undoer(value):
                self._undo.append(undo)
        self._writes = {path: write_count(tensor) for path, tensor in self._tensors.items()}
        # A training step writes its parameters, and may leave gradients for the next.
        self._copies |= {path: each.detach().clone() for path, each in self._tensors.items() if id(each) in trained}
        self._undo += [_gradient_restorer(each) for each in trained.values()]
        changeable = [path for path, tensor in self._tensors.items() if not isinstance(tensor, torch.nn.Parameter)]
        for path in sorted(changeable, key=lambda path: self._tensors[path].numel()):
            tensor = self._tensors[path]
            if self._affords(tensor.numel() * tensor.element_size()):
                self._copies[path] = tensor.detach().clone()
            elif _is_plain(tensor):
                self._watched.setdefault(tensor.untyped_storage().data_ptr(), []).append(path)

    def watching(self) -> AbstractContextManager[Any]:
        """Watch for writes. A large tensor can be restored only if it is written inside this block."""
        return Intercept(self._copy_before_writing) if self._watched else nullcontext()

    def restore(self) -> None:
        """Put back what changed, and nothing else: memory may be read-only, and Dynamo guards on versions."""
        for undo in self._undo:
            undo()
        for path, copy in self._copies.items():
            tensor = self._tensors[path]
            # By content, since batch norm's kernel writes its statistics without counting it.
            if _is_plain(tensor):
                is_changed = tensor.dtype != copy.dtype or not same_bytes(tensor, copy)
            else:
                is_changed = write_count(tensor) != self._writes[path]
            if is_changed:
                _write(tensor, copy)
                self._writes[path] = write_count(tensor)

    def lost(self) -> list[str]:
        """The tensors that were written and of which there is no copy, such as parameters."""
        uncopied = [path for path in self._tensors if path not in self._copies]
        return [path for path in uncopied if write_count(self._tensors[path]) != self._writes[path]]

    def _affords(self, size: int) -> bool:
        if size > self._budget:
            return False
        self._budget -= size
        return True

    def _copy_before_writing(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for tensor in filter(_is_plain, written_by(operator, args, kwargs)):
            for path in self._watched.pop(tensor.untyped_storage().data_ptr(), []):
                self._copies[path] = self._tensors[path].detach().clone()
        return operator(*args, **kwargs)

    def _undoer(self, value: Any) -> Callable[[], None] | None:
        """A function that restores a container through its base class, since a subclass may refuse or act on writes."""
        numpy = sys.modules.get("numpy")
        if isinstance(value, _Variables):
            return functools.partial(value.put_back, value.read())
        if isinstance(value, dict):
            return functools.partial(_restore_dict, value, _items(value))
        base: Any
        for base in (list, deque, set):
            if isinstance(value, base):
                return functools.partial(_restore_members, base, value, list(base.__iter__(value)))
        if isinstance(value, bytearray):
            return _resetter(lambda: bytes(value), functools.partial(value.__setitem__, slice(None)))
        if isinstance(value, torch.Generator):
            return functools.partial(_restore_generator, value, value.get_state())
        if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            return _resetter(value.getstate, value.setstate)
        if numpy and isinstance(value, numpy.random.RandomState):
            return functools.partial(value.set_state, value.get_state())
        if numpy and isinstance(value, numpy.random.Generator):
            return functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state)
        if numpy and isinstance(value, numpy.ndarray) and value.flags.writeable and self._affords(value.nbytes):
            return functools.partial(_restore_array, value, value.copy())
        return None


@contextmanager
def state_restored(model: Any) -> Iterator[ModelState]:
    """Undo the block's changes to the model, so that each run starts from the same buffers and caches."""
    state = ModelState(model)
    try:
        with state.watching():
            yield state
    finally:
        state.restore()


def parameters_of(model: Any) -> dict[str, torch.Tensor]:
    if isinstance(model, torch.nn.Module):
        return dict(model.named_parameters())
    tensors = {path: value for path, value in _reach(model) if isinstance(value, torch.Tensor)}
    return {path: tensor for path, tensor in tensors.items() if tensor.is_leaf and tensor.requires_grad}


def modules_of(model: Any) -> list[torch.nn.Module]:
    if isinstance(model, torch.nn.Module):
        return list(model.modules())
    return [value for _, value in _reach(model) if isinstance(value, torch.nn.Module)]


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_strided(tensor) and not tensor.is_quantized


def _write(tensor: torch.Tensor, copy: torch.Tensor) -> None:
    with torch.inference_mode() if tensor.is_inference() else torch.no_grad():
        if not _is_plain(tensor):
            tensor.copy_(copy)
        elif (tensor.shape, tensor.dtype, tensor.device) != (copy.shape, copy.dtype, copy.device):
            tensor.data = copy.clone()
        else:
            once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())  # if expanded
            tensor[once] = copy[once]


def _items(table: dict[Any, Any]) -> list[tuple[Any, Any]]:
    return list(OrderedDict.items(table) if isinstance(table, OrderedDict) else dict.items(table))


def _are_same(these: list[Any], those: list[Any]) -> bool:
    return len(these) == len(those) and all(one is other for one, other in zip(these, those, strict=True))


def _restore_dict(table: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    base: Any = OrderedDict if isinstance(table, OrderedDict) else dict
    if not _are_same([key for key, _ in _items(table)][: len(items)], [key for key, _ in items]):
        base.clear(table)
    for key, _ in _items(table)[len(items) :]:
        base.__delitem__(table, key)
    for key, value in items:
        if dict.get(table, key, _ABSENT) is not value:
            base.__setitem__(table, key, value)


def _restore_members(base: Any, container: Any, members: list[Any]) -> None:
    if not _are_same(list(base.__iter__(container)), members):
        base.clear(container)
        (base.update if base is set else base.extend)(container, members)


def _gradient_restorer(parameter: torch.Tensor) -> Callable[[], None]:
    gradient = parameter.grad
    copy = None if gradient is None else gradient.clone()

    def restore() -> None:
        parameter.grad = gradient
        if gradient is not None and copy is not None:
            _write(gradient, copy)

    return restore


def _restore_generator(generator: torch.Generator, state: torch.Tensor) -> None:
    if not torch.equal(generator.get_state(), state):
        generator.set_state(state)


def _restore_array(array: Any, copy: Any) -> None:
    if array.shape == copy.shape and array.tobytes() != copy.tobytes():
        array[...] = copy


def _resetter(read: Callable[[], Any], write: Callable[[Any], None]) -> Callable[[], None]:
    before = read()
    return lambda: None if read() == before else write(before)


class _Variables:
    """Variables that are in no dict of their own: some globals, a class's attributes, slots, or a closure's cell."""

    def __init__(self, owner: Any, names: Iterable[str] = ()) -> None:
        self._owner = owner
        self._names = list(names)

    def read(self) -> dict[Any, Any]:
        owner = self._owner
        if isinstance(owner, CellType):
            with suppress(ValueError):  # it is empty
                return {"cell_contents": owner.cell_contents}
            return {}
        if isinstance(owner, type):
            return {name: value for name, value in vars(owner).items() if not name.startswith("__")}
        if type(owner) is dict:
            return {name: owner[name] for name in self._names if name in owner}
        return filled_slots(owner)

    def put_back(self, before: dict[Any, Any]) -> None:
        owner, now = self._owner, self.read()
        for name in now | before:
            value = before.get(name, _ABSENT)
            if now.get(name, _ABSENT) is value:
                continue
            if type(owner) is dict:
                write, delete = functools.partial(owner.__setitem__, name), functools.partial(owner.pop, name)
            elif isinstance(name, str):
                write, delete = functools.partial(setattr, owner, name), functools.partial(delattr, owner, name)
            else:
                write, delete = functools.partial(name.__set__, owner), functools.partial(name.__delete__, owner)
            if value is _ABSENT:
                delete()
            else:
                write(value)


def _reach(model: Any) -> Iterator[tuple[str, Any]]:
    """Visit each object that the model can reach, once, with its path."""
    seen = {id(model): model}
    taken: set[str] = set()
    queue: deque[tuple[str, Any]] = deque([("", model)])
    while queue:
        path, value = queue.popleft()
        if isinstance(value, torch.Tensor):
            while path in taken:
                path += "'"
            taken.add(path)
        yield path.removeprefix("."), value
        for suffix, member in _members(value):
            if type(member) not in _ATOMS and id(member) not in seen:
                seen[id(member)] = member
                queue.append((path + suffix, member))


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor | ModuleType):
        return
    if isinstance(value, _Variables):
        for name, held in value.read().items():
            yield "" if name == "cell_contents" else f".{getattr(name, '__name__', name)}", held
    elif isinstance(value, FunctionType):
        yield from _function_members(value)
    elif isinstance(value, MethodType):
        yield from ((".self", value.__self__), ("", value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("", value.func), (".args", value.args), ("", value.keywords))
    elif isinstance(value, staticmethod | classmethod):
        yield "", value.__func__
    elif isinstance(value, property):
        yield "", value.fget
    elif isinstance(value, type):
        if _is_users(sys.modules.get(value.__module__)):
            yield from (("", each) for each in (_Variables(value), *value.__bases__, vars(value).get("__call__")))
    else:
        yield from _object_members(value)


def _object_members(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | MappingProxyType):
        for at, (key, item) in enumerate(_items(value) if isinstance(value, dict) else value.items()):
            yield f".{key if isinstance(key, str) else at}", item
    base: Any
    for base in (list, tuple, deque, set, frozenset):
        if isinstance(value, base):
            yield from ((f".{at}", item) for at, item in enumerate(base.__iter__(value)))
    kind: Any = type(value)
    if kind.__module__ == "builtins":
        return
    if not isinstance(value, _STATEFUL) and str(kind.__module__).partition(".")[0] in _MACHINERY:
        return
    # A lazy layer's first call makes it another class, for good.
    if isinstance(value, LazyModuleMixin):
        return
    with suppress(AttributeError):
        yield "", object.__getattribute__(value, "__dict__")
    if slots_of(kind):
        yield "", _Variables(value)
    yield "", kind


def _function_members(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    yield "", vars(function).get("__wrapped__")
    if not places.is_model_code(code.co_filename) and not code.co_filename.startswith("<"):
        return
    yield from (("", each) for each in (vars(function), function.__defaults__, function.__kwdefaults__))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield f".{name}", _Variables(cell)
    # A library's globals are registries and lazy imports, which must not be undone.
    if not places.is_installed(code.co_filename):
        names = _names_in(code)
        yield "", _Variables(function.__globals__, names)
        for name in names:
            if isinstance(module := function.__globals__.get(name), ModuleType) and _is_users(module):
                yield f".{name}", _Variables(vars(module), names)


def _names_in(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)]
    return [name for name in (*code.co_names, *inner) if not name.startswith("__")]


def _is_users(module: ModuleType | None) -> bool:
    file = vars(module).get("__file__") if module else None
    return file is not None and places.is_model_code(file) and not places.is_installed(file)
