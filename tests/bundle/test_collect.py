import os
import subprocess
import sys
import time

from bundle.synthetic import add_graph, put, sound_digest, tree, warm

from magicc.bundle.layout import folder_bytes
from magicc.bundle.leases import Lease, stamp_use
from magicc.bundle.staging import writer_lock


def aged(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)
    return path


def left(store):
    return sorted(path.name for path in store.glob("[!.]*"))


def test_the_least_recently_used_goes_first(cache, tmp_path):
    for days, name in enumerate("cba", start=1):
        aged(warm(tmp_path / name), days)
    stamp_use(tmp_path / "a")
    limit, before = 2 * folder_bytes(tmp_path / "a"), tree(tmp_path)
    planned = cache("gc", tmp_path, "--max-size", limit, "--dry-run")[1]["removed"]
    assert tree(tmp_path) == before
    assert cache("gc", tmp_path, "--max-size", limit)[1]["removed"] == planned and left(tmp_path) == ["a", "c"]
    assert cache("gc", tmp_path, "--max-age", "12h")[0] == 0 and left(tmp_path) == ["a"]
    sound_digest(tmp_path / "a")


def test_what_is_used_written_or_not_a_cache_stays(cache, tmp_path):
    store, outside = tmp_path / "store", warm(tmp_path / "outside")
    for name in ("idle", "leased", "noted", "written"):
        warm(store / name)
    put(store / "noted/cache/notes.txt", "mine")
    put(store / "site/manifest.json", '{"name": "an app"}')
    (store / "link").symlink_to(outside)
    with Lease(store / "leased"), writer_lock(store / "written"):
        report = cache("gc", store, "--max-size", 0)[1]
    assert left(store) == ["leased", "link", "noted", "site", "written"] and sound_digest(outside)
    assert (len(report["spared"]), report["findings"][0]["code"]) == (3, "over-limit")
    assert cache("gc", outside / "cache", "--max-size", 0)[0] == 2


def test_a_plain_folder_loses_old_cache_files_only_while_nobody_maps_one(cache, tmp_path):
    add_graph(tmp_path, "old")
    mine = ["ab/notes.py", "fxgraph/ab/cd/notes", f"{'a' * 64}/weights.json"]
    for name in mine:
        put(tmp_path / name, "mine")
    old = list(tree(tmp_path))
    for name in old:
        aged(tmp_path / name, 40)
    program = "import mmap, sys; f = open(sys.argv[1], 'r+b'); m = mmap.mmap(f.fileno(), 0); print(flush=True); input()"
    fresh = add_graph(tmp_path, "new")
    mapped = max(tmp_path.glob("*/*.so"), key=os.path.getmtime)
    with subprocess.Popen([sys.executable, "-c", program, mapped], stdin=-1, stdout=-1) as user:
        user.stdout.readline()
        assert cache("gc", tmp_path, "--max-age", "30d")[1]["removed"] == []
        user.communicate(b"\n")
    cache("gc", tmp_path, "--max-age", "30d")
    assert fresh.exists()
    assert {name for name in old if (tmp_path / name).exists() and "tags/" not in name} == set(mine)
