"""From a lookup that missed to its causes, the root cause first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from magicc.bundle.files import CACHE
from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.entries import read_tag
from magicc.bundle.torch_cache.key_fields import read_key_fields
from magicc.explain.compiles.records import Cause
from magicc.explain.misses.key_fields import Keyed, keyed
from magicc.explain.misses.nearest import RELATED, Nearest, contrast, find_nearest, first_change, state_cause
from magicc.explain.misses.reasons import rank_of
from magicc.explain.misses.stored import MAX_ENTRIES, Graphs, Stored
from magicc.trace.events import Lookup, Notice
from magicc.trace.sources import is_torchs_frame

# What a request outside the range can look like, once the model has branched on a size.
_SYMPTOMS_OF_SIZE = ("size", "stride", "request-order", "graph", "new-graph")
_MODES = {"grad mode": "grad-mode", "autocast": "autocast"}


@dataclass(frozen=True)
class Explanation:
    causes: tuple[Cause, ...]
    nearest: str | None = None


@dataclass(frozen=True)
class ExpectedCache:
    """The bundle or cache that should have had the graphs. With neither, it is the folder that torch looked in."""

    bundle: Path | None = None
    manifest: Manifest | None = None
    cache: Path | None = None
    bundles: dict[Path, Manifest] = field(default_factory=dict)  # all of them, if `bundle` is only the first
    is_new: bool = False  # the command fills a bundle from nothing, in a folder of magicc's own


def refusal_cause(refusal: Notice) -> Cause:
    """Why a bundle was not served, which is then the reason for every miss."""
    if refusal.error == "damaged":
        return Cause("damaged-bundle", refusal.text)
    reason = next((kind for kind in ("version", "device") if kind in refusal.misfits.values()), "foreign-bundle")
    return Cause(reason, "; ".join(refusal.misfits) or refusal.text)


class Explainer:
    def __init__(self, source: ExpectedCache) -> None:
        self._source = source
        self._graphs = Graphs()
        self._recorded: dict[Path, dict[str, dict[str, str]]] = {}
        self._frames: dict[str, str] = {}  # of the keys that missed in this run
        self._twins: dict[int, tuple[int, str | None]] = {}  # the first graph and frame of each form

    def explain(self, lookup: Lookup, world_size: int | None) -> Explanation:
        if lookup.backend_file:
            return Explanation((Cause("stack-cache", f"the bundle lacks the backend's own {lookup.backend_file}"),))
        if lookup.runs_inductor and lookup.key is None:
            cause = Cause("uncacheable", f"torch does not cache it: {lookup.bypass}")
            return Explanation((cause if lookup.bypass else Cause("caches-off", "torch did not look in its cache"),))
        if lookup.key and lookup.frame:
            self._frames[lookup.key] = lookup.frame
        code = lookup.key_fields.get("gm", "")
        first_code, twin = self._twins.setdefault(hash(_without_names(code)), (hash(code), lookup.frame))
        if not lookup.runs_inductor and first_code != hash(code) and self._source.bundle is None:
            name = (twin or "another frame").rpartition("<locals>.")[2]
            return Explanation((Cause("argument-names", f"it is the graph of {name} again, under other names"),))
        stored = self._stored(lookup)
        if stored is None:
            return Explanation((Cause("other-folder", f"the program moved torch's cache to {lookup.folder}"),))
        for key in filter(None, (lookup.key, lookup.autograd_key)):
            if damage := stored.damage(key):
                return Explanation((Cause("damaged-entry", damage),), key)
        if stored.folder not in self._recorded:
            self._recorded[stored.folder] = read_key_fields(stored.folder)
        found = self._of_graph(lookup, stored, world_size) if lookup.key else self._of_autograd(lookup, stored)
        causes = list(found.causes)
        if edit := _edit(lookup, stored.manifest):
            changed = next((cause for cause in causes if cause.reason in ("graph", "new-graph", "autograd-key")), None)
            detail = f": {changed.because}" if changed and changed.reason == "graph" else ""
            causes = [cause for cause in causes if cause is not changed] + [Cause("source", edit + detail)]
        causes = causes or [Cause("unknown", f"an entry {stored.place} has the same key, and torch did not take it")]
        return Explanation(tuple(sorted(dict.fromkeys(causes), key=lambda cause: rank_of(cause.reason))), found.nearest)

    def _stored(self, lookup: Lookup) -> Stored | None:
        folder, source = Path(lookup.folder), self._source
        if source.bundle and (copy := lookup.copy):
            if not folder.is_relative_to(Path(copy, CACHE)):
                return None
            bundle = Path(lookup.bundle or source.bundle)
            return Stored(bundle / folder.relative_to(copy), None, source.bundles.get(bundle, source.manifest), bundle)
        is_moved = source.cache is not None and not folder.resolve().is_relative_to(source.cache.resolve())
        return None if is_moved else Stored(folder, lookup.started, None)

    def _of_graph(self, lookup: Lookup, stored: Stored, world_size: int | None) -> Explanation:
        key, place = lookup.key or "", stored.place
        same_key = stored.files(key)
        if not same_key and lookup.autograd_key and stored.refers_to(lookup.autograd_key, key):
            gone = f"AOTAutograd's entry is {place}, but Inductor's is gone: fxgraph/{key[1:3]}/{key}"
            return Explanation((Cause("missing-entry", gone),))
        files = same_key or stored.graph_files()
        if not (graphs := self._graphs.read(files, with_tags=stored.manifest is not None)):
            empty = (
                "the bundle is new, and has no graph yet" if self._source.is_new else f"{stored.folder} held no graph"
            )
            return Explanation((Cause("empty-cache", empty),))
        # What this run has compiled for other code is no earlier version of this graph.
        graphs = [each for each in graphs if not lookup.frame or self._frames.get(each.key) in (None, lookup.frame)]
        if not graphs:
            return Explanation((Cause("new-graph", f"all that is {place} was compiled just now, for other code"),))
        live = keyed(key, lookup.lines, lookup.tag if stored.manifest else {})
        if not (graphs := [each for each in graphs if each.is_backward == live.is_backward]):
            return Explanation(
                (Cause("new-graph", f"no {'backward' if live.is_backward else 'forward'} graph is {place}"),)
            )
        nearest = find_nearest(live, lookup.inputs, graphs, place)
        if stored.manifest is None and _is_of_other_code(lookup, nearest):
            subject = "this graph" if is_torchs_frame(lookup.frame) else lookup.frame or "this graph"
            sample = f"none of the newest {MAX_ENTRIES:,} graphs" if len(files) > MAX_ENTRIES else "nothing"
            return Explanation((Cause("new-graph", f"{sample} {place} is like {subject}"),))
        shape = self._root_of(lookup, stored, live, nearest, world_size)
        if shape and shape.reason == "new-graph" and len(files) > MAX_ENTRIES:
            shape = Cause("new-graph", f"none of the newest {MAX_ENTRIES:,} graphs {place} is like it")
        state = [cause for cause in nearest.state if not (shape and shape.reason == cause.reason == "autocast")]
        return Explanation((*filter(None, [shape]), *state), nearest.graph.key)

    def _root_of(
        self, lookup: Lookup, stored: Stored, live: Keyed, nearest: Nearest, world_size: int | None
    ) -> Cause | None:
        """Find why the graph or its inputs differ, using the manifest and the lookup as well as the two keys."""
        shape, manifest, place = nearest.shape, stored.manifest, stored.place
        if manifest and (index := _other_gpu(live, manifest)):
            return index
        if shape is None:
            return None
        frames = [region.name for region in manifest.regions] if manifest else []
        is_known = lookup.frame in frames or lookup.frame is None or not (lookup.compile_id or "/0").endswith("/0")
        if not is_known and (nearest.likeness < (1 if frames else RELATED)):
            named = [name for name in dict.fromkeys(frames) if not is_torchs_frame(name)]
            listed = f"; it has {', '.join(named[:3])}" if named else ""
            subject = "this graph" if is_torchs_frame(lookup.frame) else lookup.frame
            return Cause("new-graph", f"nothing {place} is like {subject}{listed}")
        if shape.reason in ("graph", "dtype"):
            code = nearest.graph.text("gm") or ""
            if autocast := _autocast_cause(lookup, self._recorded[stored.folder], code, place):
                return autocast
        if shape.reason not in _SYMPTOMS_OF_SIZE:
            return shape
        if live.collectives and manifest and world_size and (other := _other_world(world_size, live, manifest)):
            return other
        ranks = [[len(tensor.sizes) for tensor in graph.tensors] for graph in (live, nearest.graph)]
        if (broken := lookup.broken) and not (shape.reason == "size" and ranks[0] != ranks[1]):
            needs = f"{broken.values}, and the nearest graph {place} needs {broken.assumes}"
            is_stride = "stride" in broken.assumes or "storage_offset" in broken.assumes
            if not (is_stride and shape.reason == "stride"):  # the strides side by side say more
                return Cause("stride" if is_stride else "size", needs, broken.location)
        return shape

    def _of_autograd(self, lookup: Lookup, stored: Stored) -> Explanation:
        found = "Inductor's graph was found, but"
        if stored.files(lookup.autograd_key or ""):
            if broken := lookup.broken:
                return Explanation((Cause("size", f"{broken.values}, and the entry needs {broken.assumes}"),))
            return Explanation((Cause("autograd-key", f"{found} AOTAutograd's entry has other guards or is partial"),))
        causes = tuple(_autograd_causes(lookup, stored, self._recorded[stored.folder]))
        unrecorded = Cause("autograd-key", f"{found} AOTAutograd has no entry {stored.place} for this call")
        return Explanation(causes or tuple(_unwarmed_mode(lookup, stored.manifest)) or (unrecorded,))


def _is_of_other_code(lookup: Lookup, nearest: Nearest) -> bool:
    """A plain cache holds every program's graphs, and how one of those was compiled is no reason for this miss."""
    if nearest.shape is None:
        return False
    traced, stored = {Path(file).name for file in lookup.sources}, nearest.graph.files
    has_other_inputs = nearest.shape.reason not in ("graph", "grad-mode")
    is_unlike = nearest.likeness < RELATED or (nearest.likeness < 1 and has_other_inputs)
    has_other_settings = any(cause.reason in ("setting", "threads") for cause in nearest.state)
    is_from_elsewhere = bool(stored) and (bool(traced) or nearest.likeness < 1)
    return not traced & stored and (is_from_elsewhere or is_unlike or has_other_settings)


