"""A bundle's variables and thread count hold for the whole process: put them in force, or say that they are not."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch

from magicc.bundle.fit import cpu_threads, disagreements, thread_note, threads_to_set
from magicc.bundle.records import Manifest
from magicc.config.variables import expand_home
from magicc.dynamo.variables import read_already, set_variables
from magicc.serve.fit import require_environment

_loaded: list[Manifest] = []


@contextmanager
def in_force(bundle: Path, manifest: Manifest, sets_threads: bool, defaults: Mapping[str, str] = {}) -> Iterator[None]:
    """Check that the bundle fits, with its variables set. If it or the block fails, they are as they were."""
    variables = expand_home(manifest.serving.env)
    late = read_already([name for name, value in variables.items() if os.environ.get(name) != value])
    unset = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(unset)
    # Before the check, since they may choose the GPU or the instruction set.
    earlier = set_variables(variables) | dict.fromkeys(unset)
    try:
        require_environment(bundle, manifest, _conflicts(manifest))
        yield
    except BaseException:
        set_variables(earlier)
        raise
    threads = cpu_threads(manifest)
    if sets_threads and threads and not any(map(cpu_threads, _loaded)):  # once: a later change by the program stands
        asked = {**os.environ, **earlier}
        if note := thread_note(manifest, asked):
            _warn(f"{bundle}: {note}")
        if count := threads_to_set(manifest, asked):
            torch.set_num_threads(count)
    for name, reader in late.items():
        _warn(f"{bundle}: {name} may not be in force, as {reader} may have read it; set it before the process starts")
    _loaded.append(manifest)


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=1)


def _conflicts(manifest: Manifest) -> list[str]:
    return [
        f"{name} is {mine} in it and {theirs} in a bundle already loaded"
        for other in _loaded
        for name, mine, theirs in disagreements(manifest, other)
    ]
