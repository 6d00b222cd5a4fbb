"""Consoles on which users' text stays text."""

import re

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console(stderr: bool = False) -> Console:
    """No markup, emoji or highlighting, so a model named `[red]` shows as typed. A pipe gets whole lines."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.soft_wrap = not made.is_terminal
    return made


def plain(text: object, style: str = "") -> Text:
    """Text that cannot move the cursor or recolour the terminal."""
    return Text(_CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text)), style=style)


def labelled(out: Console, label: str, text: object, style: str = "", indent: int = 2) -> None:
    """A label and its text, which wraps under itself on a terminal."""
    head, body = f"{' ' * indent}{label:<10} ", plain(text, style)
    lines = body.wrap(out, max(20, out.width - len(head))) if out.is_terminal else body.split()
    for at, line in enumerate(lines):
        line.rstrip()
        out.print(Text.assemble((" " * len(head) if at else head, "bold"), line))
