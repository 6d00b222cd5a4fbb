"""Files saved by a release must open, whole, in every later one. Never edit a sample; add one for a new format.

The sample bundle is a real one with its binaries replaced by a line of text.
"""

import json
from dataclasses import replace
from pathlib import Path

from magicc.bundle.files import find_damage
from magicc.bundle.manifest import bundle_digest, read_manifest
from magicc.bundle.native import read_index
from magicc.bundle.staging import read_traces
from magicc.codec import encode
from magicc.config.load import from_document, load_config
from magicc.prove.cover import Cover
from magicc.prove.native import native_cover
from magicc.prove.session import searchable
from magicc.prove.signature import declared_signature
from magicc.trace.records import Traces

SAMPLES = Path(__file__).parent / "samples"
BUNDLE = SAMPLES / "bundle_1"


def is_kept(stored, read):
    """Whether all that was stored was read. A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in read and is_kept(value, read[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(is_kept, stored, read))
    return stored == read


def test_a_format_1_bundle_opens_whole():
    manifest = read_manifest(BUNDLE)
    assert not find_damage(BUNDLE, manifest)
    records = {
        "manifest.json": manifest,
        "traces.json": Traces(read_traces(BUNDLE, manifest)),
        "native/index.json": read_index(BUNDLE / "native"),
    }
    for name, record in records.items():
        stored = json.loads((BUNDLE / name).read_text())
        assert is_kept({key: stored[key] for key in stored.keys() - {"format", "checksum"}}, encode(record)), name


def test_its_digest_stays_good_though_records_gain_fields():
    stored = read_manifest(BUNDLE)
    rewritten = replace(stored)  # as this release would write it, for an earlier one to pull
    assert (
        bundle_digest(stored)
        == bundle_digest(rewritten)
        == "23bf461ada813a62e4e318f12262198fcd3e86a51233a45b35fc1d11a70e82ec"
    )


def test_its_cover_can_be_proved_again():
    manifest = read_manifest(BUNDLE)
    config = from_document(manifest.config, BUNDLE / "sources", "manifest.json")
    search, signature = searchable(config), declared_signature(config.inputs)
    ordinary = Cover(search, signature, read_traces(BUNDLE, manifest))
    assert [cell.conditions for cell in ordinary.cells()] == [("rows >= 2",), ("rows == 1",)]
    native = native_cover(search, signature, read_index(BUNDLE / "native").packages)
    assert search.any(native.outside("inference")) is None


def test_the_first_config_format_loads():
    config = load_config(SAMPLES / "config_1.yaml")
    assert [len(size.values) for size in config.sizes] == [16385, 129, 3]
    assert config.first == {"video": 128, "audio": 0, "text": 0, "cp": 1, "rank": 0}
    assert (config.inputs.items[0].dtype, config.inputs.items[0].unbacked) == ("bfloat16", (0,))
    assert (config.guards, config.pins, config.threads, config.max_graphs, config.timeout) == (
        "dropped",
        "off",
        8,
        32,
        60,
    )
    assert (config.context_parallel.split, config.tolerance.rtol, config.env) == (
        "zigzag",
        1e-3,
        {"OMP_PROC_BIND": "close"},
    )
