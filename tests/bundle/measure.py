"""`python tests/bundle/measure.py BUNDLE`: time `cache ls` and `cache verify` on copies of the bundle's first entry."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from magicc.bundle.files import list_artifacts
from magicc.bundle.manifest import read_manifest, write_manifest
from magicc.bundle.torch_cache.entries import content_name, graph_entries

CACHE = [sys.executable, "-m", "magicc", "cache"]
HASH = "import hashlib, pathlib, sys\nfor f in pathlib.Path(sys.argv[1]).rglob('*'):\n"
HASH += "    f.is_file() and hashlib.sha256(f.read_bytes())"


def show(title, *command):
    """The median of five whole processes, after one that fills the page cache."""
    runs = []
    for _ in range(6):
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        runs.append((time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3))
    wall, cpu, memory = map(statistics.median, zip(*runs[1:], strict=True))
    print(f"{title:<34}{wall:6.2f} s {cpu:6.2f} s of CPU {memory:5.0f} MB", flush=True)


def fill(cache, entry, count):
    for at in range(count):
        key = content_name(b"%d" % at)
        (folder := cache / "fxgraph" / key[:2] / f"f{key}").mkdir(parents=True, exist_ok=True)
        if not (folder / entry.name).exists():
            os.link(entry, folder / entry.name)


with tempfile.TemporaryDirectory() as scratch:
    bundle = Path(shutil.copytree(sys.argv[1], Path(scratch, "bundle")))
    first = next(graph_entries(bundle / "cache"))
    print(f"one entry has {first.stat().st_size:,} bytes")
    show("import torch", sys.executable, "-c", "import torch")
    for entries in (1000, 10_000):
        fill(bundle / "cache", first, entries - 1)
        show(f"ls, {entries:,} entries", *CACHE, "ls", bundle / "cache")
    write_manifest(bundle, replace(read_manifest(bundle), files=list_artifacts(bundle)))
    show("SHA-256 of the same files", sys.executable, "-c", HASH, bundle)
    show("verify, as a plain folder", *CACHE, "verify", bundle / "cache")
    show("verify, as a bundle", *CACHE, "verify", bundle)