def _edit(lookup: Lookup, manifest: Manifest | None) -> str | None:
    if manifest is None:
        return None
    code = manifest.fingerprint.code
    warmed = code.sources | {name.rpartition(" in ")[2]: sha256 for name, sha256 in code.model.items()}
    names = {Path(name).name for name in warmed}
    edited = [Path(file).name for file, sha256 in lookup.sources.items() if sha256 not in warmed.values()]
    known = [name for name in dict.fromkeys(edited) if name in names and name != "__init__.py"]
    return f"{', '.join(known)} changed after warming" if known else None


def _other_gpu(live: Keyed, manifest: Manifest) -> Cause | None:
    others = sorted({tensor.device for tensor in live.tensors if tensor.device != "cpu"} - set(manifest.devices))
    if others and manifest.devices != ("cpu",):
        return Cause("gpu-index", f"it runs on {others[0]}, and the bundle serves {', '.join(manifest.devices)}")
    return None


def _other_world(world_size: int, live: Keyed, manifest: Manifest) -> Cause | None:
    """Blame the world size, for a collective such as all_reduce whose arguments do not show it."""
    sizes = (manifest.config.get("context_parallel") or {}).get("sizes")
    if sizes and world_size not in sizes and all(each.ranks is None for each in live.collectives):
        return Cause("world-size", f"the world size is {world_size}, and the bundle has {', '.join(map(str, sizes))}")
    return None


