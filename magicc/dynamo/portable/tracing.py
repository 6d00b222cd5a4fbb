"""Watch a trace whose guards are to be saved, and have Dynamo guard some things that it would take on trust."""

import contextvars
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch._dynamo import config
from torch._dynamo import guards as dynamo_guards
from torch._dynamo.exc import ObservedAttributeError

from magicc.dynamo.patches import Around, Patch
from magicc.dynamo.portable.overlooked import (
    ConstantCall,
    exists,
    has_attribute,
    note_absence,
    note_attribute,
    note_call,
    note_iteration,
    overlooked_in,
)

# It gets Dynamo's `DynamoOutput`, and the calls under `assume_constant_result`, which have no guard.
Listener = Callable[[Any, list[ConstantCall]], None]
_listening: contextvars.ContextVar[tuple[Listener, list[ConstantCall]] | None] = contextvars.ContextVar(
    "listening", default=None
)


@contextmanager
def when_guarded(listener: Listener) -> Iterator[None]:
    """Call `listener` when a trace in this block has its guards, while Dynamo still holds the frame."""
    _watch_traces()
    token = _listening.set((listener, []))
    try:
        with config.patch(skip_guards_on_constant_func_defaults=False):  # 2.11 skips them
            yield
    finally:
        _listening.reset(token)


def guard_as_if_saving() -> None:
    """From now on, every trace has the guards of one that is saved."""

    def trace(original: Around, *args: Any, **kwargs: Any) -> Any:
        with nullcontext() if _listening.get() else when_guarded(lambda *_: None):
            return original(*args, **kwargs)

    Patch.TRACE.listen(trace)


@functools.cache
def _watch_traces() -> None:
    def invoke(original: Around, tx: Any, function: Any, *rest: Any) -> Any:
        def noted(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if listening := _listening.get():
                listening[1].append((function, args, kwargs, result))
            return result

        return original(tx, noted, *rest)

    def build(original: Around, traced: Any, *args: Any, **kwargs: Any) -> Any:
        built = original(traced, *args, **kwargs)
        if listening := _listening.get():
            listening[0](traced, listening[1])
        return built

    def item(original: Around, table: Any, tx: Any, key: Any) -> Any:
        if _listening.get() and key not in table:  # as in `os.environ.get`
            table.install_dict_contains_guard(tx, [key])
        return original(table, tx, key)

    def attribute(original: Around, tx: Any, name: str) -> None:
        owner = tx.stack[-1]
        try:
            original(tx, name)
        except ObservedAttributeError:
            if _listening.get() and owner.source:
                dynamo_guards.install_guard(has_attribute(owner.source, name))
            raise
        _noting(note_attribute, tx, owner, name)

    def call(original: Around, tx: Any, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        given = [*args]
        try:
            original(tx, function, args, kwargs)
        except ObservedAttributeError:
            _noting(note_absence, tx, function, given)
            raise
        _noting(note_call, tx, function, given)

    def iterate(original: Around, items: Any, tx: Any) -> Any:
        if tx.current_instruction.opname == "GET_ITER":
            _noting(note_iteration, tx, items)
        return original(items, tx)

    def is_in_closure(original: Around, source: Any) -> bool:
        # Dynamo takes every such class for `__class__`, and guards none.
        return original(source) and not (_listening.get() and exists(source))

    Patch.IS_IN_CLOSURE.listen(is_in_closure)
    Patch.LOAD_ATTRIBUTE.listen(attribute)
    Patch.TRACE_CALL.listen(call)
    Patch.ITERATE_SET.listen(iterate)
    Patch.ASSUME_CONSTANT.listen(invoke)
    Patch.GUARD_FRAME.listen(build)
    Patch.DICT_ITEM.listen(item)


def _noting(note: Callable[..., None], tx: Any, *args: Any) -> None:
    """A failure costs the saved frame, and never the trace."""
    if _listening.get():
        try:
            note(tx, *args)
        except Exception as error:
            overlooked_in(tx.output).obstacle = f"magicc could not follow its trace: {type(error).__name__}: {error}"
