"""What goes from a cache that was carried across an edit. tests/cluster/test_remote_warm.py has it with Inductor."""

import pickle
import shutil
from types import SimpleNamespace

import pytest
from bundle.synthetic import put, tree

from magicc.bundle.torch_cache.entries import content_name
from magicc.bundle.torch_cache.unused import drop_unused, mark_unused, records_reads


def add(cache, key, name, guards, through=None):
    """The files that a hit on this entry reads. `through` is the key of an AOTAutograd entry that names it."""

    def entry(folder, **fields):
        content = pickle.dumps(SimpleNamespace(guards_expr=guards, **fields))
        return put(cache / folder / content_name(content), content)

    files = [entry(f"fxgraph/xx/{key}", cache_key=f"c{name}")]
    if through:
        files += [entry(f"aotautograd/{through}", compiled_fw=SimpleNamespace(fx_graph_cache_info=(key, [])))]
    return [*files, put(cache / f"xx/c{name}.py", name), put(cache / f"xx/c{name}kernel.main.so", name)]


@pytest.mark.parametrize(
    ("other", "is_dropped"),
    [
        (("fold", "old", "n > 1", "aold"), True),
        (("fnew", "old", "n > 1"), True),  # a duplicate, which always loses to the same entry
        (("fnew", "old", "n > 4096"), False),  # may come first for a request that no warmed one stands for
        (("fold", "old", "n > 4096", "anew"), False),
    ],
)
def test_a_kernel_goes_only_if_no_entry_that_stays_can_need_it(tmp_path, other, is_dropped):
    if not records_reads(cache := tmp_path / "cache"):
        pytest.skip("this file system keeps no access times")
    used, idle = add(cache, "fnew", "new", "n > 1", "anew"), add(cache, *other)
    source = put(cache / "xx/cnewkernel.main.cpp", "never read by a hit")
    before = tree(cache)
    mark_unused(cache)
    for file in used:
        file.read_bytes()
    drop_unused(cache)
    assert all(file.exists() for file in (*used, source))
    assert (not idle[-1].exists(), tree(cache) != before) == (is_dropped, is_dropped)
    shutil.make_archive(tmp_path / "zipped", "zip", cache)  # raises for a date before 1980
