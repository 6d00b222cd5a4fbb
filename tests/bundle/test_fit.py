"""A bundle fits exactly the hosts that it works on."""

from dataclasses import replace

import pytest
from bundle import synthetic
from bundle.synthetic import HERE

from magicc.bundle.files import listing
from magicc.bundle.fingerprint import differences, fingerprint_digest
from magicc.bundle.fit import cpu_threads, misfits, needs_of, thread_note, threads_to_set
from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Artifact
from magicc.trace.pins import Pins

INTEL = replace(HERE, device="cuda:0", gpu="H100", cpu="AVX512", cpu_features=("amx_tile", "avx512f"))
AMD = replace(INTEL, cpu="AVX2", cpu_features=("avx2", "sse4a"))


@pytest.fixture
def manifest(bundle):
    return read_manifest(bundle)


def on_gpu(manifest, *kinds, portable=True):
    fingerprint = replace(manifest.fingerprint, environment=INTEL, pins=Pins(portable_hosts=portable))
    return replace(manifest, fingerprint=fingerprint, files={kind: Artifact(kind, 0, "") for kind in kinds})


@pytest.mark.parametrize(
    ("provided", "refusal"),
    [
        (("GLIBC_2.34", "GLIBCXX_3.4.29"), []),
        (("GLIBC_2.31", "GLIBCXX_3.4.30"), ["glibc provides up to GLIBC_2.31 here, and the bundle needs GLIBC_2.34"]),
        (
            ("GLIBC_2.39", "GLIBCXX_3.4.9"),
            ["libstdc++ provides up to GLIBCXX_3.4.9 here, and the bundle needs GLIBCXX_3.4.29"],
        ),
    ],
)
def test_a_host_needs_only_the_versions_that_the_libraries_ask_for(bundle, manifest, provided, refusal):
    synthetic.put(bundle / "cache/ab/kernel.so", b"\0GLIBC_2.2.5\0GLIBC_2.34\0GLIBCXX_3.4.29\0GLIBCXX_3.4\0GLIBC_2.4\0")
    built = replace(manifest.fingerprint, environment=replace(HERE, symbol_versions=("GLIBC_2.39", "GLIBCXX_3.4.33")))
    sealed, here = listing(replace(manifest, fingerprint=built), bundle), replace(HERE, symbol_versions=provided)
    assert list(misfits(sealed, here)) == refusal
    assert differences(built, replace(built, environment=here), needs_of(sealed)) == ["the environment"] * len(refusal)


def test_a_native_gpu_bundle_moves_between_cpu_vendors(manifest):
    assert not misfits(on_gpu(manifest, "native", "graph-entry"), AMD)
    assert misfits(on_gpu(manifest, "native", "kernel"), AMD)
    assert misfits(on_gpu(manifest, "native", portable=False), AMD)


def test_threads_matter_only_to_cpu_code(manifest):
    gpu = on_gpu(manifest, "graph-entry", "triton")
    other = replace(gpu.fingerprint, threads=64, environment=AMD)
    assert (cpu_threads(gpu), thread_note(gpu, {"OMP_NUM_THREADS": "8"})) == (None, None)
    assert not differences(gpu.fingerprint, other, needs_of(gpu))
    assert fingerprint_digest(gpu.fingerprint) == fingerprint_digest(other)
    assert cpu_threads(on_gpu(manifest, "kernel")) == cpu_threads(manifest) == 1
    more = replace(manifest.fingerprint, threads=2)
    assert differences(manifest.fingerprint, more, needs_of(manifest)) == ["the thread count"]
    assert "OMP_NUM_THREADS=8" in thread_note(manifest, {"OMP_NUM_THREADS": "8"})
    assert thread_note(manifest, {"OMP_NUM_THREADS": "1"}) is None
    recorded = replace(manifest, coverage=replace(manifest.coverage, evidence="recorded"))
    asked = {"OMP_NUM_THREADS": "8"}
    assert [threads_to_set(*each) for each in ((manifest, asked), (recorded, asked), (recorded, {}))] == [1, None, 1]
