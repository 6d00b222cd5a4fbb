"""Act when the program imports one of torch's modules, without importing it any sooner."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, action: Callable[[], None]) -> None:
    """Call `action` as soon as the module `name` has run: now, if it already has."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Waiting(name, action))


class _Waiting:
    """An import finder. It stays in place afterwards, because another thread may be going through the list."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._actions = [action]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name or not self._actions:
            return None
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == self._name and self._actions:
                self._actions.pop()()

        spec.loader.exec_module = exec_module
        found: ModuleSpec = spec
        return found
