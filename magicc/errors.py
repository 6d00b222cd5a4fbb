"""One error shape for the whole tool, and the exit codes."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from magicc.location import Location


class Exit(IntEnum):
    CLEAN = 0
    FINDINGS = 1
    BAD_INPUT = 2
    CANNOT_RUN = 3
    INTERRUPTED = 130


class MagiccError(Exception):
    """A failure that the user can act on. `code` is stable; the wording is not.

    It also has a `message`, a `location` and a `hint` where they apply, and further lines in `context`.
    """

    exit_code = Exit.BAD_INPUT

    def __init__(
        self,
        code: str,
        message: str,
        *,
        location: Location | None = None,
        context: Sequence[str] = (),
        hint: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.location = location
        self.context = tuple(context)
        self.hint = hint

    def __str__(self) -> str:
        head = f"{self.location}: {self.message}" if self.location else self.message
        return "\n  ".join([head, *self.context, *([f"hint: {self.hint}"] if self.hint else [])])


class InputError(MagiccError):
    """Bad usage, config or input file."""


class DamageError(MagiccError):
    """Stored data is not what was written."""

    exit_code = Exit.FINDINGS


class CannotRunError(MagiccError):
    """This machine lacks something, so nothing was checked."""

    exit_code = Exit.CANNOT_RUN


def did_you_mean(typed: str, choices: Iterable[str]) -> str | None:
    """A hint that names the choice nearest to what was typed, if one is near."""
    from difflib import get_close_matches

    choices = list(choices)
    # Swapped letters are the commonest slip, and difflib rates them poorly.
    near = [choice for choice in choices if sorted(choice) == sorted(typed)] or get_close_matches(typed, choices, n=1)
    return f"did you mean `{near[0]}`?" if near else None
