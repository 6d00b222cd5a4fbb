"""A guard tree that only takes notes of what Dynamo's builder asks of it."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch._dynamo import guards as dynamo_guards

from magicc.dynamo.portable.objects import UnportableError

_KEYWORDS = ("attr", "key", "index", "global_name")


class Notes:
    """Stands for a `GuardManager`."""

    def __init__(self, step: str, key: Any, name: str, value: Any, is_ordered: bool = False) -> None:
        self.step, self.key, self.name, self.value, self.is_ordered = step, key, name, value, is_ordered
        self.children: dict[Any, Notes] = {}
        self.checks: list[tuple[str, tuple[Any, ...]]] = []

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dynamo_guards.DictGuardManager if self.is_ordered else Notes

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

    def child(self, step: str, key: Any, name: str, value: Any, is_ordered: bool = False) -> "Notes":
        place = (
            step,
            key if isinstance(key, str | int | None) else repr(key) if type(key) in (tuple, slice) else id(key),
        )
        return self.children.setdefault(place, Notes(step, key, name, value, is_ordered))

    def walk(self) -> Iterator["Notes"]:
        yield self
        for child in list(self.children.values()):
            yield from child.walk()
