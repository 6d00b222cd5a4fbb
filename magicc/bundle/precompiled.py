"""The `precompiled/` folder of a cache: saved frames, each under a name that its content decides.

There is no index, so any number of processes may write at once, and two folders merge by union.

    precompiled/<code>/<rank>-<digest>.jsonl    a header line, then the guards and the bytecode
    precompiled/<code>/<rank>-<digest>.graph    its graph, if it has one
    precompiled/<code>/cached-<digest>.jsonl    only a header, which says why a graph was not saved

`<code>` is a digest of the frame's bytecode. Graphs are tried in the order of their `<rank>`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from magicc.bundle.files import PRECOMPILED, replacing
from magicc.codec import decode, encode
from magicc.location import Location
from magicc.prove.records import Region
from magicc.trace.tiers import NOT_ASKED, FrameTier


@dataclass(frozen=True)
class SavedHeader:
    name: str
    file: str  # without its folder
    line: int
    has_graph: bool = False
    why: str | None = None  # it stays `cached`


class FrameFiles:
    def __init__(self, cache: Path) -> None:
        self._folder = cache / PRECOMPILED

    def graphs_of(self, code: str) -> list[Path]:
        return sorted((self._folder / code).glob("[0-9]*.jsonl"))

    def notes_on(self, code: str) -> list[SavedHeader]:
        """Less those whose graphs another process did save."""
        saved = {file.stem.partition("-")[2] for file in self._folder.glob(f"{code}/[0-9]*.jsonl")}
        notes = sorted(self._folder.glob(f"{code}/cached-*.jsonl"))
        return [_header(file) for file in notes if file.stem.partition("-")[2] not in saved]

    def tiers(self, regions: Sequence[Region] = ()) -> tuple[FrameTier, ...]:
        """Of each frame that has a graph. Those of `regions` are named and counted as there."""
        headers = [*self.notes_on("*"), *map(_header, sorted(self._folder.glob("*/[0-9]*.jsonl")))]
        known = {region.name: region for region in regions if region.graphs}
        frames = []
        for name in dict.fromkeys([*known, *(each.name for each in headers if each.has_graph)]):
            own = [each for each in headers if each.name == name]
            if region := known.get(name):
                location, graphs = region.location, len(region.graphs)
            else:
                location, graphs = Location(own[0].file, own[0].line), sum(each.has_graph for each in own)
            why = own[0].why if own else "the bundle has no saved graph of it; `warm --fresh` saves one"
            frames.append(FrameTier(name, location, graphs, "cached" if why else "precompiled", why or NOT_ASKED))
        return tuple(frames)

    def write(self, code: str, rank: int, digest: str, header: SavedHeader, body: str, graph: bytes | None) -> Path:
        file = self._folder / code / f"{min(rank, 999):03}-{digest}.jsonl"
        if graph is not None:  # first, so that no reader finds a frame without it
            _write_once(self.graph_file(file), graph)
        _write_once(file, f"{json.dumps(encode(header))}\n{body}\n".encode())
        return file

    def write_note(self, code: str, digest: str, header: SavedHeader) -> Path:
        _write_once(file := self._folder / code / f"cached-{digest}.jsonl", f"{json.dumps(encode(header))}\n".encode())
        return file

    @staticmethod
    def read(file: Path) -> tuple[SavedHeader, str]:
        header, _, body = file.read_text().partition("\n")
        return decode(SavedHeader, json.loads(header)), body

    @staticmethod
    def graph_file(file: Path) -> Path:
        return file.with_suffix(".graph")


def _header(file: Path) -> SavedHeader:
    with file.open() as lines:
        return decode(SavedHeader, json.loads(lines.readline()))


def _write_once(file: Path, content: bytes) -> None:
    try:
        with file.open("rb") as present:
            present.read(1)  # `warm` keeps only what was read
    except FileNotFoundError:
        with replacing(file) as draft:
            draft.write_bytes(content)
