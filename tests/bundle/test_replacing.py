import pytest
from bundle.synthetic import put, sound_digest, tree, warm

from magicc.bundle.staging import receiving
from magicc.errors import InputError


@pytest.fixture
def replacers(cache, tmp_path):
    source = warm(tmp_path / "source", salt="newer")
    cache("pack", source, tmp_path / "new.tar.zst")
    cache("push", source, tmp_path / "remote")
    return [
        ("unpack", tmp_path / "new.tar.zst"),
        ("pull", "--any-machine", tmp_path / "remote"),
        ("merge", source, "--out"),
    ]


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "cache/notes.txt", "sources/notes.txt", "native/mine.pt2"])
def test_a_file_of_the_users_is_named_and_kept(cache, bundle, replacers, name, damaged):
    put(bundle / name, "mine")
    if damaged:
        put(bundle / "manifest.json", "")
    before = tree(bundle)
    for command in replacers:
        code, report = cache(*command, bundle)
        assert code == 2 and name in report["error"]["message"]
    with pytest.raises(InputError, match=name):
        warm(bundle)
    cache("gc", bundle.parent, "--max-size", 0)
    assert tree(bundle) == before


def test_a_file_that_comes_during_the_work_is_kept(bundle):
    with pytest.raises(InputError, match="notes"), receiving(bundle):
        put(bundle / "notes.txt", "mine")
    assert (bundle / "notes.txt").exists() and sound_digest(bundle)


@pytest.mark.parametrize("kept", [None, 0, 300])
def test_litter_and_a_damaged_manifest_do_not_block(bundle, kept):
    for name in (".DS_Store", "cache/._aa", "sources/__pycache__/model.pyc"):
        put(bundle / name, "litter")
    put(bundle / "manifest.json", (bundle / "manifest.json").read_bytes()[:kept])
    assert sound_digest(warm(bundle))


@pytest.mark.parametrize("traces", ['{"traceEvents": []}', '{"traces": []}', '{"traces": [{"mode": "train"}]}'])
def test_a_folder_that_only_looks_like_a_bundle_is_kept(cache, bundle, replacers, traces):
    mine = put(bundle.parent / "mine/traces.json", traces).parent
    put(mine / "sources/train.py", "mine")
    before = tree(mine)
    assert [cache(*command, mine)[0] for command in replacers] == [2, 2, 2]
    cache("gc", bundle.parent, "--max-size", 0)
    assert tree(mine) == before and not bundle.exists()
