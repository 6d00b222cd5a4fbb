"""Every kind of guard that Dynamo installs, with how it is read, and the sources that guards name."""

import enum
import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from magicc.location import Location


class Reading(enum.Enum):
    """What a guard says of its source."""

    PROCESS = enum.auto()  # nothing: it is on the state of the process
    SHAPES = enum.auto()  # nothing: it stands for the shape guards, which are read apart
    TYPE = enum.auto()
    VALUE = enum.auto()
    IDENTITY = enum.auto()
    TENSOR = enum.auto()
    LENGTH = enum.auto()
    KEYS = enum.auto()
    ATTRIBUTE = enum.auto()  # whether it has the attribute `operand`
    MEMBER = enum.auto()  # whether it holds `operand`
    ALIAS = enum.auto()  # it is the same object as `others`
    STRUCTURE = enum.auto()  # `state` stays as it is, and no symbolic size can be in it
    STATE = enum.auto()  # `state` stays as it is, and may hold a size
    OPAQUE = enum.auto()  # code of its own decides, from anything that it holds


@dataclass(frozen=True)
class Kind:
    reading: Reading
    state: Callable[[Any], Any] | None = None  # from the source's value
    operand: str | None = None  # the keyword that torch keeps it under


KINDS: dict[str, Kind] = {
    "AUTOGRAD_SAVED_TENSORS_HOOKS": Kind(Reading.PROCESS),
    "DEFAULT_DEVICE": Kind(Reading.PROCESS),
    "DETERMINISTIC_ALGORITHMS": Kind(Reading.PROCESS),
    "DUAL_LEVEL": Kind(Reading.PROCESS),
    "FSDP_TRAINING_STATE": Kind(Reading.PROCESS),
    "FUNCTORCH_STACK_MATCH": Kind(Reading.PROCESS),
    "FX_ANNOTATION": Kind(Reading.PROCESS),
    "GLOBAL_STATE": Kind(Reading.PROCESS),
    "GRAD_MODE": Kind(Reading.PROCESS),
    "TORCH_FUNCTION_STATE": Kind(Reading.PROCESS),
    "SHAPE_ENV": Kind(Reading.SHAPES),
    "FAKE_SCRIPT_TYPE_MATCH": Kind(Reading.TYPE),
    "NONE_MATCH": Kind(Reading.TYPE),
    "NOT_NONE_MATCH": Kind(Reading.TYPE),
    "TYPE_MATCH": Kind(Reading.TYPE),
    "WEAKREF_ALIVE": Kind(Reading.TYPE),
    "BOOL_MATCH": Kind(Reading.VALUE),
    "CONSTANT_MATCH": Kind(Reading.VALUE),
    "CONSTANT_SUBCLASS_MATCH": Kind(Reading.VALUE),
    "EQUALS_MATCH": Kind(Reading.VALUE),
    "BUILTIN_MATCH": Kind(Reading.IDENTITY),
    "CLASS_MATCH": Kind(Reading.IDENTITY),
    "CLOSURE_MATCH": Kind(Reading.IDENTITY),
    "DICT_VERSION": Kind(Reading.IDENTITY),
    "FUNCTION_CODE_MATCH": Kind(Reading.IDENTITY),
    "FUNCTION_MATCH": Kind(Reading.IDENTITY),
    "ID_MATCH": Kind(Reading.IDENTITY),
    "MODULE_MATCH": Kind(Reading.IDENTITY),
    "NATIVE_METHOD_MATCH": Kind(Reading.IDENTITY),
    "NN_MODULE": Kind(Reading.IDENTITY),
    "TENSOR_MATCH": Kind(Reading.TENSOR),
    "EMPTY_NN_MODULE_HOOKS_DICT": Kind(Reading.LENGTH),
    "SEQUENCE_LENGTH": Kind(Reading.LENGTH),
    "DICT_KEYS_MATCH": Kind(Reading.KEYS),
    "MAPPING_KEYS_CHECK": Kind(Reading.KEYS),
    "ORDERED_DICT_KEYS_MATCH": Kind(Reading.KEYS),
    "ORDERED_DICT_ORDER_MATCH": Kind(Reading.KEYS),
    "HASATTR": Kind(Reading.ATTRIBUTE, operand="attr"),
    "NOT_PRESENT_IN_GENERIC_DICT": Kind(Reading.ATTRIBUTE, operand="attr"),
    "DICT_CONTAINS": Kind(Reading.MEMBER, operand="key"),
    "DICT_NOT_CONTAINS": Kind(Reading.MEMBER, operand="key"),
    "SET_CONTAINS": Kind(Reading.MEMBER, operand="key"),
    "SET_NOT_CONTAINS": Kind(Reading.MEMBER, operand="key"),
    "DUPLICATE_INPUT": Kind(Reading.ALIAS),
    "LIST_REVERSEITERATOR_LEN": Kind(Reading.STRUCTURE, operator.length_hint),
    "TUPLE_ITERATOR_LEN": Kind(Reading.STRUCTURE, operator.length_hint),
    "RANGE_ITERATOR_MATCH": Kind(Reading.STRUCTURE, lambda iterator: iterator.__reduce__()[1:]),
    "COW_TENSOR_MATCH": Kind(Reading.STRUCTURE, lambda tensor: vars(torch._C)["_is_cow_tensor"](tensor)),
    "CURRENT_STREAM_MATCH": Kind(Reading.STRUCTURE, repr),
    "DISPATCH_KEY_SET_MATCH": Kind(Reading.STRUCTURE, repr),
    "FAKE_TENSOR_MATCH": Kind(Reading.STRUCTURE, type),
    # Only a tensor without a forward-mode tangent gets this guard.
    "NO_TANGENT_MATCH": Kind(Reading.STRUCTURE, type),
    "TENSOR_SUBCLASS_METADATA_MATCH": Kind(
        Reading.STATE, lambda tensor: (type(tensor), tensor.__tensor_flatten__()[1])
    ),
    "COUNT_ITERATOR_MATCH": Kind(Reading.STATE, repr),
    "DTENSOR_SPEC_MATCH": Kind(Reading.OPAQUE),
    "OPAQUE_OBJ_GUARD_FN_MATCH": Kind(Reading.OPAQUE),
    # AOTAutograd adds these, for inputs that the graph changes in place.
    "DuplicateInputs": Kind(Reading.ALIAS),
    "StorageOverlap": Kind(Reading.OPAQUE),
}


