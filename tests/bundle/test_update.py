"""Adding what a command compiled to a bundle."""

import threading
from contextlib import ExitStack
from dataclasses import replace

import pytest
from bundle import synthetic
from bundle.synthetic import ELSEWHERE, HERE, add_graph, put, sound_digest, tree

from magicc.bundle.manifest import read_manifest
from magicc.bundle.recorded import SHARED, Host, write_host
from magicc.bundle.staging import writer_lock
from magicc.bundle.update import add_compiled
from magicc.explain.run import bundles


@pytest.fixture
def compiled(tmp_path):
    def run(*graphs, environment=HERE, is_served=True, salt=""):
        shared = tmp_path / "-".join(["run", *graphs, salt]) / SHARED
        for name in graphs:
            add_graph(shared / "cache", name, salt=salt)
        put(shared / "cache/locks/a.lock", "")
        put(shared / "cache/ab/cut.so.12.tmp", "")
        write_host(shared, Host(environment, 1, is_served))
        return shared

    return run


def test_several_writers_lose_nothing_and_keep_one_of_each(compiled, tmp_path):
    out = tmp_path / "bundle"
    runs = [compiled("common", f"own{at}", is_served=False, salt=str(at)) for at in range(6)]
    writers = [threading.Thread(target=add_compiled, args=(shared, out, ["serve"])) for shared in runs]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    manifest = read_manifest(out)
    assert sound_digest(out) and manifest.coverage.graphs == 7
    assert not [name for name in manifest.files if name.endswith((".lock", ".tmp"))]


def test_a_configs_bundle_keeps_its_proof_and_all_of_its_files(bundle, compiled):
    before, manifest = tree(bundle), read_manifest(bundle)
    update = add_compiled(compiled("first", "third", salt="again"), bundle, ["serve"])
    assert (update.graphs, update.digest) == (1, sound_digest(bundle))
    assert read_manifest(bundle).coverage == manifest.coverage
    assert before.items() - tree(bundle).items() == {("manifest.json", before["manifest.json"])}
    assert add_compiled(compiled("third"), bundle, ["serve"]) == replace(update, files=0, graphs=0)


@pytest.mark.parametrize(
    ("environment", "words"),
    [(ELSEWHERE, "instruction set"), (replace(HERE, cpu_features=("avx", "avx2", "gfni")), "may use gfni")],
)
def test_kernels_of_another_cpu_are_not_added(bundle, compiled, environment, words):
    before = tree(bundle)
    assert words in add_compiled(compiled("third", environment=environment), bundle, ["serve"]).refused
    assert tree(bundle) == before


def test_an_entry_is_not_added_under_another_writers_key_tag(bundle, compiled):
    shared = compiled()
    add_graph(shared / "cache", "first", guards="other")
    put(next(shared.glob("cache/tags/*")), '{"the default dtype": "torch.float64"}')
    assert add_compiled(shared, bundle, ["serve"]).graphs == 0


def test_only_a_recorded_bundle_is_started_anew_when_damaged(bundle, compiled, tmp_path):
    add_compiled(compiled("first", is_served=False), recorded := tmp_path / "recorded", ["serve"])
    for each in (bundle, recorded):
        next(each.glob("cache/*/*.so")).write_bytes(b"cut")
    shared = compiled("third", is_served=False)
    assert add_compiled(shared, bundle, ["serve"]).refused == "it was damaged"
    assert add_compiled(shared, recorded, ["serve"]).replaced == "it was damaged" and sound_digest(recorded)


def test_a_service_that_never_ends_is_saved_meanwhile_without_waiting_for_a_lock(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "SAVE_SECONDS", -1)
    out, folder = tmp_path / "bundle", compiled("first", is_served=False).parent
    served = bundles.Bundles([out], bundles.Updating(), ExitStack())
    with writer_lock(out):
        served.save_meanwhile(folder, ["serve"], work=1)
    assert not out.exists()
    served.save_meanwhile(folder, ["serve"], work=1)
    assert sound_digest(out) and served.save(folder, ["serve"]).graphs == 1


def test_an_unknown_compilers_files_wait_for_the_end_of_the_command(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "SAVE_SECONDS", -1)
    out, shared, index = (
        tmp_path / "bundle",
        compiled("first", is_served=False),
        "cache/compilers/NUMBA_CACHE_DIR/index",
    )
    put(shared / "cache/compilers/DG_JIT_CACHE_DIR/kernel", "whole")
    put(shared / index, "one")
    served = bundles.Bundles([out], bundles.Updating(("NUMBA_CACHE_DIR",)), ExitStack())
    served.save_meanwhile(shared.parent, ["serve"], work=1)
    assert (out / "cache/compilers/DG_JIT_CACHE_DIR/kernel").exists()
    put(shared / index, "one, two")
    served.save(shared.parent, ["serve"])
    assert sound_digest(out) and (out / index).read_text() == "one, two"


def test_bundles_that_cannot_share_a_process_are_refused_before_the_command_starts(bundle, tmp_path):
    other = synthetic.warm(tmp_path / "other", environment=replace(HERE, cpu_features=("avx512_vnni",)))
    with ExitStack() as leases, pytest.raises(bundles.InputError, match="cannot serve one process"):
        bundles.Bundles([bundle, other], None, leases)
