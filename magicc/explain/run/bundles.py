"""The bundles of one `magicc run`, as its parent sees them: what each process is told, and what `--update` keeps."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicc.bundle.compilers import CACHE_VARIABLES, COMPILERS, cache_folders, stored_caches
from magicc.bundle.files import CACHE, copy_cache
from magicc.bundle.fit import disagreements, settings_of, threads_to_set
from magicc.bundle.leases import Lease, stamp_use
from magicc.bundle.manifest import is_bundle, read_manifest
from magicc.bundle.recorded import RECORDED_PINS, SHARED
from magicc.bundle.records import Manifest
from magicc.config.variables import expand_home
from magicc.errors import DamageError, InputError, MagiccError
from magicc.trace.events import Notice

if TYPE_CHECKING:  # the command waits for these imports, and only `--update` needs them
    from magicc.bundle.update import Update

SAVE_SECONDS = 30  # a service may be killed without warning, so what it compiles is kept this soon


@dataclass(frozen=True)
class Updating:
    """How to add to the bundle what the command compiles."""

    caches: tuple[str, ...] = ()  # variables of further compilers
    is_fresh: bool = False  # serve nothing from the bundle that is there
    replaces: Callable[[Manifest], bool] = lambda manifest: False
    builds_packages: bool = False  # trace every frame, and give its graph a native package


class Bundles:
    def __init__(self, paths: Sequence[Path], updating: Updating | None, leases: ExitStack) -> None:
        """The processes check the rest of each bundle, since only they can describe their host."""
        self.paths = list(dict.fromkeys(path.resolve() for path in paths))
        self.manifests: dict[Path, Manifest] = {}
        self.refusals: list[Notice] = []
        self.updating = updating
        self._out = self.paths[0] if updating else None
        self._update: Update | None = None
        self._saved_work, self._saved_at = 0, time.monotonic()
        if self._out and updating:
            from magicc.bundle.staging import require_replaceable

            require_replaceable(self._out)
            self.paths = [self._out] if is_bundle(self._out) and not updating.is_fresh else []
        for path in self.paths:
            leases.enter_context(Lease(path))
            self._open(path)
        for (path, manifest), (other, theirs) in combinations(self.manifests.items(), 2):
            if found := [f"{name} is {a} and {b}" for name, a, b in disagreements(manifest, theirs)]:
                message = f"{path} and {other} cannot serve one process: {'; '.join(found)}"
                raise InputError("usage", message, hint="warm them with the same `threads`, `settings` and `env`")

    @property
    def threads(self) -> int | None:
        return next(filter(None, (threads_to_set(each, os.environ) for each in self.manifests.values())), None)

    @property
    def settings(self) -> dict[str, Any]:
        if self.updating and not self.manifests:
            return dict(RECORDED_PINS.settings)
        return {name: value for each in self.manifests.values() for name, value in settings_of(each).items()}

    def environment(self, folder: Path) -> dict[str, str]:
        """The command's variables. Other compilers read their caches before any compiled call, so those are copied."""
        if not (self.manifests or self.updating):
            return dict(os.environ)
        variables = [*CACHE_VARIABLES, *self.updating.caches] if self.updating else []
        env: dict[str, str] = {}
        for path, manifest in self.manifests.items():
            files = {name: each for name, each in manifest.files.items() if name.startswith(f"{CACHE}/{COMPILERS}/")}
            with suppress(DamageError):  # each process finds that too, and says so
                copy_cache(path, replace(manifest, files=files), folder / SHARED / CACHE)
                variables += stored_caches(manifest)
            env |= expand_home(manifest.serving.env)
        caches = cache_folders(folder / SHARED / CACHE, variables)
        # Serving sets these two as well, but torch and Triton read them before the first compiled call.
        return {"TORCH_WARM_POOL": "0", **os.environ, "TRITON_CACHE_AUTOTUNING": "1", **caches, **env}

    def save_meanwhile(self, folder: Path, argv: Sequence[str], work: int) -> None:
        """`work` counts all that has been compiled so far. The command's signals must not wait for another writer."""
        if work > self._saved_work and time.monotonic() - self._saved_at > SAVE_SECONDS:
            with suppress(BlockingIOError):
                self.save(folder, argv, has_ended=False)
                self._saved_work = work
            self._saved_at = time.monotonic()

    def save(
        self, folder: Path, argv: Sequence[str], has_ended: bool = True, needs_graph: bool = False
    ) -> "Update | None":
        """All that this run has added. A failure is not raised, since the command's status must pass through."""
        if not (self._out and self.updating):
            return None
        from magicc.bundle.update import Update, add_compiled

        on_wait = (lambda: None) if has_ended else _give_way
        try:
            latest = add_compiled(
                folder / SHARED, self._out, argv, self.updating.replaces, on_wait, has_ended, needs_graph
            )
        except BlockingIOError:
            raise
        except (OSError, MagiccError) as error:
            latest = Update(refused=str(error))
        earlier = self._update or Update()
        self._update = replace(
            latest,
            files=earlier.files + latest.files,
            graphs=earlier.graphs + latest.graphs,
            replaced=earlier.replaced or latest.replaced,
        )
        return self._update

    def _open(self, path: Path) -> None:
        try:
            self.manifests[path] = read_manifest(path)
        except InputError:
            raise
        except MagiccError as error:
            code = "damaged" if isinstance(error, DamageError) else error.code
            self.refusals.append(Notice("refused", error.message, code))
        else:
            stamp_use(path)


def _give_way() -> None:
    raise BlockingIOError
