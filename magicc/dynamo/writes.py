"""The Python state that a traced frame is about to change, from Dynamo's list of side effects."""

from collections.abc import Callable, Iterator
from typing import Any

from magicc.dynamo.guard_kinds import Source
from magicc.dynamo.patches import Around

_ABSENT = object()


def keep_side_effects(original: Around, effects: Any) -> None:
    """Dynamo forgets which objects a trace changed before it builds the guards."""
    existing = [each for each in effects.id_to_variable.values() if each.source and not _is_new(each)]
    vars(effects).setdefault("changed_objects", []).extend(filter(effects.is_modified, existing))
    original(effects)


def _is_new(variable: Any) -> bool:
    return type(variable.mutation_type).__name__.endswith("New")


def written_state(output: Any, evaluate: Callable[[Any], Any]) -> Iterator[tuple[Source, str | None]]:
    """Each existing object that gets another value under a name. The name is None if it has no names, as a list."""
    effects = output.side_effects
    for variable in vars(effects).get("changed_objects", ()):
        try:
            source = Source(_named(variable.source), evaluate)
        except NotImplementedError:  # a source without a name, which no guard can read
            continue
        stored = effects.store_attr_mutations.get(variable, {})
        if not stored and isinstance(items := getattr(variable, "items", None), dict):
            stored = {key.vt.as_python_constant(): new for key, new in items.items() if key.vt.is_python_constant()}
            yield from ((source, str(name)) for name in source.value.keys() - stored.keys())
        elif not stored:
            yield source, None
        for name, new in stored.items():
            if not _is_same(_current(source, name), new, evaluate):
                yield source, None if name == "cell_contents" else str(name)


def _named(source: Any) -> Any:
    from torch._dynamo.source import LocalCellSource, LocalSource

    return LocalSource(source.local_name) if isinstance(source, LocalCellSource) else source


def _current(source: Source, name: Any) -> Any:
    try:
        owner = source.value
        return owner[name] if isinstance(owner, dict) else getattr(owner, name)
    except Exception:  # a global's source names the value itself, and a property may raise anything
        return _ABSENT


def _is_same(current: Any, new: Any, evaluate: Callable[[Any], Any]) -> bool:
    """Code often sets a flag and restores it."""
    try:
        if new.source is not None:
            return evaluate(new.source) is current
        value = new.as_python_constant()
        return type(value) is type(current) and bool(value == current)
    except Exception:  # not a constant
        return False
