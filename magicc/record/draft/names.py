"""Name sizes and variables after the arguments that they come from."""

import builtins
import keyword
import re
from collections.abc import Sequence

from magicc.config.sizes import RESERVED
from magicc.record.arguments import Argument

VARIANT, PROCESSES, FIRST_CALL = "variant", "processes", "first_call"
# Also what an inputs function uses, and the words that YAML reads as flags.
_TAKEN = {
    *(*RESERVED, *keyword.kwlist, *dir(builtins), VARIANT, PROCESSES, FIRST_CALL),
    *("torch", "ranks", "each", "dataclasses", "types", "strided", "counts_of", "offsets_to", "on", "off", "yes", "no"),
}
_MAX_LENGTH = 24


class Names:
    """The same place in two variants of a call gets the same name, and no two places do."""

    def __init__(self, parameters: Sequence[str]) -> None:
        self._parameters = parameters
        self._given: dict[str, str] = {}

    def of(self, roots: Sequence[Argument]) -> dict[Argument, str]:
        """A stem for each argument and member."""
        args, kwargs = roots
        stems = {member: _word(member.key) for member in kwargs.members}
        for at, member in enumerate(args.members):
            stems[member] = _word(self._parameters[at]) if at < len(self._parameters) else f"arg{at}"
        for argument in (each for root in roots for member in root.members for each in member):
            for member in argument.members:
                stems[member] = _word(member.key if isinstance(member.key, str) else f"{stems[argument]}_{member.key}")
        return stems

    def unique(self, place: str, wanted: str) -> str:
        if place not in self._given:
            name, used = f"{wanted}_size" if wanted in _TAKEN else wanted, set(self._given.values())
            numbered = (f"{name}_{count}" for count in range(2, len(used) + 3))
            self._given[place] = name if name not in used else next(each for each in numbered if each not in used)
        return self._given[place]


def _word(text: object) -> str:
    word = re.sub(r"[^A-Za-z0-9]+", "_", str(text)).strip("_")[-_MAX_LENGTH:].lstrip("_")
    return word if word[:1].isalpha() else f"arg{word}"
