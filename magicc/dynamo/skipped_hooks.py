"""Notice a module hook that a compiled graph does not run.

Dynamo does not guard that a module has no hooks (`skip_nnmodule_hook_guards`). So a graph that was traced without one
skips a hook that is added later, or that only another block of the same class has.
"""

import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch.utils.hooks import RemovableHandle

from magicc.dynamo.frames import caller_of_graph
from magicc.dynamo.naming import layers_of
from magicc.dynamo.patches import Patch, Safely
from magicc.dynamo.places import place
from magicc.dynamo.regions import untraced
from magicc.dynamo.unguarded import guard_functions
from magicc.location import Location

# Some programs register tensor hooks in every step, so checking gets an allowance and then a share of the time.
_FREE_SECONDS, _SHARE = 0.2, 0.005
_CHECKED_CALLS = 8  # after a hook is registered, since a region's calls may run different graphs


@dataclass
class _Unhooked:
    """The dicts of hooks that were empty when a frame was traced."""

    scope: dict[str, Any]  # the globals, which hold its graph
    graph_name: str
    sources: list[str]
    checked: dict[str, int] = field(default_factory=dict)  # as in `SkippedHooks`

    @functools.cached_property
    def readers(self) -> list[tuple[str, CodeType]]:
        return [(source, compile(source, "<guard>", "eval")) for source in self.sources]


class SkippedHooks:
    def __init__(self, on_skipped: Callable[[str, str, Location | None], None], safely: Safely) -> None:
        """`on_skipped` gets the source of the dict that holds the hook, and the hook's name and place."""
        self._on_skipped = on_skipped
        self._safely = safely
        self._graphs: list[_Unhooked] = []
        self._checked: dict[str, int] = {}  # for each region, how many hooks had been registered anywhere
        self._calls_left: dict[str, int] = {}
        self._said: set[tuple[str, int]] = set()
        self._started, self._spent = time.monotonic(), 0.0

    def start(self) -> None:
        def finish(original: Callable[..., None], manager: Any, *args: Any, **kwargs: Any) -> None:
            original(manager, *args, **kwargs)
            self._safely(self._note, manager.output_graph)

        Patch.FINISH_GUARDS.listen(finish, self._safely)

    def is_due(self, region: str) -> bool:
        """Whether a hook was registered since this region's last check. This is all that a steady call pays."""
        if self._checked.get(region, 0) == RemovableHandle.next_id and not self._calls_left.get(region):
            return False
        return self._spent < _FREE_SECONDS + _SHARE * (time.monotonic() - self._started)

    @contextmanager
    def checking(self, region: str) -> Iterator[None]:
        """Within this, each graph that runs looks at the modules that it was given."""
        began, is_new = time.monotonic(), self._checked.get(region) != RemovableHandle.next_id
        self._checked[region] = RemovableHandle.next_id
        self._calls_left[region] = (_CHECKED_CALLS if is_new else self._calls_left[region]) - 1
        self._graphs = [each for each in self._graphs if each.graph_name in each.scope]
        unchecked = [each for each in self._graphs if each.checked.get(region) != RemovableHandle.next_id]
        wrapped = [(each, each.scope[each.graph_name], self._checked_graph(each, region)) for each in unchecked]
        for each, _, wrapper in wrapped:
            each.scope[each.graph_name] = wrapper
        self._spent += time.monotonic() - began
        try:
            yield
        finally:
            for each, graph, wrapper in wrapped:
                if each.scope.get(each.graph_name) is wrapper:
                    each.scope[each.graph_name] = graph

    def _note(self, output: Any) -> None:
        names = [name for name in getattr(output, "installed_globals", ()) if name.startswith("__compiled_fn")]
        if names and (sources := [each.name for each in output.guards if "HOOKS_DICT" in each.create_fn_name()]):
            self._graphs.append(_Unhooked(output.global_scope, names[0], sources))

    def _checked_graph(self, unhooked: _Unhooked, region: str) -> Callable[..., Any]:
        graph = unhooked.scope[unhooked.graph_name]

        def run(*args: Any, **kwargs: Any) -> Any:
            unhooked.checked[region] = RemovableHandle.next_id
            self._safely(self._check, unhooked)
            return graph(*args, **kwargs)

        return untraced(run, with_callees=True)

    def _check(self, unhooked: _Unhooked) -> None:
        began = time.monotonic()
        scope = {**guard_functions(), "L": caller_of_graph(unhooked.graph_name).f_locals, "G": unhooked.scope}
        for source, reader in unhooked.readers:
            hooks = {}
            with suppress(Exception):  # a frame that has dropped the local
                hooks = dict(eval(reader, scope))
            for number, hook in hooks.items():
                if (source, number) not in self._said:
                    self._said.add((source, number))
                    codes = [layer.__code__ for layer in layers_of(hook)]
                    name = codes[-1].co_name if codes else type(hook).__name__
                    self._on_skipped(
                        source, name, place(codes[-1].co_filename, codes[-1].co_firstlineno) if codes else None
                    )
        self._spent += time.monotonic() - began
