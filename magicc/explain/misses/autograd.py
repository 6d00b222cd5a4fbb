"""Explain a miss by what only AOTAutograd's key holds."""

import re
from collections.abc import Iterator

from magicc.bundle.torch_cache.entries import read_tag
from magicc.explain.compiles.records import Cause
from magicc.explain.misses.key_fields import keyed
from magicc.explain.misses.nearest import first_change
from magicc.explain.misses.state import contrast, state_cause
from magicc.explain.misses.stored import Stored
from magicc.trace.events import Lookup

_MODES = {"grad mode": "grad-mode", "autocast": "autocast"}


def autograd_causes(lookup: Lookup, stored: Stored, recorded: dict[str, dict[str, str]]) -> Iterator[Cause]:
    """Compare with the nearest key whose fields were recorded while warming."""
    live = keyed("", (), lookup.key_fields | lookup.autograd_tag)
    known = []
    for key, fields in recorded.items():
        if stored.files(key):
            comparable = {name: text for name, text in fields.items() if name in live.fields}
            known.append(keyed(key, (), comparable | read_tag(stored.folder, key)))
    if not live.fields or not known:
        return
    nearest = live.closest(known)
    for name in live.differing(nearest):
        here, there = live.text(name), nearest.text(name)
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
    """Name autocast as the cause, if it differs. Inductor's key shows it only as casts in the graph."""
    here, known = lookup.key_fields.get("autocast", "off"), sorted({each["autocast"] for each in recorded.values()})
    if not lookup.key_fields:
        return None
    if known:
        return None if here in known else Cause("autocast", contrast("autocast", here, known[0], place))
    if here != "off" and here.split()[0] not in stored_code:
        return Cause("autocast", f"autocast is {here} here, and the nearest graph {place} has no such cast")
    return None


def without_names(code: str) -> str:
    """Dynamo's graph, with a number in place of each name that comes from the user's variables."""
    names = dict.fromkeys(re.findall(r"\b(\w+) (?:=|: torch)", code))
    numbers = {name: f"v{number}" for number, name in enumerate(names)}
    return re.sub(r"(?<![\w.])\w+", lambda word: numbers.get(word[0], word[0]), code)


def _apart(here: str | None, there: str | None) -> str:
    names = sorted((set((here or "").split(", ")) ^ set((there or "").split(", "))) - {"nothing"})
    return ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")
