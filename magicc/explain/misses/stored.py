"""What a bundle or a cache folder held when a lookup missed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.entries import (
    EntryError,
    graph_entries,
    graph_key_in,
    graph_of,
    key_lines,
    read_fields,
    read_tag,
)
from magicc.explain.compiles.stacks import is_users
from magicc.explain.misses.key_fields import Keyed, keyed
from magicc.trace.compilations import GRAPH_LINE

MAX_ENTRIES = 1000  # the newest, among which the nearest is looked for


@dataclass(frozen=True)
class Stored:
    folder: Path
    before: float | None  # in a folder that the command writes to, later files do not count
    manifest: Manifest | None
    bundle: Path | None = None

    @property
    def place(self) -> str:
        return "in the bundle" if self.manifest else "in the cache"

    def files(self, key: str) -> list[Path]:
        folder = self.folder / "aotautograd" / key if key[:1] == "a" else self.folder / "fxgraph" / key[1:3] / key
        return self._present(file for file in folder.glob("*") if not file.name.startswith("."))

    def graph_files(self) -> list[Path]:
        # Another backend has a folder for each of its own keys, and a new key's is empty.
        elsewhere = self.bundle.glob("**/fxgraph/*/*/[!.]*") if self.bundle else ()
        return self._present(graph_entries(self.folder)) or self._present(elsewhere)

    def damage(self, key: str) -> str | None:
        for file in self.files(key):
            try:
                read_fields(file, checked=True)
            except EntryError as error:
                return f"{file.relative_to(self.folder)} cannot be read: {error}"
        return None

    def refers_to(self, autograd_key: str, graph_key: str) -> bool:
        with suppress(EntryError):
            return any(graph_key_in(read_fields(file)) == graph_key for file in self.files(autograd_key))
        return False

    def _present(self, files: Iterable[Path]) -> list[Path]:
        """The newest first."""
        dated = []
        for file in files:
            with suppress(OSError):
                dated.append((file.stat().st_mtime, file))
        return [file for made, file in sorted(dated, reverse=True) if self.before is None or made < self.before]


class Graphs:
    """Reads each entry once, however many misses are compared with it."""

    def __init__(self) -> None:
        self._read: dict[Path, Keyed | None] = {}
        self._texts: dict[tuple[str, str], tuple[str, str]] = {}

    def read(self, files: list[Path], with_tags: bool) -> list[Keyed]:
        for file in files[:MAX_ENTRIES]:
            if file not in self._read:
                self._read[file] = self._entry(file, with_tags)
        return [graph for file in files[:MAX_ENTRIES] if (graph := self._read[file])]

    def _entry(self, file: Path, with_tags: bool) -> Keyed | None:
        try:
            fields = read_fields(file)
            guards = graph_of(file, fields).guards
        except EntryError:
            return None
        key = file.parent.name
        graph = keyed(key, key_lines(fields), read_tag(file.parents[3], key) if with_tags else {}, guards)
        # Entries have hundreds of settings in common.
        shared = {name: self._texts.setdefault(each, each) for name, each in graph.fields.items()}
        lines = GRAPH_LINE.findall(str(fields.get("inductor_post_grad_graph_str")))
        files = frozenset(Path(name).name for name in {line[0] for line in lines} if is_users(name))
        return Keyed(key, shared, guards, files) if shared else None
