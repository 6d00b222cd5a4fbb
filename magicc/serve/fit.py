"""Whether a bundle may be served here. Nothing in this module imports the compiler."""

from pathlib import Path
from typing import Any

from magicc.bundle.fit import misfits
from magicc.bundle.records import Manifest
from magicc.codec import file_digest, has_digest
from magicc.dynamo.sources import defining_files
from magicc.errors import CannotRunError
from magicc.serve.environment import describe_environment
from magicc.trace.events import Misfits

_checks_models = True


class ForeignBundleError(CannotRunError):
    misfits: Misfits


def require_environment(bundle: Path, manifest: Manifest, conflicts: list[str]) -> None:
    # It is enough that one of the GPUs which the bundle serves is here.
    first, *others = manifest.devices
    unfit = misfits(manifest, describe_environment(first))
    if unfit and any(not misfits(manifest, describe_environment(device)) for device in others):
        unfit = {}
    unfit.update(dict.fromkeys(conflicts, "other"))
    if unfit:
        refusal = ForeignBundleError(
            "foreign-bundle",
            f"{bundle} was built for another environment: {'; '.join(unfit)}",
            hint="warm a bundle here, or pass on_mismatch='compile'",
        )
        refusal.misfits = unfit
        raise refusal


def require_model(bundle: Path, manifest: Manifest, model: Any) -> None:
    """Weights, module names and paths may differ. The content of the files that define the model may not."""
    warmed = manifest.fingerprint.code.model
    if model is None or not warmed or not _checks_models:
        return
    known = {*warmed.values(), *manifest.fingerprint.code.sources.values()}
    if edited := [f"{name} in {file}" for file, name in defining_files(model).items() if _is_other(file, known)]:
        raise CannotRunError(
            "stale-bundle",
            f"{bundle} was warmed from other source than that of {', '.join(edited)}",
            context=[f"it was warmed with {', '.join(warmed)}"],
            hint="warm the bundle again, or pass on_mismatch='compile'",
        )


def accept_any_model() -> None:
    """For `validate`, which reports changed source itself and goes on to show what follows from it."""
    global _checks_models
    _checks_models = False


def model_digests(model: Any) -> dict[str, str]:
    digests = {f"{name} in {Path(file).name}": file_digest(file) for file, name in defining_files(model).items()}
    return {name: sha256 for name, sha256 in digests.items() if sha256}


def _is_other(file: str, known: set[str]) -> bool:
    # Code without a file cannot be compared. Dynamo traces it, so torch's own key still tells.
    if (sha256 := file_digest(file)) is None or sha256 in known:
        return False
    content = Path(file).read_bytes()
    return not any(has_digest(content, each) for each in known)
