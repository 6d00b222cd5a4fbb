"""Serve a bundle to a program that does not ask for it.

Its settings apply from the start, so that the program's own changes stand. The rest waits for the first compiled call:
a launcher or a data loader then copies nothing, and CUDA is not started before the program has forked or chosen a GPU.
"""

import functools
import re
import tempfile
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from magicc.errors import MagiccError
from magicc.records.manifest import Manifest
from magicc.records.run_events import Happening, Instructions, Notice
from magicc.torchapi.imports import when_imported
from magicc.torchapi.pins import lift_recompile_limit
from magicc.torchapi.settings import apply_setting, has_setting, is_compiler_setting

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
    def __init__(self, bundle: Path, folder: Path, tell: Callable[[Happening], None]) -> None:
        self.bundle = bundle
        self.manifest: Manifest | None = None  # once it is served
        self.copy: Path | None = None
        self.refusal: Notice | None = None
        self.has_begun = False
        self._folder = folder
        self._tell = tell
        self._lock = threading.RLock()
        self._is_opening = False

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
        from magicc.runtime.ordinary import serve_cache
        from magicc.runtime.private import private_folder
        from magicc.store.manifest import read_manifest

        # `run` says these itself, and a program may have turned warnings into errors.
        warnings.filterwarnings("ignore", "magicc compiles a graph again|.* does not cover its range", RuntimeWarning)
        manifest = None
        try:
            copy = self._in_run_folder(private_folder)
            manifest = read_manifest(self.bundle)
            serve_cache(self.bundle, manifest, sets_threads=False, applies_settings=False)
        except MagiccError as error:
            self.refusal = Notice("refused", error.message, error.code)
            self._tell(self.refusal)
            if manifest and manifest.serving.pins:  # the model still needs room for as many graphs
                lift_recompile_limit(manifest.serving.pins.recompile_limit)
        else:
            self.manifest, self.copy = manifest, copy

    def repeat_refusal(self) -> None:
        """In a forked child, which inherits it."""
        if self.refusal:
            self._tell(self.refusal)

    def _in_run_folder(self, make: Callable[[], Path]) -> Path:
        """`run` removes its folder, so a rank that is killed leaves no copy behind."""
        usual, tempfile.tempdir = tempfile.tempdir, str(self._folder) if self._folder.is_dir() else tempfile.tempdir
        try:
            return make()
        finally:
            tempfile.tempdir = usual