def _unwarmed_mode(lookup: Lookup, manifest: Manifest | None) -> Iterator[Cause]:
    """Blame the grad mode, from the bundle's modes alone. This is for bundles that recorded no key fields."""
    modes = {cell.mode for cell in manifest.plan} if manifest else set()
    if modes == {"inference"} and lookup.key_fields.get("grad mode") == "on":
        yield Cause("grad-mode", "grad mode is on here and off in the bundle")
    if modes == {"train"} and lookup.key_fields.get("grad mode") == "off":
        yield Cause("grad-mode", "grad mode is off here and on in the bundle")


def _autograd_causes(lookup: Lookup, stored: Stored, recorded: dict[str, dict[str, str]]) -> Iterator[Cause]:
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


def _autocast_cause(lookup: Lookup, recorded: dict[str, dict[str, str]], stored_code: str, place: str) -> Cause | None:
    """Name autocast as the cause, if it differs. Inductor's key shows it only as casts in the graph."""
    here, known = lookup.key_fields.get("autocast", "off"), sorted({each["autocast"] for each in recorded.values()})
    if not lookup.key_fields:
        return None
    if known:
        return None if here in known else Cause("autocast", contrast("autocast", here, known[0], place))
    if here != "off" and here.split()[0] not in stored_code:
        return Cause("autocast", f"autocast is {here} here, and the nearest graph {place} has no such cast")
    return None


def _without_names(code: str) -> str:
    """Dynamo's graph, with a number in place of each name that comes from the user's variables."""
    names = dict.fromkeys(re.findall(r"\b(\w+) (?:=|: torch)", code))
    numbers = {name: f"v{number}" for number, name in enumerate(names)}
    return re.sub(r"(?<![\w.])\w+", lambda word: numbers.get(word[0], word[0]), code)


def _apart(here: str | None, there: str | None) -> str:
    names = sorted((set((here or "").split(", ")) ^ set((there or "").split(", "))) - {"nothing"})
    return ", ".join(names[:3]) + (" and more" if len(names) > 3 else "")
