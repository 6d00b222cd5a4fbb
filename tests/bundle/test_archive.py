import io
import json
import os
import random
import shutil
import tarfile

import pytest
import zstandard
from bundle.synthetic import put, sound_digest, tree, warm
from kit import ROOT

from magicc.bundle.archive import Limits
from magicc.bundle.remote.ship import pack, unpack
from magicc.errors import MagiccError


def member(name, content=b"x", **fields):
    header = tarfile.TarInfo(name)
    header.size = len(content)
    for field, value in fields.items():
        setattr(header, field, value)
    return header.tobuf(tarfile.PAX_FORMAT) + content + bytes(-len(content) % 512)


def test_one_bundle_gives_the_same_bytes_and_comes_back(cache, bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy", copy_function=shutil.copyfile)
    os.utime(copy / "traces.json", (0, 0))
    (copy / "traces.json").chmod(0o755)
    digest = cache("pack", bundle, tmp_path / "a")[1]["digest"]
    cache("pack", copy, tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert cache("unpack", tmp_path / "a", tmp_path / "out", "--expect", "0" * 64)[0] == 1
    assert cache("unpack", tmp_path / "a", tmp_path / "out", "--expect", digest)[0] == 0
    assert tree(tmp_path / "out") == tree(bundle)
    plain = zstandard.ZstdDecompressor().stream_reader((tmp_path / "a").read_bytes()).read()
    with tarfile.open(fileobj=io.BytesIO(plain)) as tar:
        assert sorted(tar.getnames()) == sorted(tree(bundle))


def test_damage_is_not_packed_and_a_folder_is_not_overwritten(cache, bundle, tmp_path):
    cache("pack", bundle, tmp_path / "good")
    notes = put(tmp_path / "mine/notes.txt", "mine")
    assert cache("unpack", tmp_path / "good", notes.parent)[0] == 2 and notes.exists()
    next(bundle.glob("cache/*/*.so")).write_bytes(b"")
    assert cache("pack", bundle, tmp_path / "bad")[0] == 1 and not list(tmp_path.glob("*bad*"))


@pytest.mark.parametrize("after_manifest", [False, True])
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (lambda top: member("../../../escaped"), "outside"),
        (lambda top: member("cache/../../../../escaped"), "outside"),
        (lambda top: member(f"{top}/escaped"), "outside"),
        (lambda top: member("cache", b"", type=tarfile.SYMTYPE, linkname=str(top)) + member("cache/escaped"), "link"),
        (lambda top: member("traces.json", b"", type=tarfile.LNKTYPE, linkname=f"{top}/archive"), "link"),
        (lambda top: member("traces.json", b"", type=tarfile.FIFOTYPE), "not a plain file"),
        (lambda top: member("traces.json", size=1 << 50), "past the limit"),
        (lambda top: member("x" * (1 << 20)), "more than its files"),
        (lambda top: member("unlisted"), "manifest"),
    ],
)
def test_a_bad_archive_is_refused_and_writes_nothing(cache, bundle, tmp_path, members, cause, after_manifest):
    opening = member("manifest.json", (bundle / "manifest.json").read_bytes()) * after_manifest
    archive = put(tmp_path / "archive", zstandard.compress(opening + members(tmp_path) + bytes(10240)))
    before = tree(tmp_path)
    code, report = cache("unpack", archive, bundle)
    assert (code, tree(tmp_path)) == (2, before) and cause in report["error"]["message"]


@pytest.mark.parametrize("limit", [("--max-files", 5), ("--max-size", "2kB")])
def test_limits_are_applied_from_the_manifest_alone(cache, bundle, tmp_path, limit):
    opening = member("manifest.json", (bundle / "manifest.json").read_bytes())
    archive = put(tmp_path / "archive", zstandard.compress(opening))
    code, report = cache("unpack", archive, tmp_path / "out", *limit)
    assert (code, report["error"]["code"]) == (2, "too-large")


def test_a_mangled_archive_gives_the_bundle_or_leaves_the_earlier_one(bundle, tmp_path):
    packed, chance = pack(bundle, file := tmp_path / "archive").digest, random.Random(4)
    content, earlier, refused = file.read_bytes(), sound_digest(warm(tmp_path / "out", salt="earlier")), 0
    for trial in range(120):
        data, at = bytearray(content), chance.randrange(len(content))
        data[at] ^= 1 << chance.randrange(8)
        file.write_bytes(data if trial % 2 else content[:at])
        try:
            unpack(file, tmp_path / "out", None, Limits())
            earlier = packed
        except MagiccError:
            refused += 1
        assert sound_digest(tmp_path / "out") == earlier
    assert refused > 100


def test_a_bundle_of_an_earlier_release_keeps_its_digest(cache, tmp_path):
    sample = ROOT / "tests/samples/bundle_1"
    pinned = json.loads((sample / "manifest.json").read_text())["checksum"]
    assert cache("pack", sample, tmp_path / "old.tar.zst")[1]["digest"] == pinned
    assert cache("unpack", tmp_path / "old.tar.zst", tmp_path / "old", "--expect", pinned)[0] == 0
