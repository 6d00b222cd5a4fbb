"""Which facts about a host matter to a bundle. Loading, reusing, merging and shipping all ask here."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from magicc.bundle.environment import Environment, Needs
from magicc.bundle.records import Manifest
from magicc.trace.events import MisfitKind, Misfits

_STEERS_THE_COMPILER = re.compile("INDUCTOR|DYNAMO|TRITON|^CXX$")
# Each of these CPU features changes the compiler's flags, and so the name of every C++ kernel.
IN_KERNEL_NAMES = {"amx_tile", "avx512_bf16", "avx512_vnni"}
_MUST_MATCH: dict[str, tuple[str, MisfitKind]] = {
    "platform": ("the platform", "device"),
    "python": ("Python", "version"),
    "torch": ("torch", "version"),
    "gpu": ("the GPU", "device"),
    "cuda": ("CUDA", "version"),
    "triton": ("Triton", "version"),
}
# A library's string table names each version that it defines or asks for.
# A pattern that opened with the zero byte would be tried at half of all places, on every start.
_IN_LIBRARY = [
    re.compile(rb"%s_(?<=\0%s_)\d+(?:\.\d+)+(?=\0)" % (family, family)) for family in (b"GLIBC", b"GLIBCXX", b"CXXABI")
]
_LIBRARY_OF = {"GLIBC": "glibc", "GLIBCXX": "libstdc++", "CXXABI": "libstdc++"}


def misfits(manifest: Manifest, here: Environment) -> Misfits:
    """Each way in which `here` differs from where the bundle was built, if it matters."""
    return unmet(needs_of(manifest), here)


def needs_of(manifest: Manifest) -> Needs:
    built, pins = manifest.fingerprint.environment, manifest.serving.pins
    kinds = {artifact.kind for artifact in manifest.files.values()}
    runs_on_any_cpu = built.device != "cpu" and manifest.fingerprint.pins.portable_hosts
    has_cpu_code = "kernel" in kinds or (bool(kinds & {"native", "package"}) and not runs_on_any_cpu)
    return Needs(
        built,
        same_cpu=has_cpu_code or (built.device == "cpu" and "graph-entry" in kinds),
        same_path="kernel" in kinds and not (pins and pins.portable_kernels),
        symbol_versions=manifest.symbol_versions,
    )


def expected_needs(environment: Environment, portable_kernels: bool = True) -> Needs:
    """What a bundle that is yet to be built there will ask."""
    return Needs(environment, environment.gpu is None, not portable_kernels, environment.symbol_versions)


def relevant(environment: Environment, needs: Needs) -> Environment:
    """The environment without what these needs leave open. Hosts that are equal in it build the same bundle."""
    if not needs.same_path:
        environment = replace(environment, torch_path="")
    return environment if needs.same_cpu else replace(environment, cpu=None, cpu_features=())


def cpu_threads(manifest: Manifest) -> int | None:
    """The thread count that the bundle's graphs or its config ask for. None: any will do."""
    fingerprint = manifest.fingerprint
    is_free = fingerprint.environment.device != "cpu" and fingerprint.pins.portable_hosts
    if is_free and not (needs_of(manifest).same_cpu or manifest.config.get("threads")):
        return None
    return manifest.serving.threads


def threads_to_set(manifest: Manifest, variables: Mapping[str, str | None]) -> int | None:
    """A recording's count is only what its host happened to have, so it gives way to the operator's."""
    gives_way = manifest.coverage.evidence == "recorded" and thread_note(manifest, variables)
    return None if gives_way else cpu_threads(manifest)


def thread_note(manifest: Manifest, variables: Mapping[str, str | None]) -> str | None:
    """What happens, if the variables ask for another thread count than the bundle does."""
    threads = cpu_threads(manifest)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS") if threads else ():
        if (asked := (variables.get(name) or "").partition(",")[0].strip()) and asked != str(threads):
            if manifest.coverage.evidence == "recorded":
                return f"{name}={asked} stands, so CPU graphs that were recorded with a count of {threads} will miss"
            return f"the thread count is set to {threads}, as warmed, in place of {name}={asked}; `threads` sets it"
    return None


def unmet(needs: Needs, here: Environment) -> Misfits:
    built = needs.environment
    if built.gpu and not here.gpu:
        return {f"it needs {built.gpu} as {built.device}, and there is no such device": "device"}
    found: Misfits = {
        f"{label} is {getattr(here, name) or 'absent'} here and {getattr(built, name)} in the bundle": kind
        for name, (label, kind) in _MUST_MATCH.items()
        if getattr(here, name) != getattr(built, name)
    }
    # C++ kernels are built with -march=native, and torch does not put the CPU in their names.
    if needs.same_cpu and here.cpu != built.cpu:
        found[f"the CPU's instruction set is {here.cpu} here and {built.cpu} in the bundle"] = "device"
    if needs.same_cpu and (lacking := sorted(set(built.cpu_features) - set(here.cpu_features))):
        found[f"this CPU lacks {', '.join(lacking)}"] = "device"
    if needs.same_path and here.torch_path != built.torch_path:
        found[f"torch is at {here.torch_path} here and at {built.torch_path} in the bundle (`pins: off`)"] = "other"
    return found | dict.fromkeys(too_old(here.symbol_versions, needs.symbol_versions), "other")


def disagreements(manifest: Manifest, other: Manifest) -> Iterator[tuple[str, Any, Any]]:
    """What holds for a whole process and differs between two bundles, with its value in each."""
    mine, theirs = settings_of(manifest), settings_of(other)
    for name in sorted(mine.keys() | theirs.keys()):
        if mine.get(name) != theirs.get(name):
            yield name, mine.get(name, "unset"), theirs.get(name, "unset")
    mine, theirs = manifest.serving.env, other.serving.env
    for name in sorted(mine.keys() | theirs.keys()):
        is_shared = (name in mine and name in theirs) or _STEERS_THE_COMPILER.search(name)
        if is_shared and mine.get(name) != theirs.get(name):
            yield name, mine.get(name, "unset"), theirs.get(name, "unset")
    if (threads := cpu_threads(manifest)) and (their_threads := cpu_threads(other)):
        if threads != their_threads:
            yield "threads", threads, their_threads
        features = [
            sorted(IN_KERNEL_NAMES & {*each.fingerprint.environment.cpu_features}) for each in (manifest, other)
        ]
        if features[0] != features[1]:
            yield "the CPU's extension", *(" ".join(each) or "none" for each in features)  # type: ignore[misc]


def settings_of(manifest: Manifest) -> dict[str, Any]:
    pins = manifest.serving.pins
    return manifest.serving.settings | (pins.settings if pins else {})


def versions_in(library: bytes) -> tuple[str, ...]:
    return newest(found.decode() for pattern in _IN_LIBRARY for found in pattern.findall(library))


def newest(versions: Iterable[str]) -> tuple[str, ...]:
    """The newest of each family."""
    return tuple({_family(each): each for each in sorted(versions, key=_order)}.values())


def too_old(provided: Iterable[str], needed: Iterable[str]) -> list[str]:
    """Why the loader would refuse a library. A family that the host was not seen to have is left to the loader."""
    here = {_family(each): each for each in provided}
    return [
        f"{_LIBRARY_OF.get(family, family)} provides up to {here[family]} here, and the bundle needs {each}"
        for each in needed
        if (family := _family(each)) in here and _order(here[family]) < _order(each)
    ]


def _family(version: str) -> str:
    return version.partition("_")[0]


def _order(version: str) -> tuple[str, list[int]]:
    return _family(version), [int(number) for number in re.findall(r"\d+", version)]
