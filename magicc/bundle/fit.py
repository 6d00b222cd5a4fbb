"""Which facts about a host matter to a bundle. Loading, reusing, merging and shipping all ask here."""

from collections.abc import Mapping
from dataclasses import replace

from magicc.bundle.environment import Environment, Needs
from magicc.bundle.records import Manifest
from magicc.bundle.symbol_versions import too_old

_MUST_MATCH = {
    "platform": "the platform",
    "python": "Python",
    "torch": "torch",
    "gpu": "the GPU",
    "cuda": "CUDA",
    "triton": "Triton",
}


def misfits(manifest: Manifest, here: Environment) -> list[str]:
    """Each way in which `here` differs from where the bundle was built, if it matters."""
    return unmet(needs_of(manifest), here)


def needs_of(manifest: Manifest) -> Needs:
    built, pins = manifest.fingerprint.environment, manifest.serving.pins
    kinds = {artifact.kind for artifact in manifest.files.values()}
    runs_on_any_cpu = built.device != "cpu" and manifest.fingerprint.pins.portable_hosts
    has_cpu_code = "kernel" in kinds or ("native" in kinds and not runs_on_any_cpu)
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


def overridden_threads(manifest: Manifest, variables: Mapping[str, str | None]) -> str | None:
    """A warning, if the bundle's thread count takes the place of one that the variables ask for."""
    threads = cpu_threads(manifest)
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS") if threads else ():
        if (asked := (variables.get(name) or "").partition(",")[0].strip()) and asked != str(threads):
            return f"the thread count is set to {threads}, as warmed, in place of {name}={asked}; `threads` sets it"
    return None


def unmet(needs: Needs, here: Environment) -> list[str]:
    built = needs.environment
    if built.gpu and not here.gpu:
        return [f"it needs {built.gpu} as {built.device}, and there is no such device"]
    found = [
        f"{label} is {getattr(here, name) or 'absent'} here and {getattr(built, name)} in the bundle"
        for name, label in _MUST_MATCH.items()
        if getattr(here, name) != getattr(built, name)
    ]
    # C++ kernels are built with -march=native, and torch does not put the CPU in their names.
    if needs.same_cpu and here.cpu != built.cpu:
        found.append(f"the CPU's instruction set is {here.cpu} here and {built.cpu} in the bundle")
    if needs.same_cpu and (lacking := sorted(set(built.cpu_features) - set(here.cpu_features))):
        found.append(f"this CPU lacks {', '.join(lacking)}")
    if needs.same_path and here.torch_path != built.torch_path:
        found.append(f"torch is at {here.torch_path} here and at {built.torch_path} in the bundle (`pins: off`)")
    return found + too_old(here.symbol_versions, needs.symbol_versions)
