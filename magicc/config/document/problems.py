"""Helpers for the errors that a document can have."""

from collections.abc import Collection
from difflib import SequenceMatcher
from pathlib import Path

from magicc.errors import InputError, did_you_mean
from magicc.location import Location


def problem(location: Location, message: str, hint: str) -> InputError:
    return InputError("config", message, location=location, hint=hint)


def clip(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def quote(text: str) -> str:
    """`text` for a message: short, on one line, and with invisible characters spelt out."""
    return "`" + "".join(each if each.isprintable() else ascii(each)[1:-1] for each in clip(text)) + "`"


def suggest(typed: str, choices: Collection[str]) -> str:
    """The nearest choice, or else all of them."""
    if "," in typed:
        return f"a list goes in brackets: {quote(f'[{typed}]')}"
    listing = f"use one of: {clip(', '.join(choices), 300)}" if choices else "remove it"
    return did_you_mean(typed, choices) or did_you_mean(typed.lower(), choices) or listing


def is_slip(typed: str, word: str) -> bool:
    """Whether `typed` looks like a misspelling of `word`."""
    typed, word = typed.lower(), word.lower()
    return abs(len(typed) - len(word)) <= 2 and SequenceMatcher(None, typed, word).ratio() >= 0.8


def near_file(missing: Path, suffixes: Collection[str]) -> str | None:
    try:
        names = sorted(each.name for each in missing.parent.iterdir() if each.suffix in suffixes)
    except (OSError, ValueError):
        return None
    return did_you_mean(missing.name, names)
