"""What a bare word means.

YAML 1.1's own rules read `010` as 8, `1:30` as 90 and `1e-4` as text, so they are not used.
"""

import re

NULLS = frozenset({"", "~", "null", "Null", "NULL", "None"})
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
UNITS = {"k": 2**10, "K": 2**10, "M": 2**20}

# Bounded, so that no match is slow and `int` never meets its own limit on digits.
_DIGITS = r"[0-9](?:_?[0-9]){0,99}"
_INTEGER = re.compile(rf"[-+]?(?:0|(?!0){_DIGITS}|0x[0-9a-fA-F]{{1,64}}|0o[0-7]{{1,64}}|0b[01]{{1,64}})")
_FLOAT = re.compile(rf"[-+]?(?=.*[.eE])(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_SCALED = re.compile(rf"(?<![\w.])((?!0){_DIGITS}) ?([kKM])\b")
_DOUBTS = {
    rf"[-+]?0_?{_DIGITS}": "a leading zero can mean octal: leave it out",
    r"[-+]?[0-9]+(?::[0-5]?[0-9])+(?:\.[0-9]*)?": "YAML reads `:` as base 60: write the number, or LOW..HIGH",
    r"[-+]?[0-9]+(?:,[0-9]{3})+(?:\.[0-9]+)?|[-+]?[0-9]+,[0-9]+(?:[eE][-+]?[0-9]+)?": (
        "write a number without commas (1024, 0.5), and a list in brackets"
    ),
}


def number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else None


def expand_units(text: str) -> str:
    """Write out each `4k` and `1M` in `text`."""
    return _SCALED.sub(lambda found: str(int(found[1]) * UNITS[found[2]]), text)


def doubt(text: str) -> str | None:
    """If `text` is an ambiguous number, such as `010` or `1,024`, a hint on how to write it."""
    return next((hint for pattern, hint in _DOUBTS.items() if re.fullmatch(pattern, text)), None)
