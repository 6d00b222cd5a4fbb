"""Whether a bundle's kernels and entries are good on a machine."""

from magicc.records.environment import Environment
from magicc.records.manifest import Manifest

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
    built = manifest.recipe.environment
    found = [
        f"{label} is {getattr(here, name) or 'absent'} here and {getattr(built, name)} in the bundle"
        for name, label in _MUST_MATCH.items()
        if getattr(here, name) != getattr(built, name)
    ]
    if built.gpu and not here.gpu:
        return [f"it needs {built.gpu} as {built.device}, and there is no such device"]
    kinds = {artifact.kind for artifact in manifest.files.values()}
    runs_on_cpu = "kernel" in kinds or "native" in kinds or (built.device == "cpu" and "graph-entry" in kinds)
    return found + (_cpu_misfits(manifest, here) if runs_on_cpu else [])


def _cpu_misfits(manifest: Manifest, here: Environment) -> list[str]:
    built, found = manifest.recipe.environment, []
    # C++ kernels are built with -march=native, and torch does not put the CPU in their names.
    if here.cpu != built.cpu:
        found.append(f"the CPU's instruction set is {here.cpu} here and {built.cpu} in the bundle")
    if lacking := sorted(set(built.cpu_features) - set(here.cpu_features)):
        found.append(f"this CPU lacks {', '.join(lacking)}")
    pins = manifest.serving.pins
    if not (pins and pins.portable_kernels) and here.torch_path != built.torch_path:
        found.append(f"torch is at {here.torch_path} here and at {built.torch_path} in the bundle (`pins: off`)")
    return found
