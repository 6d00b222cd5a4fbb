"""Serve a bundle to a program that does not ask for it.

Its settings apply from the start, so that the program's own changes stand. The rest waits for the first compiled call:
a launcher or a data loader then copies nothing, and CUDA is not started before the program has forked or chosen a GPU.
"""

import functools
import os
import re
import tempfile
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from magicc.bundle.compilers import EXTENSIONS
from magicc.bundle.files import CACHE
from magicc.bundle.recorded import SHARED, Host, empty_manifest, write_host
from magicc.bundle.records import Manifest
from magicc.bundle.torch_cache.backends import ANY_WORLD, BACKEND_CACHE, backend_files
from magicc.dynamo.patches import Patch, when_imported
from magicc.dynamo.pins import lift_recompile_limit
from magicc.dynamo.settings import apply_setting, has_setting, is_compiler_setting
from magicc.errors import MagiccError
from magicc.serve.private import private_folder, share_folder
from magicc.trace.events import Happening, Instructions, Notice, Work
from magicc.trace.outcome import Counts

_CONFIG_MODULE = re.compile(r".*?\._?config(_comms)?(?=\.)")


def apply_at_start(instructions: Instructions, safely: Callable[..., Any]) -> None:
    if instructions.threads:
        torch.set_num_threads(instructions.threads)
    for name, value in instructions.settings.items():
        apply = functools.partial(safely, _apply_if_known, name, value)
        if is_compiler_setting(name) and (module := _CONFIG_MODULE.match(name)):
            when_imported(module[0], apply)
        else:
            apply()


def _apply_if_known(name: str, value: Any) -> None:
    if has_setting(name):  # another torch may lack it, and is then refused the bundle
        apply_setting(name, value)


class Serving:
    def __init__(self, instructions: Instructions, tell: Callable[[Happening], None]) -> None:
        self.served: dict[Path, Manifest] = {}
        self._instructions = instructions
        self.copy: Path | None = None
        self.refusal: Notice | None = None
        self.has_begun = False
        self.backend_roots = instructions.backend_roots
        self._backend_files: set[str] = set()
        self._folder = Path(instructions.folder)
        self._threads = 0
        self._tell = tell
        self._lock = threading.RLock()
        self._is_opening = False

    def prepare(self, safely: Callable[..., Any]) -> None:
        """Other compilers may look for their caches before the program's first compiled call."""
        if not os.environ.get("TRITON_CACHE_DIR", "").startswith(str(self._folder)):  # not a compile worker
            self._begin_before(Patch.TRITON_CACHE, safely)
            when_imported("torch._dynamo", functools.partial(safely, self._get_ahead))
        if os.environ.get(EXTENSIONS):
            from magicc.serve.extensions import reuse_extensions

            reuse_extensions(safely, lambda name: self._tell(Work(Counts(kernel_builds=1), name)))
        if self._instructions.updates:
            self._threads = torch.get_num_threads()
            share_folder(self._folder / SHARED)
            self._begin_before(Patch.MAGI_CALL, safely)
        if self.backend_roots:
            from magicc.serve.backends import ROOT_VARIABLE

            root = ANY_WORLD if ANY_WORLD in self.backend_roots else f"cp{os.environ.get('WORLD_SIZE', 1)}"
            os.environ[ROOT_VARIABLE] = str(self._private_folder() / CACHE / BACKEND_CACHE / root)
            self._begin_before(Patch.MAGI_CALL, safely)

    def _get_ahead(self) -> None:
        """A process that imports Dynamo will probably compile. Neither of these holds up its own work."""
        if self._instructions.copies_early and not (self.has_begun or self._is_opening):
            from magicc.bundle.copier import begin_copy
            from magicc.dynamo.preload import hash_triton_aside

            begin_copy(Path(self._instructions.bundles[0]), self._private_folder() / CACHE)
            if torch.version.cuda:
                hash_triton_aside()

    def new_backend_file(self) -> str | None:
        """One of those that the backend has added to its cache since the last question."""
        if not (self.backend_roots and self.copy):
            return None
        known, self._backend_files = self._backend_files, backend_files(self.copy / CACHE)
        added = sorted(self._backend_files - known)
        return str(Path(added[0]).relative_to(self.copy / CACHE / BACKEND_CACHE)) if added else None

    def _begin_before(self, patch: Patch, safely: Callable[..., Any]) -> None:
        def around(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if self.has_begun:
                return original(*args, **kwargs)
            safely(self.begin)
            # Serving may have added a listener.
            return (patch.find() if self.has_begun else original)(*args, **kwargs)

        patch.listen(around, safely)

    def begin(self) -> None:
        with self._lock:  # other threads' first calls wait for it
            if self.has_begun or self._is_opening:
                return
            self._is_opening = True
            try:
                self._open()
            finally:
                self.has_begun = True

    def _open(self) -> None:
        # `run` says these itself, and a program may have turned warnings into errors.
        warnings.filterwarnings("ignore", "magicc compiles a graph again|.* does not cover its range", RuntimeWarning)
        for bundle in map(Path, self._instructions.bundles):
            self._serve(bundle)
        if self._instructions.updates:
            self._keep_compiles()

    def _serve(self, bundle: Path) -> None:
        from magicc.bundle.manifest import read_manifest
        from magicc.serve.cached import serve_cache
        from magicc.serve.fit import ForeignBundleError

        manifest = None
        try:
            copy = self._private_folder()
            manifest = read_manifest(bundle)
            serve_cache(bundle, manifest, sets_threads=False, applies_settings=False)
        except MagiccError as error:
            misfits = error.misfits if isinstance(error, ForeignBundleError) else {}
            self.refusal = Notice("refused", error.message, error.code, misfits=misfits)
            self._tell(self.refusal)
            if manifest and manifest.serving.pins:  # the model still needs room for as many graphs
                lift_recompile_limit(manifest.serving.pins.recompile_limit)
        else:
            self.served[bundle], self.copy = manifest, copy
            self.new_backend_file()

    def _keep_compiles(self) -> None:
        from magicc.serve.cached import serve_cache
        from magicc.serve.environment import describe_environment
        from magicc.serve.pins import keep_new_entries
        from magicc.serve.precompiled import save_frames

        # By its first compiled call, a program that uses a GPU has put its tensors there.
        on_gpu = torch.cuda.is_initialized()
        for manifest in self.served.values():
            on_gpu = manifest.fingerprint.environment.gpu is not None
        environment = describe_environment(f"cuda:{torch.cuda.current_device()}" if on_gpu else "cpu")
        if not self.served:
            empty = empty_manifest(environment, self._threads)
            serve_cache(self._folder, empty, sets_threads=False, applies_settings=False)
        keep_new_entries()
        save_frames(private_folder() / CACHE, self._instructions.builds_packages)
        write_host(self._folder / SHARED, Host(environment, self._threads, bool(self.served)))

    def repeat_refusal(self) -> None:
        """In a forked child, which inherits it."""
        if self.refusal:
            self._tell(self.refusal)

    def _private_folder(self) -> Path:
        """`run` removes its folder, so a rank that is killed leaves no copy behind."""
        usual, tempfile.tempdir = tempfile.tempdir, str(self._folder) if self._folder.is_dir() else tempfile.tempdir
        try:
            return private_folder()
        finally:
            tempfile.tempdir = usual
