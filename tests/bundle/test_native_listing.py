from dataclasses import replace

import pytest
from bundle.synthetic import put, warm

from magicc.bundle.files import list_artifacts
from magicc.bundle.manifest import read_manifest, write_manifest
from magicc.bundle.native import write_index
from magicc.serve.native.records import Index, Package, PackagePart


def native(place, guard="n >= 2", content="code"):
    bundle, part = warm(place), PackagePart("tuple")
    package = Package("graph-1.pt2", {"n": 4}, False, part, part, part, {}, (guard,), (), {}, {}, {})
    write_index(put(bundle / "native" / package.file, content).parent, Index((package,)))
    write_manifest(bundle, replace(read_manifest(bundle), files=list_artifacts(bundle)))
    return bundle


@pytest.mark.parametrize("command", ["ls", "show"])
def test_packages_are_listed(cache, tmp_path, command):
    bundle = native(tmp_path / "a")
    [package] = cache(command, bundle)[1]["native"]
    assert (package["point"], package["guards"], package["bytes"]) == ({"n": 4}, ["n >= 2"], 4)
    assert "native/graph-1.pt2" in cache(command, bundle, text=True)[1]
    assert "1 native package" in cache(command, tmp_path, text=True)[1]


def test_diff_tells_packages_apart(cache, bundle, tmp_path):
    first = native(tmp_path / "a")
    for other, sides in ((bundle, ("1", None)), (native(tmp_path / "b", "n >= 3"), ("n >= 2", "n >= 3"))):
        code, report = cache("diff", first, other)
        [difference] = report["differences"]
        assert code == 1 and "native" in difference["subject"] and (difference["a"], difference["b"]) == sides
    code, report = cache("diff", first, native(tmp_path / "c", content="built again"))
    assert code == 0 and "only in their bytes" in report["notes"][-1]


@pytest.mark.parametrize("name", ["native/graph-1.pt2", "native/index.json", "manifest.json"])
def test_the_advice_for_a_lost_package_builds_it_again(cache, tmp_path, name):
    bundle = native(tmp_path / "a")
    put(bundle / name, "")
    assert "warm --native" in cache("verify", bundle, "--repair")[1]["findings"][0]["fix"]
    assert cache("ls", bundle)[0] == 1
