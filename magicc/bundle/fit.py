"""Whether a bundle's kernels and entries are good on a machine."""

from magicc.bundle.environment import Environment, Needs
from magicc.bundle.records import Manifest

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
    built, pins = manifest.recipe.environment, manifest.serving.pins
    kinds = {artifact.kind for artifact in manifest.files.values()}
    on_cpu = "kernel" in kinds or "native" in kinds or (built.device == "cpu" and "graph-entry" in kinds)
    return Needs(built, same_cpu=on_cpu, same_path="kernel" in kinds and not (pins and pins.portable_kernels))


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
    return found
