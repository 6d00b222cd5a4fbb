"""Take this process's secrets out of text that is about to be recorded."""

import os
import re
from collections.abc import Sequence

from magicc.bundle.secrets import is_secret_argument, is_secret_variable, redact
from magicc.record.records import WITHHELD

# A shorter value, such as the `1` of `SKIP_AUTH=1`, would be found in every other message.
_SHORTEST_SECRET = 6
_NAMED_VALUE = re.compile(r"(?<![\w.-])(--?)?([A-Za-z_][\w.-]*)(=|(?<=\w) +(?!-))")
_WORD = re.compile(r"'[^']*'|\"[^\"]*\"|\S*")


class Scrubber:
    def __init__(self) -> None:
        found = {value for name, value in os.environ.items() if is_secret_variable(name, value)}
        self._secrets = sorted((value for value in found if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, WITHHELD)
        return redact(text)

    def has_secret(self, text: str) -> bool:
        """Unlike `is_clean`, this lets an ordinary URL with a query pass."""
        return any(secret in text for secret in self._secrets) or is_secret_variable("", text)

    def is_clean(self, text: str) -> bool:
        return self.text(text) == text

    def command(self, words: Sequence[str]) -> tuple[str, ...]:
        """The command without secrets, including the values of `--api-key X`, `--api-key=X` and `HF_TOKEN=X`."""
        return tuple(
            WITHHELD if _is_secret_flag(before) and not word.startswith("-") else self.text(_without_named(word))
            for before, word in zip(["", *words], words, strict=False)
        )


def _is_secret_flag(word: str) -> bool:
    return bool(re.fullmatch(r"--?[\w.-]+", word)) and _is_secret_name(word.lstrip("-"))


def _is_secret_name(name: str) -> bool:
    name = name.rpartition(".")[2].replace("-", "_")
    return is_secret_variable(name, "") if name.isupper() else is_secret_argument(name, "")


def _without_named(word: str) -> str:
    """Withhold the value of each secret name inside a word, which may be a whole line for `sh -c`."""
    for found in reversed(list(_NAMED_VALUE.finditer(word))):
        if (found[1] or found[3] == "=") and _is_secret_name(found[2]):
            word = word[: found.end()] + _WORD.sub(WITHHELD, word[found.end() :], count=1)
    return word