class Step(enum.Enum):
    """How a source is reached from its base."""

    LOCAL = enum.auto()  # no base: the local `key`
    GLOBAL = enum.auto()  # no base: a global, an import or the state of the process
    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    KEY = enum.auto()  # one of a dict's keys
    CLASS = enum.auto()  # its type, or something that the type decides
    SIZE = enum.auto()
    STRIDE = enum.auto()
    OFFSET = enum.auto()
    SAME = enum.auto()  # a float, as the graph takes it
    OTHER = enum.auto()


# By torch's name for the class of source, or for a class that it derives from, with the field that has the key.
_STEPS: dict[str, tuple[Step, str | None]] = {
    "LocalSource": (Step.LOCAL, "local_name"),
    "AttrSource": (Step.ATTRIBUTE, "member"),
    "GenericAttrSource": (Step.ATTRIBUTE, "member"),
    "GradSource": (Step.ATTRIBUTE, "member"),
    "GetItemSource": (Step.ITEM, "index"),
    "DictGetItemSource": (Step.ITEM, "index"),
    "DictSubclassGetItemSource": (Step.ITEM, "index"),
    "TupleIteratorGetItemSource": (Step.OTHER, None),
    "ConstDictKeySource": (Step.KEY, None),
    "TypeSource": (Step.CLASS, None),
    "DataclassFieldsSource": (Step.CLASS, None),
    "NamedTupleFieldsSource": (Step.CLASS, None),
    "FloatTensorSource": (Step.SAME, None),
    "CallMethodItemSource": (Step.SAME, None),
    "ChainedSource": (Step.OTHER, None),
}
_PROPERTIES = {"SIZE": Step.SIZE, "STRIDE": Step.STRIDE, "STORAGE_OFFSET": Step.OFFSET}


