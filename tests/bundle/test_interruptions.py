"""Kills, a full disk and a crowd, on the store's own code. `test_serving.py` also kills the real `warm`."""

import errno
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys

import pytest
from bundle.synthetic import machine, sound_digest, tree, warm

from magicc.bundle.archive import Limits
from magicc.bundle.files import copy_cache
from magicc.bundle.leases import Lease, stamp_use
from magicc.bundle.manage.collect import collect
from magicc.bundle.manifest import read_manifest
from magicc.bundle.remote.ship import pack, pull, push, unpack
from magicc.errors import MagiccError

FORK = multiprocessing.get_context("fork")
KILLS = 20  # of each command
_WRITES = {"open", "write", "mkdir", "rename", "replace", "unlink", "rmdir", "link", "chmod", "sendfile", "flock"}


def in_child(action, *arguments):
    (child := FORK.Process(target=action, args=arguments)).start()
    return child


def ended(child):
    child.join()
    return child.exitcode


def killed_at(moment, action, count):
    """SIGKILL just before the `moment`th call that touches a file."""

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in _WRITES:
            count.value += 1
            if count.value == moment:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)
    action()
    sys.setprofile(None)


class Scene:
    """A store with an earlier bundle at `out`, and a remote that offers that one too."""

    def __init__(self, top):
        self.top, self.store, self.out = top, top / "live/store", top / "live/store/out"
        self.remote = str(top / "live/remote")
        self.new = pack(warm(top / "new", salt="new"), top / "archive").digest
        self.old = push(warm(top / "before/store/out", salt="old"), str(top / "before/remote")).digest
        push(top / "new", str(top / "offered"))
        warm(top / "before/store/other")

    def reset(self):
        shutil.rmtree(self.top / "live", ignore_errors=True)
        shutil.copytree(self.top / "before", self.top / "live")

    def run(self, command):
        {
            "warm": lambda: warm(self.out, salt="new"),
            "unpack": lambda: unpack(self.top / "archive", self.out, None, Limits()),
            "pull": lambda: pull(str(self.top / "offered"), self.out, None, Limits(), machine()),
            "push": lambda: push(self.top / "new", self.remote),
            "gc": lambda: collect(self.store, 0, None, False),
        }[command]()

    def served(self, command):
        """The digests that a reader would get, each of a bundle that is whole."""
        if command == "push":
            return {pull(self.remote, self.top / "pulled", None, Limits(), machine()).digest}
        if command == "gc":
            return {sound_digest(bundle) for bundle in self.store.glob("[!.]*")}
        return {sound_digest(self.out)}

    def finishes(self, command):
        self.run(command)
        assert self.served(command) == (set() if command == "gc" else {self.new})
        assert not [path for path in self.store.glob(".*") if path.is_dir()]


@pytest.mark.parametrize("command", ["warm", "unpack", "pull", "push", "gc"])
def test_a_kill_leaves_a_whole_bundle_and_a_rerun_finishes(tmp_path, command, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("magicc.bundle.manage.collect.files_in_use", lambda _: set())
    scene, seen = Scene(tmp_path), set()
    scene.reset()
    calls = FORK.Value("i", 0, lock=False)
    assert ended(in_child(killed_at, 0, lambda: scene.run(command), calls)) == 0
    for part in range(KILLS):
        scene.reset()
        moment = 1 + int((part + random.Random(part).random()) * (calls.value - 1) / KILLS)
        child = in_child(killed_at, moment, lambda: scene.run(command), FORK.Value("i", 0, lock=False))
        assert ended(child) == -signal.SIGKILL
        seen.add(frozenset(served := scene.served(command)))
        assert command == "gc" or served <= {scene.old, scene.new}
        scene.finishes(command)
    assert len(seen) > 1, "no kill came after the moment of publishing"


def on_a_full_disk(action, files, size):
    """Writes stop after `files` files, or in the middle of any file at `size` bytes."""
    left = [files]

    def refuse(event, details):
        if event == "open" and details[2] & os.O_CREAT:
            left[0] -= 1
            if left[0] < 0:
                raise OSError(errno.ENOSPC, "No space left on device")

    sys.addaudithook(refuse)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    try:
        action()
    except (OSError, MagiccError):
        os._exit(3)


@pytest.mark.parametrize("command", ["warm", "unpack", "pull", "push"])
def test_a_full_disk_leaves_the_earlier_bundle(tmp_path, command):
    scene = Scene(tmp_path)
    for files, size in ((1, 1 << 30), (15, 1 << 30), (999, 100), (999, 1500))[:: 2 if command == "push" else 1]:
        scene.reset()
        assert ended(in_child(on_a_full_disk, lambda: scene.run(command), files, size)) == 3
        assert scene.served(command) == {scene.old}
        scene.finishes(command)


def test_a_copy_that_ran_out_of_room_leaves_no_cut_file(bundle, tmp_path):
    manifest = read_manifest(bundle)
    assert ended(in_child(on_a_full_disk, lambda: copy_cache(bundle, manifest, tmp_path / "copy"), 999, 300)) == 3
    assert tree(tmp_path / "copy").items() < tree(bundle / "cache").items()


def test_eight_processes_share_a_store(tmp_path):
    store, loads, removals = tmp_path / "store", FORK.Value("i", 0), FORK.Value("i", 0)
    warm(store / "a")
    writing = FORK.Value("i", 3)

    def warming(seed):
        try:
            for turn in range(15):
                warm(store / random.Random(seed * 100 + turn).choice("ab"), salt=f"{seed}-{turn}")
        finally:
            with writing.get_lock():
                writing.value -= 1

    def loading(seed):
        chance = random.Random(seed)
        while writing.value:
            shutil.rmtree(copy := tmp_path / f"copy-{seed}", ignore_errors=True)
            with Lease(bundle := store / chance.choice("ab")) as lease:
                try:
                    copy_cache(bundle, read_manifest(bundle), copy)
                except MagiccError:
                    # It was not there, or `warm` replaced it. `gc` never takes one from under a reader.
                    assert lease.outdated or lease._descriptor is None
                    continue
                stamp_use(bundle)
            assert len({file.read_bytes() for file in copy.glob("*/*.so")}) == 1, "files of two bundles"
            loads.value += 1

    def collecting(_):
        while writing.value:
            removals.value += len(collect(store, 0, None, False).removed)

    roles = [warming] * 3 + [loading] * 3 + [collecting] * 2
    assert list(map(ended, [in_child(role, seed) for seed, role in enumerate(roles)])) == [0] * 8
    assert loads.value and removals.value
    for name in "ab":
        sound_digest(warm(store / name))
