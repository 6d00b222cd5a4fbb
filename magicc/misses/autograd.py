"""Explain a miss by what only AOTAutograd's key holds."""

from collections.abc import Iterator

from magicc.misses.nearest import first_change
from magicc.misses.state import contrast, state_cause
from magicc.misses.stored import Stored
from magicc.records.run import Cause
from magicc.records.run_events import Lookup
from magicc.store.entries import read_tag

_MODES = {"grad mode": "grad-mode", "autocast": "autocast"}


def autograd_causes(lookup: Lookup, stored: Stored, recorded: dict[str, dict[str, str]]) -> Iterator[Cause]:
    """Against the nearest key whose ingredients were recorded while warming."""
    live = lookup.ingredients | lookup.autograd_tag
    known = [
        {name: text for name, text in facts.items() if name in live} | read_tag(stored.folder, key)
        for key, facts in recorded.items()
        if stored.files(key)
    ]
    if not live or not known:
        return

    def changed(facts: dict[str, str]) -> list[str]:
        return [name for name in live | facts if live.get(name) != facts.get(name)]

    nearest = min(known, key=lambda facts: ("gm" in changed(facts), len(changed(facts))))
    for name in changed(nearest):
        here, there = live.get(name), nearest.get(name)
        if name == "gm":
            change = first_change(here or "", there or "", stored.place, exact=True)
            yield Cause("graph", change or f"the graph differs from that {stored.place}")
        elif name == "requires_grad":
            yield Cause("grad-mode", f"other inputs need a gradient than {stored.place}: {_apart(here, there)}")
        elif name in _MODES:
            yield Cause(_MODES[name], contrast(name, here, there, stored.place))
        else:
            yield state_cause(name, here, there, stored.place)


def autocast_cause(lookup: Lookup, recorded: dict[str, dict[str, str]], stored_code: str, place: str) -> Cause | None:
    """Autocast reaches Inductor only as casts in the graph."""
    here, known = lookup.ingredients.get("autocast", "off"), sorted({each["autocast"] for each in recorded.values()})
    if not lookup.ingredients:
        return None
    if known:
        return None if here in known else Cause("autocast", contrast("autocast", here, known[0], place))
    if here != "off" and here.split()[0] not in stored_code:
        return Cause("autocast", f"autocast is {here} here, and the nearest graph {place} has no such cast")
    return None


def _apart(here: str | None, there: str | None) -> str:
    names = sorted((set((here or "").split(", ")) ^ set((there or "").split(", "))) - {"nothing"})
    return ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")
