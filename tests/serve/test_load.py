import gc

import pytest

import magicc
from magicc.serve import opening


@pytest.mark.parametrize("collects", [True, False])
def test_the_collector_rests_during_a_load_and_is_then_as_it_was(tmp_path, monkeypatch, request, collects):
    seen = []
    read = opening.read_manifest
    monkeypatch.setattr(opening, "read_manifest", lambda bundle: seen.append(gc.isenabled()) or read(bundle))
    request.addfinalizer(gc.enable)
    (gc.enable if collects else gc.disable)()
    with pytest.raises(magicc.MagiccError):
        magicc.load(tmp_path)
    assert (seen, gc.isenabled()) == ([False], collects)