class Source:
    """A value that a guard reads, and the way to it from the frame's locals or globals."""

    def __init__(self, source: Any, evaluate: Callable[[Any], Any]) -> None:
        while hasattr(source, "base") and source.base.name == source.name:  # a mark, such as "this is a module"
            source = source.base
        self._source = source
        self._evaluate = evaluate
        self.name: str = source.name
        known = (_STEPS[each.__name__] for each in type(source).__mro__ if each.__name__ in _STEPS)
        self.step, self._field = next(known, (Step.GLOBAL, None))
        if type(source).__name__ == "TensorPropertySource":
            self.step, self._field = _PROPERTIES[source.prop.name], "idx"

    @functools.cached_property
    def base(self) -> "Source | None":
        return Source(self._source.base, self._evaluate) if hasattr(self._source, "base") else None

    @property
    def key(self) -> Any:
        from torch._guards import Source as TorchSource

        key = getattr(self._source, self._field) if self._field else None
        return self._evaluate(key) if isinstance(key, TorchSource) else key

    @functools.cached_property
    def value(self) -> Any:
        """It raises whatever reading the value raises."""
        return self._evaluate(self._source)

    @property
    def root(self) -> "Source":
        return self.base.root if self.base else self

    @property
    def is_torchs(self) -> bool:
        """Whether it is a global of one of torch's own modules."""
        return str(getattr(self.root._source, "global_name", "")).startswith("__import_torch")


@dataclass(frozen=True)
class SourceGuard:
    """A guard on one value."""

    kind: str  # torch's name for it, such as TENSOR_MATCH
    source: Source
    location: Location | None = None
    operand: Any = None
    others: tuple[Source, ...] = ()
    sizes: tuple[Any, ...] = ()  # a tensor's, as the graph has them: ints and SymInts
    strides: tuple[Any, ...] = ()

    @property
    def reading(self) -> Reading | None:
        """None for a kind that is newer than this table."""
        return KINDS[self.kind].reading if self.kind in KINDS else None

    @property
    def state(self) -> Any:
        read = KINDS[self.kind].state
        return read(self.source.value) if read else None


def source_guards(
    output: Any, evaluate: Callable[[Any], Any], locate: Callable[[Any], Location | None]
) -> Iterator[SourceGuard]:
    """The guards of a finished trace, but for those on shapes. No value is read here, so none can raise."""
    for guard in sorted(output.guards, key=lambda guard: (guard.name, guard.create_fn_name())):
        kind, given = guard.create_fn_name(), getattr(guard.create_fn, "keywords", {})
        source = Source(guard.originating_source, evaluate)
        operand = given.get(KINDS[kind].operand) if kind in KINDS else None
        if kind == "HASATTR" and operand is None and source.base:
            # torch 2.11 names the attribute itself, which may be absent.
            source, operand = source.base, source.key or "__code__"
        layout = output.input_source_to_sizes_strides.get(guard.originating_source, {})
        if source.name:
            yield SourceGuard(
                kind,
                source,
                locate(guard.user_stack),
                operand,
                (Source(given["source_b"], evaluate),) if "source_b" in given else (),
                tuple(layout.get("size") or ()),
                tuple(layout.get("stride") or ()),
            )
    for guard in output.aotautograd_guards:
        fields = (value if isinstance(value, list) else [value] for value in vars(guard).values())
        first, *others = (Source(each, evaluate) for field in fields for each in field)
        yield SourceGuard(type(guard).__name__, first, others=tuple(others))
