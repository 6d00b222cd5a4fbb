"""The `precompiled/` folder of a cache: saved frames, each under a name that its content decides.

There is no index, so any number of processes may write at once, and two folders merge by union.

    precompiled/<code>/<rank>-<digest>.jsonl    a header line, then the guards and the bytecode
    precompiled/<code>/<rank>-<digest>.graph    its graph, if it has one
    precompiled/<code>/<rank>-<digest>.native   after --native: how to call the package, or why there is none
    precompiled/<code>/<rank>-<digest>.pt2      the package that stands in for the graph
    precompiled/<code>/cached-<digest>.jsonl    only a header, which says why a graph was not saved

`<code>` is a digest of the frame's bytecode. Graphs are tried in the order of their `<rank>`.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from magicc.bundle.files import PRECOMPILED, replacing
from magicc.codec import decode, encode
from magicc.location import Location
from magicc.prove.records import Region
from magicc.trace.tiers import NOT_ASKED, FrameTier, Tier

NEEDS_AUTOGRAD = "training needs autograd, which a package lacks"


@dataclass(frozen=True)
class SavedHeader:
    name: str
    file: str  # without its folder
    line: int
    has_graph: bool = False
    why: str | None = None  # it stays `cached`


@dataclass(frozen=True)
class SavedPackage:
    why: str | None = None  # there is none
    device: str = "cpu"
    tensors: tuple[int, ...] = ()  # the graph's arguments that are its inputs
    carried: tuple[int, ...] = ()  # the ints that are the sizes of one more
    conditions: tuple[str, ...] = ()  # Python over those arguments, `A`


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
        saved = {file: _header(file) for file in sorted(self._folder.glob("*/[0-9]*.jsonl"))}
        headers = [*self.notes_on("*"), *saved.values()]
        known = {region.name: region for region in regions if region.graphs}
        frames = []
        for name in dict.fromkeys([*known, *(each.name for each in headers if each.has_graph)]):
            own = [each for each in headers if each.name == name]
            if region := known.get(name):
                location, graphs = region.location, len(region.graphs)
            else:
                location, graphs = Location(own[0].file, own[0].line), sum(each.has_graph for each in own)
            why = (
                own[0].why
                if any(each.has_graph or each.why for each in own)
                else "the bundle has no saved graph of it; `warm --fresh` saves one"
            )
            packages = (self.package_of(file) for file, each in saved.items() if each.name == name and each.has_graph)
            unbuilt = None if why else next((each.why for each in packages if each.why), None)
            tier: Tier = "cached" if why else "precompiled" if unbuilt else "native"
            frames.append(FrameTier(name, location, graphs, tier, why or unbuilt))
        return tuple(frames)

    def count_packages(self) -> int:
        return len(list(self._folder.glob("*/[0-9]*.pt2")))

    def count_unexported(self) -> int:
        """The graphs for which no package has been tried."""
        return sum(self.package_of(file).why == NOT_ASKED for file in self._folder.glob("*/[0-9]*.graph"))

    @staticmethod
    def package_of(file: Path) -> SavedPackage:
        try:
            package = decode(SavedPackage, json.loads(file.with_suffix(".native").read_bytes()))
        except FileNotFoundError:
            return SavedPackage(NOT_ASKED)
        # A warm of a damaged bundle keeps only the sound files.
        return package if package.why or FrameFiles.package_file(file).exists() else SavedPackage(NOT_ASKED)

    @staticmethod
    def package_file(file: Path) -> Path:
        return file.with_suffix(".pt2")

    @staticmethod
    def add_package(file: Path, build: Callable[[Path], SavedPackage]) -> None:
        """Of several processes that have traced the same graph, one builds it."""
        from filelock import FileLock, Timeout

        with suppress(Timeout), FileLock(file.with_suffix(".lock"), timeout=0), TemporaryDirectory() as scratch:
            if FrameFiles.package_of(file).why == NOT_ASKED:
                file.with_suffix(".native").unlink(missing_ok=True)
                package = build(built := Path(scratch, "graph.pt2"))
                if not package.why:
                    _write_once(FrameFiles.package_file(file), built.read_bytes())
                _write_once(file.with_suffix(".native"), json.dumps(encode(package)).encode())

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
