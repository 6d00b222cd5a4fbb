import shutil
from pathlib import Path

import pytest

from magicc.bundle import copier
from magicc.bundle.manifest import read_manifest
from magicc.errors import DamageError

SAMPLE = Path(__file__).parents[1] / "samples/bundle_1"


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(copier, "FILES_WORTH_A_PROCESS", 0)
    return Path(shutil.copytree(SAMPLE, tmp_path / "bundle"))


def test_another_process_makes_the_copy(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(copier, "copy_cache", lambda *_: pytest.fail("copied in this process"))
    manifest = read_manifest(bundle)
    copier.copy_aside(bundle, manifest, tmp_path / "copy")
    cached = [name for name in manifest.files if name.startswith("cache/")]
    assert cached
    for name in cached:
        assert (tmp_path / "copy" / name.removeprefix("cache/")).read_bytes() == (bundle / name).read_bytes()


def test_damage_that_it_finds_is_named_here(bundle, tmp_path):
    (bundle / "traces.json").write_text("{}")
    with pytest.raises(DamageError, match=r"traces\.json is shorter"):
        copier.copy_aside(bundle, read_manifest(bundle), tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
