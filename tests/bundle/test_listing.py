import json
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
from contextlib import suppress

import pytest
from bundle.synthetic import ELSEWHERE, add_graph, put, warm
from kit import environment

from magicc.bundle.manifest import is_inside, parse_manifest, read_manifest
from magicc.bundle.torch_cache.entries import EntryError, content_name, read_graph
from magicc.codec import digest, encode
from magicc.commands.cache import command
from magicc.errors import DamageError


@pytest.mark.parametrize("name", command.commands)
def test_each_subcommand_has_an_example_and_json(cache, name):
    code, text = cache(name, "--help", text=True)
    assert code == 0 and f"magicc cache {name}" in text.partition("Example")[2] and "--json" in text


def test_graphs_kernels_and_tunings_are_listed(cache, bundle):
    code, report = cache("ls", bundle)
    assert (code, report["seconds_saved"], len(report["bundles"])) == (0, 5.0, 1)
    assert {(*g["guards"], *g["kernels"], *g["targets"]) for g in report["graphs"]} == {
        ("2 <= s0", f"{name}_0", "sm_90") for name in ("first", "second")
    }
    assert {kernel["target"] for kernel in report["kernels"]} == {"sm_90", "x86-64"}
    assert {tuning["choice"] for tuning in report["autotuning"]} == {"XBLOCK=256"}
    text = cache("show", bundle, text=True)[1]
    assert all(word in text for word in ("AVX2", "2 <= s0", "sm_90", "XBLOCK=256", report["bundles"][0]["digest"]))


def test_the_default_store_and_nested_caches(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("MAGICC_HOME", str(tmp_path / "home"))
    assert cache("ls")[1]["bundles"] == []
    warm(tmp_path / "home/bundles/a")
    assert len(cache("ls")[1]["bundles"]) == 1
    for rank in (0, 1):
        add_graph(tmp_path / f"magi/magi_cache/model_0_rank_{rank}/0f/artifact_subgraph_0", "first")
    report = cache("ls", tmp_path / "magi")[1]
    assert (len(report["graphs"]), report["seconds_saved"]) == (2, 3.0)


def test_what_is_no_cache_is_refused(cache, tmp_path):
    put(tmp_path / "papers/notes.txt", "mine")
    for name in ("ls", "verify", "gc"):
        assert cache(name, tmp_path / "papers")[0] == cache(name, tmp_path / "absent")[0] == 2


def test_no_pickle_runs_and_torch_is_not_imported(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = pickle.dumps(Payload())
    put(add_graph(tmp_path / "cache", "first").with_name(content_name(content)), content)
    program = (
        "import sys, contextlib; from magicc.cli import main\n"
        "for words in (['ls'], ['show'], ['verify'], ['diff', sys.argv[1]]):\n"
        "    with contextlib.suppress(SystemExit): main(['cache', *words, sys.argv[1]])\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "cache"], env=environment(), capture_output=True)
    assert done.returncode == 0 and b"holds no compiled graph" in done.stdout
    assert not (tmp_path / "ran").exists()


def test_diff_names_the_cause(cache, bundle, tmp_path):
    assert cache("diff", bundle, warm(tmp_path / "same"))[0] == 0
    code, report = cache("diff", bundle, warm(tmp_path / "other", environment=ELSEWHERE))
    assert (code, [list(each.values()) for each in report["differences"]]) == (
        1,
        [["cpu", "AVX2", "AVX512"], ["cpu_features", None, "avx512f"]],
    )
    entries = add_graph(tmp_path / "a", "first"), add_graph(tmp_path / "b", "first", "4 <= L['t0']", threads=8)
    add_graph(tmp_path / "b", "unrelated")
    for pair in (entries, (tmp_path / "a", tmp_path / "b")):
        assert [list(each.values()) for each in cache("diff", *pair)[1]["differences"]] == [
            ["thread_count", "1", "8"],
            ["guards", "2 <= s0", "4 <= s0"],
        ]


def mangled(content, chance):
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 1, 1, 30])] = chance.randbytes(chance.choice([0, 1, 1, 5]))
    return bytes(data)


def test_a_mangled_entry_is_read_or_refused_in_little_memory(tmp_path):
    file, chance, refused = add_graph(tmp_path, "first"), random.Random(1), 0
    content = file.read_bytes()
    huge = [b"\x80\x04Nr\x00\x00\x00\x04.", b"\x80\x05\x96\x00\x00\x00\x10\x00\x00\x00\x00."]
    tracemalloc.start()
    try:
        for each in [*huge, *(mangled(content, chance) for _ in range(1000))]:
            file.write_bytes(each)
            try:
                read_graph(file)
            except EntryError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert 300 < refused < 1000


def test_a_mangled_manifest_is_the_same_or_refused(bundle):
    content, manifest, chance = (bundle / "manifest.json").read_bytes(), read_manifest(bundle), random.Random(2)
    for _ in range(1000):
        with suppress(DamageError):
            assert parse_manifest(mangled(content, chance), "it") == manifest
    for broken in (content[:-1], content.replace(b'"format": 1', b'"format": 3')):
        with pytest.raises(DamageError):
            parse_manifest(broken, "it")


def test_a_resealed_manifest_of_any_shape_never_crashes_or_points_outside(bundle):
    manifest, chance, refused = read_manifest(bundle), random.Random(3), 0
    odd = [None, -1, 1.5, True, "", "../x", "/x", "a\0", [], [[]], {}, {"../x": encode(manifest.files["traces.json"])}]
    for _ in range(500):
        holder = fields = encode(manifest)
        while (
            isinstance(inner := holder[name := chance.choice(list(holder))], dict) and inner and chance.random() < 0.6
        ):
            holder = inner
        holder[name] = chance.choice(odd)
        fields["format"] = 1
        try:
            parsed = parse_manifest(json.dumps(fields | {"checksum": digest(fields)}).encode(), "it")
        except DamageError:
            refused += 1
        else:
            assert all(
                (bundle / name).resolve().is_relative_to(bundle) for name in (*parsed.files, parsed.config_folder)
            )
            assert all(map(is_inside, parsed.files))
    assert refused > 200
