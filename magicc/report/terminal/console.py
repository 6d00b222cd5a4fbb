"""Consoles on which users' text stays text."""

import io
import sys
import textwrap
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from magicc.report.wording import visible


def console(stderr: bool = False) -> Console:
    """A console without markup, emoji or highlighting, so that `[red]` shows as typed. It wraps only on a terminal."""
    if isinstance(stream := sys.stderr if stderr else sys.stdout, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.soft_wrap = not made.is_terminal
    return made


def transcript(show: Callable[[Console], None]) -> str:
    """What `show` would print into a pipe."""
    text = io.StringIO()
    show(Console(file=text, markup=False, emoji=False, highlight=False, force_terminal=False, soft_wrap=True))
    return text.getvalue()


def plain(text: object, style: str = "") -> Text:
    """Text that cannot move the cursor or recolour the terminal."""
    return Text(visible(text), style=style)


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def labelled(out: Console, label: str, text: object, style: str = "", indent: int = 2) -> None:
    """A label and its text, which wraps under itself on a terminal."""
    head, lines = f"{' ' * indent}{label:<10} ", visible(text).rstrip().split("\n")
    if out.is_terminal:
        # A path that is broken over two lines cannot be copied.
        wrapper = textwrap.TextWrapper(max(20, out.width - len(head)), break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line) or [""]]
    for at, line in enumerate(lines):
        out.print(Text.assemble((" " * len(head) if at else head, "bold"), (line.rstrip(), style)), soft_wrap=True)
