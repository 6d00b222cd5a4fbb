"""An exception as a fault."""

import re
from collections.abc import Callable

import torch

from magicc.dynamo import places
from magicc.dynamo.queries import is_compile_error, root_cause
from magicc.errors import CannotRunError
from magicc.trace.outcome import Fault, FaultKind

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def require_disk_space(error: BaseException) -> None:
    """A full disk is no fault of the model's or the compiler's, whether Python met it or g++ did."""
    if line := next((line for line in str(error).splitlines() if _DISK_FULL.search(line)), None):
        raise CannotRunError("disk-full", line.strip()[-300:], hint="free some space, or set TMPDIR, and run it again")


def read_fault(error: BaseException, *, compiled: bool, clean: Callable[[str], str] = str) -> Fault:
    """`clean` sees the whole message, before it is cut."""
    cause = root_cause(error)
    kind: FaultKind
    if is_out_of_memory(cause):
        kind = "out-of-memory"
    elif not compiled:
        kind = "model-error"
    else:
        kind = "compile-error" if is_compile_error(error) else "crash"
    return Fault(kind, type(cause).__name__, _gist(clean(str(cause))), places.of_error(error))


def _gist(message: str) -> str:
    """The first line, with the next if that is where torch puts the substance."""
    lines = [line.strip(" -") for line in message.splitlines() if line.strip()] or [""]
    first = re.sub(r"\s*(For more information, run with|\(unhinted:).*", "", lines[0])
    if len(lines) > 1 and (first.startswith("Constraints violated") or first.endswith(":")):
        first = f"{first} {lines[1]}"
    return first[:300]
