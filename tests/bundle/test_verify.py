import os
from pathlib import Path

import pytest
from bundle.synthetic import add_graph, harms, put, tree

from magicc.bundle.files import copy_cache, sound_part
from magicc.bundle.manage.verify import verify
from magicc.bundle.manifest import read_manifest
from magicc.bundle.secrets import is_secret_argument, is_secret_variable
from magicc.bundle.torch_cache.tags import tagged_key
from magicc.errors import CannotRunError, DamageError


def test_every_harm_to_every_file_of_a_bundle_is_found_and_nothing_is_copied(bundle, tmp_path):
    assert verify(bundle, False).damaged == ()
    for seed, (name, content) in enumerate(tree(bundle).items()):
        for harmed in [*harms(content, seed).values(), None]:
            (bundle / name).unlink() if harmed is None else (bundle / name).write_bytes(harmed)
            assert verify(bundle, False).damaged == (str(bundle / name),)
            with pytest.raises(DamageError, match=Path(name).name):
                copy_cache(bundle, read_manifest(bundle), tmp_path / "served")
        (bundle / name).write_bytes(content)
    assert not (tmp_path / "served").exists()


def test_repair_moves_only_what_is_bad(cache, bundle):
    before = tree(bundle)
    kernel, pipe = sorted(bundle.glob("cache/*/*.so"))
    kernel.write_bytes(b"")
    pipe.unlink()
    os.mkfifo(pipe)
    put(bundle / "cache/aa/stranger.py", "print()")
    code, report = cache("verify", bundle)
    assert (code, [finding["code"] for finding in report["findings"]]) == (1, ["damaged", "damaged", "foreign"])
    code, report = cache("verify", bundle, "--repair")
    assert (code, len(report["quarantined"])) == (1, 3) and all(map(os.path.lexists, report["quarantined"]))
    assert tree(bundle) == {name: content for name, content in before.items() if not name.endswith(".so")}


def test_a_plain_folder_is_checked_by_names_and_structure(cache, tmp_path):
    add_graph(tmp_path, "first")
    assert "a flipped bit, goes unseen" in cache("verify", tmp_path, text=True)[1]
    for name, content in tree(tmp_path).items():
        has_hash = name.endswith(".py") or "." not in name
        for how, harmed in harms(content).items():
            if has_hash or how != "flipped":
                (tmp_path / name).write_bytes(harmed)
                assert verify(tmp_path, False).damaged == (str(tmp_path / name),), how
        (tmp_path / name).write_bytes(content)


def test_repair_of_a_plain_folder_takes_a_triton_kernel_whole(cache, tmp_path):
    add_graph(tmp_path, "first")
    put(add_graph(tmp_path, "second").with_name("stranger"), "no entry")
    put(tmp_path / "notes.txt", "mine")
    next(tmp_path.glob("triton/*/first.cubin")).write_bytes(b"\x7fELF")
    moved = {Path(file).name for file in cache("verify", tmp_path, "--repair")[1]["quarantined"]}
    assert moved == {"first.cubin", "first.json", "__grp__first.json", "stranger"}
    assert cache("verify", tmp_path)[0] == 0 and (tmp_path / "notes.txt").exists()


def test_an_entry_is_not_salvaged_without_its_tag(bundle):
    manifest = read_manifest(bundle)
    tag = next(name for name, artifact in manifest.files.items() if artifact.kind == "key-tag")
    lost = {name for name in manifest.files if name.startswith("cache/")} - sound_part(bundle, manifest, {tag})
    assert sorted(manifest.files[name].kind for name in lost) == ["autograd-entry", "graph-entry", "key-tag"]


def test_other_facts_get_another_key_and_are_named_once(bundle, tmp_path):
    key = next(bundle.glob("cache/tags/*")).stem
    assert tagged_key(tmp_path, key, {"the default dtype": "a"}) == (key, [])
    other, said = tagged_key(tmp_path, key, {"the default dtype": "b"})
    assert other != key and said == ["the default dtype is b here and a in the bundle"]
    assert tagged_key(tmp_path, key, {"the default dtype": "b"}) == (other, [])
    with pytest.raises(CannotRunError, match="other custom ops"):
        copy_cache(bundle, read_manifest(bundle), tmp_path)


def test_what_counts_as_a_secret():
    secret = ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "WANDB_API_KEY", "TORCHINDUCTOR_REDIS_PASSWORD"]
    harmless = ["TOKENIZERS_PARALLELISM", "TORCH_COMPILE_CACHE_KEY_TAG", "MAX_TOKENS", "PATH", "OMP_NUM_THREADS"]
    assert [name for name in secret + harmless if is_secret_variable(name, "1")] == secret
    assert is_secret_variable("TORCH_CACHE", "redis://me:word@cache.invalid/0")
    assert is_secret_argument("hub", {"token": "x"}) and not is_secret_argument("pad_token", "<pad>")
